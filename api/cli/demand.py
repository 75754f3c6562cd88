"""What is requested, against what there is."""

import typer

from api.cli.connection import AsJson, ClusterName, Token, Url, connect
from api.cli.output import (
    amount,
    bundles,
    relative,
    say,
    show_json,
    table,
)
from api.cli.waiting import show_waits
from nodekeeper import types

app = typer.Typer()

_WAITS_SHOWN = 5


@app.command()
def demand(cluster: ClusterName = None, url: Url = None, token: Token = None, as_json: AsJson = False) -> None:
    """What is requested, by whom, against what the cluster has."""
    client = connect(url, cluster, token)
    total, requests = client.get_demand(), list(client.list_resource_requests())
    if as_json:
        return show_json({**total, "requests": requests})
    rows: list[tuple[object, ...]] = [
        (
            request["execution_id"],
            request["owner"],
            request["priority"],
            bundles(shape),
            relative(request["expires_at"]),
        )
        for request in requests
        for shape in request["shapes"]
    ]
    rows += [
        (f"(group {group['worker_group']})", None, None, bundles(group), None) for group in total["pending_groups"]
    ]
    rows += [("(padding)", None, None, f"{total['padding_cpus']:,} x CPU=1", None)] if total["padding_cpus"] else []
    table(("REQUEST", "OWNER", "PRIORITY", "BUNDLES", "EXPIRES"), rows, "Nothing is requested of Nodekeeper.")
    if withheld := [(w["execution_id"] or "(padding)", bundles(w), w["reason"]) for w in total["withheld"]]:
        table(("REQUEST", "BUNDLES", "WHY"), withheld, "", "Not sent to Ray")
    show_waiting(client.get_waiting()["items"])
    return show_capacity(total)


def show_waiting(waits: list[types.Wait]) -> None:
    if waits:
        say()
        say("Waiting for a machine")
        show_waits(waits[:_WAITS_SHOWN], indent="  ")
    if waits[_WAITS_SHOWN:]:
        say(f"  `nodekeeper why` lists all {len(waits):,}.")


def show_capacity(demand: types.Demand) -> None:
    requested, total = demand["requested"], demand["total"]
    rows = [
        (name, amount(name, requested.get(name, 0)), amount(name, total[name]) if name in total else None)
        for name in sorted({*requested, *total})
    ]
    table(("RESOURCE", "REQUESTED", "CAPACITY"), rows, "Nothing is requested, and no capacity is known.", "Resources")
