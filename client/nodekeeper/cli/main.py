"""The `nodekeeper` command: the client's commands, and the server's where that is installed."""

import os
import sys
from functools import partial
from importlib.metadata import entry_points

import click

from nodekeeper import ApiError, NodekeeperError, Unreachable
from nodekeeper.base.service_calls import installed_version
from nodekeeper.cli import (
    acting,
    costs,
    demand,
    events,
    instances,
    moves,
    operations,
    quotas,
    savings,
    scores,
    status,
    waiting,
    worker_groups,
)
from nodekeeper.cli.doctor.command import doctor
from nodekeeper.cli.output import fail

_CLIENT_COMMANDS = (
    *(status.status, doctor, instances.instances, instances.describe, operations.operations, operations.logs),
    *(scores.scores, moves.moves, demand.demand, events.events, waiting.why),
    *(costs.costs, savings.savings, quotas.quotas, costs.correct_price),
    *(acting.request, acting.drain, acting.protect, acting.sick, acting.remove),
    *(worker_groups.groups, worker_groups.group, worker_groups.stop_group),
)
SERVER_COMMAND_NAMES = (
    *("init", "serve", "worker", "migrate", "check", "token", "backup", "restored", "copy", "demo"),
    *("attach", "detach", "upgrade"),
)


def _server_commands() -> dict[str, click.Command]:
    if installed := entry_points(group="nodekeeper.commands"):
        return {str(command.name): command for entry in installed for command in entry.load()}
    any_words = {"ignore_unknown_options": True, "allow_extra_args": True, "help_option_names": []}
    return {
        name: click.Command(name, any_words, partial(_ask_for_server, name), help="Needs the server.")
        for name in SERVER_COMMAND_NAMES
    }


def _ask_for_server(name: str) -> None:
    fail(
        f"`nodekeeper {name}` comes with the server, and only the client is installed here. To install the server, run "
        "`pip install .` in a clone of Nodekeeper. It pins Ray's version, so give it a virtual environment of its own."
    )


class _Commands(click.Group):
    """Looks for the server only when the client lacks a command, so that the client's never depend on it."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *_server_commands()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or _server_commands().get(cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # click would exit with 1, which means that the service refused.
            sys.exit(130)


# Not typer: the client is installed beside Ray, which has click already, and typer would upgrade rich and pydantic.
@click.group(
    cls=_Commands,
    commands={command.name: command for command in _CLIENT_COMMANDS},
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(installed_version("nodekeeper-client"), message="%(version)s")
def app() -> None:
    """The durable half of a Ray autoscaler.

    Exit codes: 0 done, 1 refused or failed, 2 wrong usage, 3 the service is away, 4 `doctor` or
    `status --check` found a fault.
    """


def main() -> None:
    try:
        app()
    except NodekeeperError as error:
        away = isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.status in (502, 503, 504))
        fail(str(error), 3 if away else 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
