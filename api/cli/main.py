import os
import sys

import typer

from api.cli import (
    acting,
    attaching,
    costs,
    demand,
    doctor,
    events,
    init,
    instances,
    operations,
    scores,
    serving,
    status,
    waiting,
    worker_groups,
)
from api.cli.output import fail
from nodekeeper import ApiError, NodekeeperError, Unreachable

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # A trace with its local variables could show a token.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_READING = (status, doctor, instances, operations, scores, demand, events, waiting, costs)
for commands in (init, serving, attaching, *_READING, acting, worker_groups):
    app.add_typer(commands.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("nodekeeper"))
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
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
