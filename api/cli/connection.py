"""The options with which a command finds the service."""

from typing import Annotated

import typer

from nodekeeper import ApiError, Client, NodekeeperError

Url = Annotated[str | None, typer.Option(envvar="NODEKEEPER_URL", help="Default: http://127.0.0.1:8600.")]
ClusterName = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        "-c",
        envvar="NODEKEEPER_CLUSTER",
        callback=lambda name: name and name.strip(),
        help="Needed if there are several.",
    ),
]
Token = Annotated[str | None, typer.Option(envvar="NODEKEEPER_TOKEN", help="Safer in the environment.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def _not_empty(value: str) -> str:
    if not value:
        raise typer.BadParameter("cannot be empty")
    return value


InstanceArgument = Annotated[
    str, typer.Argument(callback=_not_empty, help="An instance id, the start of one, or a cloud instance id.")
]


def connect(url: str | None, cluster: str | None, token: str | None) -> Client:
    return Client(url, cluster, token, timeout=15, retries=1)


def find_instance(client: Client, name: str) -> str:
    """Ray's instance ids are long, and people know their machines by the cloud's."""
    try:
        return client.get_instance(name)["instance_id"]
    except ApiError as error:
        if error.code != "not_found":
            raise
        on_machine = sorted(client.list_instances(cloud_instance_id=name), key=lambda i: i["status"] != "TERMINATED")
        found = on_machine[-1:] or [i for i in client.list_instances() if i["instance_id"].startswith(name)]
        if not found:
            raise
    if len(found) > 1:
        raise NodekeeperError("ambiguous", f"{len(found)} instance ids start with {name!r}; give more of it.")
    return found[0]["instance_id"]
