"""Commands that change something."""

import re
import time
import uuid
from typing import Annotated

import typer

from api.cli import cautions
from api.cli.connection import AsJson, ClusterName, InstanceArgument, Token, Url, connect, find_instance
from api.cli.output import fail, progress, relative, resources, say, show_json
from api.cli.pairs import read_bundle, read_selector
from nodekeeper import Client, Unreachable, types

app = typer.Typer()

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400}
_PATIENCE_SECONDS = 60


def _duration(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(|s|m|min|h|d)", str(text).strip().lower())
    if not found:
        raise typer.BadParameter("give seconds, or a time like 90s, 10m or 2h")
    return float(found[1]) * _SECONDS[found[2]]


@app.command()
def request(
    bundle: Annotated[list[str] | None, typer.Argument(help="One bundle's resources, such as CPU=4 GPU=1.")] = None,
    count: Annotated[int, typer.Option("--count", "-n", help="How many such bundles.")] = 1,
    execution_id: Annotated[str | None, typer.Option("--id", help="Using an id again replaces its request.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="Only nodes with this label, such as zone=a.")] = None,
    ttl: Annotated[float, typer.Option(parser=_duration, metavar="TIME", help="How long it lasts.")] = 600,
    pad: Annotated[bool, typer.Option("--pad", help="Ask for spare CPUs too.")] = False,
    priority: Annotated[int, typer.Option(help="If not all requests fit, the lowest are withheld first.")] = 0,
    owner: Annotated[str | None, typer.Option(help="Who it is for. Default: the token's name.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the cluster's totals cover the demand.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Withdraw the request named by --id.")] = False,
    cluster: ClusterName = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Ask for resources, or withdraw a request."""
    client = connect(url, cluster, token)
    if delete:
        client.delete_resource_request(execution_id or fail("--delete needs --id", 2))
        return show_json({"execution_id": execution_id}) if as_json else say(f"Withdrew {execution_id}.")
    shape = {
        "resources": read_bundle(bundle or fail("name a bundle's resources, such as CPU=4 GPU=1", 2)),
        "count": count,
        "label_selector": read_selector(label or []),
    }
    name = execution_id or f"cli-{uuid.uuid4().hex[:8]}"
    stored = client.put_resource_request(name, shapes=[shape], ttl_seconds=ttl, pad=pad, priority=priority, owner=owner)
    if as_json:
        show_json(stored)
    else:
        say(f"{name} asks for {resources(stored['requested'])}, and expires {relative(stored['expires_at'])}.")
    return _wait_for_capacity(client, stored) if wait else None


def _wait_for_capacity(client: Client, stored: types.ResourceRequest) -> None:
    last = ""
    while True:
        client.get_resource_request(stored["execution_id"])
        demand = client.get_demand()
        for item in demand["withheld"]:
            if item["execution_id"] == stored["execution_id"] and item["code"] != "probing":
                fail(f"the request is not sent to Ray. {item['reason']}")
        gaps = {name: demand["requested"].get(name, 0) - demand["total"].get(name, 0) for name in stored["requested"]}
        missing = resources({name: gap for name, gap in gaps.items() if gap > 0})
        if not missing:
            return progress("The cluster has it.")
        if missing != last:
            progress(f"Waiting for {(last := missing)}")
        time.sleep(1)


@app.command()
def drain(
    instance: InstanceArgument,
    deadline: Annotated[
        float, typer.Option(parser=_duration, metavar="TIME", help="Running work has this long; then it is stopped.")
    ] = 600,
    reason: str = "",
    wait: Annotated[bool, typer.Option(help="Wait until the node is gone.")] = True,
    cluster: ClusterName = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Drain a node, and stop it when its work ends or at the deadline. A second drain can only bring that forward."""
    client = connect(url, cluster, token)
    instance_id = find_instance(client, instance, to_act=True)
    cautions.before_drain(client, instance_id, deadline)
    operation = client.drain_instance(instance_id, deadline_seconds=deadline, reason=reason)
    if wait:
        operation = _wait_for_end(client, operation)
    if as_json:
        show_json(operation)
    if operation["state"] in ("failed", "cancelled") and operation["error"]:
        fail(f"{operation['id']} {operation['state']}: {operation['error']['message']} ({operation['error']['code']})")
    if not as_json:
        say(f"{operation['id']}: " + ("the node is gone." if wait else f"deadline {relative(operation['deadline'])}."))


def _wait_for_end(client: Client, operation: types.Operation) -> types.Operation:
    last, heard_at = "", time.monotonic()
    while operation["ended_at"] is None:
        note = operation["waiting"] or (operation["error"]["message"] if operation["error"] else "Starting.")
        if note != last:
            progress(f"{operation['id']}: {(last := note)}")
        time.sleep(0.3)
        try:
            operation, heard_at = client.get_operation(operation["id"]), time.monotonic()
        except Unreachable:
            if time.monotonic() - heard_at > _PATIENCE_SECONDS:
                raise
    return operation


@app.command()
def protect(
    instance: InstanceArgument,
    ttl: Annotated[float, typer.Option(parser=_duration, metavar="TIME", help="How long; 0 ends it.")] = 3_600,
    reason: str = "",
    cluster: ClusterName = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Protect a node from voluntary drains for a while. This replaces any protection that it has."""
    client = connect(url, cluster, token)
    instance_id = find_instance(client, instance, to_act=True)
    if ttl:
        cautions.before_protect(client, instance_id, ttl)
        result = client.protect_instance(instance_id, ttl_seconds=ttl, reason=reason)
    else:
        cautions.before_unprotect(client, instance_id)
        result = client.unprotect_instance(instance_id)
    until = result["protected_until"]
    without = "not protected: Ray is draining it, and cannot undo that." if result["draining"] else "not protected."
    show_json(result) if as_json else say(f"{instance_id} is " + (f"protected until {until}." if until else without))
