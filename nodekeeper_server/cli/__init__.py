"""The server's commands. Their heavy imports stay inside them, as `nodekeeper --help` loads them all."""

from nodekeeper_server.cli.attaching import attach, detach, upgrade
from nodekeeper_server.cli.init import init
from nodekeeper_server.cli.serving import backup, check, copy, demo, migrate, restored, serve, token, worker

COMMANDS = (init, serve, worker, migrate, check, token, backup, restored, copy, demo, attach, detach, upgrade)
