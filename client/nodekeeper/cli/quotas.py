"""Quotas: their use, who holds it, and who waits."""

import click

from nodekeeper import types
from nodekeeper.cli import options
from nodekeeper.cli.connection import connect
from nodekeeper.cli.output import amount, money, relative, resources, say, show_json, table


@click.command()
@options.url
@options.token
@options.as_json
def quotas(url: str | None, token: str | None, as_json: bool) -> None:
    """Each quota's use and limit, who holds its room, and who waits."""
    reply = connect(url, None, token).get_quotas()
    if as_json:
        return show_json(reply)
    for quota in reply["items"]:
        _show(quota, reply["currency"])
    return None if reply["items"] else say("No quota applies. They are set under `quotas` in the service's config.")


def _show(quota: types.Quota, currency: str | None) -> None:
    say(f"{quota['name']}: {quota['waiting_count']:,} waiting")
    for item in quota["limits"]:
        used, granted, limit = (amount(item["name"], n) for n in (item["used"], item["granted"], item["limit"]))
        say(f"  {item['name']}: {used} used and {granted} granted, of {limit}")
    if month := quota["month"]:
        spent, limit, projected = (money(n, currency) for n in (month["spent"], month["limit"], month["projected"]))
        say(f"  monthly_cost: {spent} spent, of {limit}; {projected} at the present rate")
        if month["state"] == "spent":
            say("  Nothing more is launched this month. Machines that are running go on costing.")
    for cluster in quota["unheld"]:
        say(f"  {cluster['cluster']} counts, but cannot be held: {cluster['reason']}.")
    for name in quota["silent"]:
        say(f"  {name} is silent, and still counts. If its machines are gone, run `nodekeeper remove --force`.")
    if holders := [(holder["cluster"], resources(holder["amounts"])) for holder in quota["holders"]]:
        table(("CLUSTER", "HOLDS"), holders, "", "Holders")
    if line := [(w["place"], w["cluster"], resources(w["amounts"]), relative(w["since"])) for w in quota["waiting"]]:
        table(("PLACE", "CLUSTER", "WANTS", "SINCE"), line, "", "Waiting")
    say()
