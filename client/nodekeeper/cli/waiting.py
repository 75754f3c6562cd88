"""The command that says why work is waiting."""

import time

import click

from nodekeeper import Client, types
from nodekeeper.base.durations import format_duration
from nodekeeper.base.timing import parse_time
from nodekeeper.cli import options
from nodekeeper.cli.output import bundles, say, show_json


@click.command(epilog="WHOSE: Only those with this text in their owner or name.")
@click.argument("whose", required=False)
@options.client
@options.as_json
def why(client: Client, whose: str | None, as_json: bool) -> None:
    """What waits for a machine, why, and what to do about it."""
    waiting = client.get_waiting()
    sought = (whose or "").strip().casefold()
    items = [item for item in waiting["items"] if sought in f"{item['owner'] or ''}\n{item['name'] or ''}".casefold()]
    if as_json:
        return show_json({**waiting, "items": items, "total": len(items)})
    show_waits(items)
    if others := waiting["total"] - len(items):
        say(f"{others:,} more, of other owners or of none that is known.")
    elif not items:
        say("Nothing is known to be waiting." if waiting["caveat"] else "Nothing is waiting for a machine.")
    return say(waiting["caveat"]) if waiting["caveat"] else None


def show_waits(items: list[types.Wait], indent: str = "") -> None:
    for item in items:
        what = " ".join(filter(None, (item["source"].replace("_", " "), item["name"])))
        whose = f", owner {item['owner']}" if item["owner"] else ""
        waited = format_duration(time.time() - parse_time(item["since"]))
        say(f"{indent}{bundles(item)} ({what}{whose}), waiting {waited}")
        say(f"{indent}  {item['reason']}: {item['detail']}")
