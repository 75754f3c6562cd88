"""Run the autoscaler, with its link to the service and perhaps the agent, until it is told to stop."""

import fcntl
import logging
import logging.handlers
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from nodekeeper.adapter import routing, seams
from nodekeeper.adapter.link import Link
from nodekeeper.adapter.setup import Setup

log = logging.getLogger("nodekeeper.adapter")

_LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
_RESTART_SECONDS = 5


def log_to_console() -> None:
    # Ray's installer prints, and a pipe or a file would hold that back.
    stdout: Any = sys.stdout
    stdout.reconfigure(line_buffering=True)
    logging.basicConfig(format=_LOG_FORMAT, level=logging.INFO)
    logging.getLogger("httpx").setLevel(logging.WARNING)


def run(setup: Setup, detached: bool) -> None:
    logs_dir = setup.logs_dir
    logs_dir.mkdir(parents=True, exist_ok=True)
    with (logs_dir / "nodekeeper.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit("error: another nodekeeper-autoscaler is running on this head, and two would launch twice")
        _log_to_file(logs_dir / "monitor.log", also_console=not detached)
        if setup.token_file and not setup.token():
            log.warning("%s holds no token yet. Until it does, Ray's own parts do the work.", setup.token_file)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        (_run_with_agent if setup.arguments.agent else _run_alone)(setup)


def _run_alone(setup: Setup) -> None:
    link = Link(setup.client, setup.arguments.fallback_seconds, reconnect=setup.connect)
    with ExitStack() as ending:
        _start(setup, link, ending).run()


def _run_with_agent(setup: Setup) -> None:
    # Only the agent needs more of Ray than its smallest install has.
    from nodekeeper.adapter.with_agent import make_agent, make_link

    link = make_link(setup)
    with ExitStack() as last, ExitStack() as ending:
        monitor = _start(setup, link, ending)
        agent = make_agent(setup, link, monitor.autoscaler.cloud)
        agent.start()
        # The farewell must not wait for commands to end: `ray stop` is not patient.
        ending.callback(agent.stop)
        last.callback(agent.join)
        keep_running(monitor.run)


def keep_running(loop: Callable[[], None]) -> None:
    """KubeRay does not restart the autoscaler's container, and `ray up` has nothing that could."""
    while True:
        try:
            loop()
        except Exception as error:
            log.error("The autoscaler's loop has failed, and starts again in %d s: %s", _RESTART_SECONDS, error)
            time.sleep(_RESTART_SECONDS)


def _start(setup: Setup, link: Link, ending: ExitStack) -> Any:
    """Returns Ray's monitor, whose `run` never returns."""
    arguments, link.greet = setup.arguments, setup.greet
    monitor = seams.build_monitor(link, setup.address, setup.reader, setup.logs_dir, arguments.monitor_ip or setup.host)
    link.start()
    ending.callback(lambda: link.stop(monitor.autoscaler.what_has_ended()))
    if not arguments.no_coordinator:
        describe = partial(routing.describe, setup.address, setup.client, link, setup.certificates)
        threading.Thread(
            target=routing.keep_coordinator, args=(link, monitor.gcs_client, describe, bool(setup.token())), daemon=True
        ).start()
    return monitor


def _log_to_file(path: Path, also_console: bool) -> None:
    """`ray monitor` shows this file."""
    file = logging.handlers.RotatingFileHandler(path, maxBytes=100 * 2**20, backupCount=5, encoding="utf-8")
    file.setFormatter(logging.Formatter(_LOG_FORMAT))
    root, rays = logging.getLogger(), logging.getLogger("ray")
    root.handlers = [*root.handlers, file] if also_console else [file]
    rays.handlers, rays.propagate = [], True
