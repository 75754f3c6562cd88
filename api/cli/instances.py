"""Finding a machine, and its story."""

import time
from itertools import islice
from typing import Annotated

import typer

from api.cli.connection import AsJson, ClusterName, InstanceArgument, Token, Url, connect, find_instance
from api.cli.operations import show_operations
from api.cli.output import (
    epoch,
    relative,
    say,
    show_json,
    span,
    table,
)

app = typer.Typer()

_STEPS_SHOWN = 50


@app.command()
def instances(
    status: Annotated[list[str] | None, typer.Option(help="Only this status; repeat it for several.")] = None,
    instance_type: Annotated[
        list[str] | None, typer.Option("--type", help="Only this node type; repeat it for several.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Include those that have ended.")] = False,
    cluster: ClusterName = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """List live instances."""
    client = connect(url, cluster, token)
    found = list(client.list_instances(status=status, instance_type=instance_type, live=not (everything or status)))
    if as_json:
        return show_json(found)
    rows = [
        (i["instance_id"], i["status"], relative(i["status_since"]), i["instance_type"], i["cloud_instance_id"])
        for i in found
    ]
    nothing = "No instance matches." if everything or status else "No live instance matches; --all adds the ended ones."
    return table(("INSTANCE", "STATUS", "SINCE", "TYPE", "CLOUD ID"), rows, nothing)


@app.command()
def describe(
    instance: InstanceArgument,
    cluster: ClusterName = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """One instance: what holds it, its timeline and its operations."""
    client = connect(url, cluster, token)
    instance_id = find_instance(client, instance)
    detail, holds = client.get_instance(instance_id, whole_history=as_json), client.get_holds(instance_id)
    operations = list(islice(client.list_operations(instance_id=instance_id, order="newest"), 20))[::-1]
    if as_json:
        return show_json({**detail, "holds": holds["items"], "operations": operations})
    for name, value in detail.items():
        if name not in ("history", "history_cursor") and value is not None:
            say(f"{name + ':':<23}{value}")
    rows = [(hold["kind"], relative(hold["since"]), relative(hold["until"]), hold["detail"]) for hold in holds["items"]]
    table(("KIND", "SINCE", "UNTIL", "WHAT"), rows, holds["summary"], "Holds")
    history = detail["history"]
    ends = [epoch(entry["at"]) for entry in history[1:]] + [time.time()]
    timeline = [
        (entry["at"][:19] + "Z", entry["status"], span(max(0, end - epoch(entry["at"]))), entry["details"])
        for entry, end in zip(history, ends, strict=False)
    ]
    table(("AT", "STATUS", "FOR", "DETAILS"), timeline[-_STEPS_SHOWN:], "", "Timeline")
    if len(timeline) > _STEPS_SHOWN or "history_cursor" in detail:
        say("Earlier steps are left out; --json has them all.")
    return show_operations(operations, "None.", "Operations")
