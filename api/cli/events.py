"""The event feed."""

import json
import time
from typing import Annotated

import typer

from api.cli.connection import ClusterName, Token, Url, connect
from api.cli.output import (
    progress,
    say,
)
from nodekeeper import ApiError, NodekeeperError, Unreachable, types

app = typer.Typer()


@app.command()
def events(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on as things happen, across restarts.")] = False,
    tail: Annotated[int, typer.Option(min=0, help="Start this many events back.")] = 50,
    after: Annotated[str | None, typer.Option(help="Start after this event id instead.")] = None,
    cluster: ClusterName = None,
    url: Url = None,
    token: Token = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """What has happened, in order."""
    client = connect(url, cluster, token)
    latest = client.get_cluster()["event_cursor"]
    cursor, back, away = latest if after == "latest" else after or latest, 0 if after else min(tail, 10**6), False
    while True:
        try:
            page = client.poll_events(after=cursor, back=back, wait=30 if follow and not away else 0)
        except NodekeeperError as error:
            if not (
                follow and (isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.status > 500))
            ):
                raise
            if not away:
                progress("The service is away; waiting for it.")
            away = True
            time.sleep(1)
            continue
        for event in page["items"]:
            print(json.dumps(event), flush=True) if as_json else say(_event_line(event))
        cursor, back, away = page["next_cursor"], 0, False
        if not (follow or page["items"]):
            return


def _event_line(event: types.Event) -> str:
    details = [
        f"{name}={value['message'] if name == 'error' else value}" for name, value in event["data"].items() if value
    ]
    who = [f"by={event['actor']}"] if event["actor"] not in (None, "anonymous") else []
    words = [event["at"][:19] + "Z", f"{event['type']:<24}", event["instance_id"], *details, *who]
    return " ".join(word for word in words if word)
