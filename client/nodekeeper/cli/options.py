"""The options and arguments that several commands take."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from nodekeeper.cli.connection import connect

INSTANCE_HELP = "INSTANCE: An instance, machine, host or Ray node id, or an address; or part of one."


def not_blank(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not value.strip():
        raise click.BadParameter("cannot be empty")
    return value


instance = click.argument("instance", callback=not_blank)
cluster = click.option(
    "--cluster",
    "-c",
    envvar="NODEKEEPER_CLUSTER",
    show_envvar=True,
    callback=lambda context, parameter, name: name and name.strip(),
    help="Needed if there are several.",
)
url = click.option(
    "--url", envvar="NODEKEEPER_URL", show_envvar=True, help="Default: that of `init`, or else http://127.0.0.1:8600."
)
token = click.option("--token", envvar="NODEKEEPER_TOKEN", show_envvar=True, help="Safer in the environment.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def client(command: Callable[..., None]) -> Callable[..., None]:
    """Add --cluster, --url and --token. In their place, the command gets the `client` that they describe."""

    @wraps(command)
    def connected(cluster: str | None, url: str | None, token: str | None, **others: Any) -> None:
        command(client=connect(url, cluster, token), **others)

    return cluster(url(token(connected)))
