"""The command that says who spent what."""

import sys
from typing import Annotated

import typer

from api.cli.connection import AsJson, ClusterName, Token, Url, connect
from api.cli.moments import WHEN, moment
from api.cli.output import money, relative, say, show_json, table
from nodekeeper import Client, types

app = typer.Typer()

_WASTE_SHOWN = 5


@app.command()
def costs(
    by: Annotated[str, typer.Option(help="owner, state, node_type, market, day or cluster.")] = "owner",
    start: Annotated[str | None, typer.Option("--from", help=f"{WHEN} Default: 30 days.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="The same, and not included. Default: now.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    cluster: ClusterName = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """What machines have cost, and for whom. Without --cluster, in all clusters."""
    client, by = connect(url, cluster, token), by.strip().lower().replace("-", "_")
    since, until, everywhere = moment(start), moment(end), cluster is None
    if as_csv:
        sys.stdout.buffer.write(client.get_costs_csv(by, start=since, end=until, all_clusters=everywhere).encode())
        return None
    found = (client.get_all_costs if everywhere else client.get_costs)(by, start=since, end=until)
    if as_json:
        return show_json(found)
    _show_costs(found, by)
    return _show_waste(client) if cluster and end is None else None


def _show_costs(found: types.Costs, by: str) -> None:
    start, end = (at[:16].replace("T", " ") for at in (found["start"], found["end"]))
    say(f"{money(found['total'], found['currency'])} from {start} to {end} UTC")
    rows = [
        (item["key"], money(item["cost"]), f"{item['node_hours']:,.2f}", f"{item['gpu_hours']:,.2f}")
        for item in found["items"]
    ]
    table((by.replace("_", " ").upper(), "COST", "NODE HOURS", "GPU HOURS"), rows, "No machine ran in that time.")
    if found["unpriced_types"]:
        say(f"Counted as free, for want of an hourly_cost under node_types: {', '.join(found['unpriced_types'])}.")
    if found["catching_up"]:
        say("The latest updates are still being entered.")


def _show_waste(client: Client) -> None:
    waste = client.get_waste(limit=_WASTE_SHOWN)
    rows = [
        (item["cloud_instance_id"], item["node_type"], item["state"], relative(item["since"]), money(item["cost"]))
        for item in waste["items"]
    ]
    if rows:
        title = f"Idle or leaked now: {money(waste['total'], waste['currency'])} so far"
        table(("MACHINE", "TYPE", "STATE", "SINCE", "COST"), rows, "", title)
