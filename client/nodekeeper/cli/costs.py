"""The commands that say who spent what, and correct it."""

import sys

import click

from nodekeeper import Client, types
from nodekeeper.cli import options
from nodekeeper.cli.connection import connect
from nodekeeper.cli.output import amount, fail, first_few, money, period, relative, say, show_json, table
from nodekeeper.cli.times import WHEN, moment

_WASTE_SHOWN = 5


@click.command()
@click.option("--by", default="owner", show_default=True, help="owner, state, node_type, market, day or cluster.")
@click.option("--from", "start", help=f"{WHEN} Default: 30 days.")
@click.option("--to", "end", help="The same, and not included. Default: now.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@options.cluster
@options.url
@options.token
@options.as_json
def costs(
    by: str,
    start: str | None,
    end: str | None,
    as_csv: bool,
    cluster: str | None,
    url: str | None,
    token: str | None,
    as_json: bool,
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


@click.command("correct-price", epilog="NODE_TYPE: The node type. HOURLY_COST: What it really cost an hour.")
@click.argument("node_type")
@click.argument("hourly_cost", type=float)
@click.option("--cluster", "-c", required=True, help="A name, or a pattern such as 'team-a-*' or '*'.")
@click.option("--from", "start", required=True, help=WHEN)
@click.option("--to", "end", help="The same, and not included. Default: now.")
@options.url
@options.token
def correct_price(
    node_type: str, hourly_cost: float, cluster: str, start: str, end: str | None, url: str | None, token: str | None
) -> None:
    """Charge a past period at another price. The price from now on is still the config's."""
    since, pattern = moment(start) or fail("--from: give a time", 2), cluster.strip()
    done = connect(url, None, token).correct_price(
        node_type.strip(), hourly_cost, cluster_pattern=pattern, start=since, end=moment(end)
    )
    if not (count := done["clusters"]):
        fail(f"no cluster that matches {pattern!r} had a machine of the type {node_type!r} {_period(done)}")
    say(f"{node_type} cost {hourly_cost:g} an hour {_period(done)}, in {count:,} cluster{'s' * (count > 1)}.")


def _period(reply: types.Costs | types.Corrected) -> str:
    return period(reply["start"], reply["end"])


def _show_costs(found: types.Costs, by: str) -> None:
    say(f"{money(found['total'], found['currency'])} {_period(found)}")
    headings = [by.replace("_", " ").upper(), "COST", "NODE HOURS", "GPU HOURS"]
    headings += ["UNPRICED HOURS"] * bool(found["unpriced_hours"])
    rows = [_cost_row(item)[: len(headings)] for item in found["items"] if item["node_hours"]]
    table(headings, rows, "No machine ran in that time.")
    if found["unpriced_types"]:
        say(f"Not counted, for want of a price: {', '.join(found['unpriced_types'])}. See `nodekeeper doctor`.")
    if hours := found["unconfirmed_hours"]:
        cost = money(found["unconfirmed_cost"], found["currency"])
        say(f"Unconfirmed, and not counted: {cost} for {hours:,.2f} node hours after a cluster was last heard.")
    if found["catching_up"]:
        say("The latest updates are still being entered.")


def _cost_row(item: types.CostItem) -> list[str | None]:
    hours = [f"{amount:,.2f}" for amount in (item["node_hours"], item["gpu_hours"], item["unpriced_hours"])]
    return [item["key"], money(item["cost"]) if item["unpriced_hours"] < item["node_hours"] else None, *hours]


def _show_waste(client: Client) -> None:
    waste = client.get_waste(limit=_WASTE_SHOWN)
    rows = [
        (item["cloud_instance_id"], item["node_type"], item["state"], relative(item["since"]), money(item["cost"]))
        for item in waste["items"]
    ]
    if rows:
        title = f"Idle or leaked now: {money(waste['total'], waste['currency'])} so far"
        table(("MACHINE", "TYPE", "STATE", "SINCE", "COST"), rows, "", title)
    if waste["underused"]:
        title = f"Under-used now: {money(waste['underused_total'], waste['currency'])} so far for the unused part"
        headings = ("MACHINE", "TYPE", "OWNERS", "USES", "SINCE", "UNUSED/H", "COST", "MOVE")
        table(headings, map(_underused_row, waste["underused"]), "", title)


def _underused_row(item: types.UnderusedMachine) -> list[str | None]:
    used = item["used"]
    uses = [
        f"{amount(name, used.get(name, 0))}/{amount(name, total)} {name}"
        for name, total in item["total"].items()
        if name in used or not name.endswith("memory")
    ]
    return [
        item["cloud_instance_id"],
        item["node_type"],
        first_few(item["owners"]) or None,
        ", ".join(uses),
        relative(item["since"]),
        money(item["unused_hourly_cost"]),
        money(item["cost"]),
        f"held by {item['held_by']}" if item["held_by"] else item["move_state"],
    ]
