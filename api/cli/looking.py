"""Commands that read."""

import json
import time
from collections import defaultdict
from itertools import islice
from typing import Annotated

import typer

from api.cli.connection import AsJson, ClusterName, InstanceArgument, Token, Url, connect, find_instance
from api.cli.output import (
    amount,
    bundles,
    epoch,
    fail,
    money,
    progress,
    relative,
    say,
    say_output,
    show_json,
    span,
    table,
)
from api.cli.waiting import show_waits
from nodekeeper import ApiError, Client, NodekeeperError, Unreachable, types

app = typer.Typer()

_WAITS_SHOWN = 5
_STEPS_SHOWN = 50


@app.command()
def status(
    check: Annotated[bool, typer.Option("--check", help="Exit with 4 if anything needs a person.")] = False,
    cluster: ClusterName = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Each cluster at a glance: problems, nodes, demand and work under way."""
    client = connect(url, cluster, token)
    summaries = [client.get_cluster()] if cluster else list(client.list_clusters(order="cost"))
    reports = []
    for summary in summaries:
        one = connect(url, summary["name"], token)
        problems, demand = list(islice(one.list_problems(), 20)), one.get_demand()
        scores, waits = one.get_availability()["items"], one.get_waiting()["items"]
        live = [item for state in ("running", "pending") for item in islice(one.list_operations(state=state), 10)]
        parts = {"problem_list": problems, "waiting": waits, "demand": demand, "scores": scores, "operations": live}
        reports.append({**summary, **parts})
        if not as_json:
            _show_cluster(summary, problems, scores)
            _show_waiting(waits)
            _show_capacity(demand)
            _show_operations(live, "None is under way.", "Operations")
            say()
    if as_json:
        show_json({"clusters": reports})
    elif not summaries:
        say("There are no clusters yet. One appears with its first update, or when the config file lists it.")
    if check and any(summary["problems"] for summary in summaries):
        raise typer.Exit(4)


def _show_cluster(
    cluster: types.Cluster, problems: list[types.Problem], scores: list[types.NodeTypeAvailability]
) -> None:
    count = sum(cluster["problems"].values())
    health = f"{count} {'problem' if count == 1 else 'problems'}" if count else "healthy"
    if cluster["state"] != "active":
        health = cluster["state"] + (f", {health}" if count else "")
    say(f"{cluster['name']}: {health}" + (" (observe mode)" if cluster["mode"] == "observe" else ""))
    facts = [
        f"live instances: {cluster['live_instances']:,}",
        *([f"GCS: {_gcs_in_words(cluster)}"] if cluster["state"] != "ended" else []),
        f"autoscaler seen: {relative(cluster['autoscaler_seen_at']) or 'never'}",
        *([f"cost an hour: {money(cluster['hourly_cost'], cluster['currency'])}"] if cluster["hourly_cost"] else []),
    ]
    say("  " + ", ".join(facts))
    if problems:
        rows = [
            (p["severity"], span(p["age_seconds"]), money(p["cost"]), f"{p['detail']} {p['remedy']}") for p in problems
        ]
        total = f": {money(cluster['problem_cost'], cluster['currency'])} so far" if cluster["problem_cost"] else ""
        table(("SEVERITY", "AGE", "COST", "WHAT"), rows, "", f"Problems{total}")
    by_type = defaultdict(list)
    for row in cluster["instances"]:
        by_type[row["instance_type"]].append(f"{row['count']:,} {row['status']}")
    nodes = [(s["node_type"], f"{s['score']:.2f}", ", ".join(by_type[s["node_type"]]) or None) for s in scores]
    table(("TYPE", "SCORE", "INSTANCES"), nodes, "No node type has been seen.", "Nodes")


def _gcs_in_words(cluster: types.Cluster) -> str:
    gcs = cluster["gcs"]
    if cluster["agent"] and (gcs is None or cluster["state"] == "silent"):
        return "no word from the agent"
    words = "not configured" if gcs is None else "up" if gcs["reachable"] else "DOWN"
    return words + ", by its agent" * cluster["agent"]


def _show_waiting(waits: list[types.Wait]) -> None:
    if waits:
        say()
        say("Waiting for a machine")
        show_waits(waits[:_WAITS_SHOWN], indent="  ")
    if waits[_WAITS_SHOWN:]:
        say(f"  `nodekeeper why` lists all {len(waits):,}.")


def _show_capacity(demand: types.Demand) -> None:
    requested, total = demand["requested"], demand["total"]
    rows = [
        (name, amount(name, requested.get(name, 0)), amount(name, total[name]) if name in total else None)
        for name in sorted({*requested, *total})
    ]
    table(("RESOURCE", "REQUESTED", "CAPACITY"), rows, "Nothing is requested, and no capacity is known.", "Resources")


def _show_operations(operations: list[types.Operation], empty: str, title: str) -> None:
    rows = [
        (
            item["id"],
            item["kind"],
            item["state"],
            item["instance_id"] or item["worker_group"],
            item["attempt_count"],
            item["waiting"] or (item["error"]["message"] if item["error"] else item["reason"]),
        )
        for item in operations
    ]
    table(("ID", "KIND", "STATE", "OF", "ATTEMPTS", "NOTE"), rows, empty, title)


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
    return _show_operations(operations, "None.", "Operations")


@app.command()
def logs(
    instance: Annotated[str, typer.Argument(help="An instance, as for `describe`, or an operation's id.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the operation ends.")] = False,
    cluster: ClusterName = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """The output of each attempt at an instance's latest install."""
    client = connect(url, cluster, token)
    operation = client.get_operation(_operation_meant(client, instance))
    shown: dict[int, str] = {}
    while True:
        if not as_json:
            _show_new_output(operation, shown)
        if not follow or operation["ended_at"]:
            break
        time.sleep(1)
        operation = client.get_operation(operation["id"])
    if as_json:
        show_json(operation)
    else:
        note = operation["waiting"] or (operation["error"]["message"] if operation["error"] else "")
        say(f"--- {operation['id']} ({operation['kind']}): {operation['state']}. {note}".rstrip())
    if follow and operation["state"] != "succeeded":
        raise typer.Exit(1)


def _operation_meant(client: Client, name: str) -> str:
    if not name or (name.startswith("op-") and name[3:].isdecimal()):
        return name or fail("name an instance or an operation", 2)
    instance_id = find_instance(client, name)
    for operation in client.list_operations(instance_id=instance_id, kind="install", order="newest"):
        return operation["id"]
    raise NodekeeperError("not_found", f"Nodekeeper has run no install for {instance_id!r}.")


def _show_new_output(operation: types.OperationDetail, shown: dict[int, str]) -> None:
    for attempt in operation["attempts"]:
        number, output = attempt["number"], attempt["output"]
        if number not in shown:
            ending = "" if attempt["exit_code"] is None else f", exit code {attempt['exit_code']}"
            say(f"--- attempt {number}, started {attempt['started_at'][:19]}Z{ending}")
        seen = shown.get(number, "")
        # Only the tail is kept, so once it is full, what we have shown is found by its last lines.
        overlap = seen if output.startswith(seen) else seen[-500:]
        start = len(seen) if overlap is seen else output.rfind(overlap) + len(overlap) if overlap in output else 0
        if output[start:]:
            say_output(output[start:])
        shown[number] = output


@app.command()
def scores(cluster: ClusterName = None, url: Url = None, token: Token = None, as_json: AsJson = False) -> None:
    """How likely a launch of each node type is to work, which to launch, and what steering has decided."""
    client = connect(url, cluster, token)
    availability, decisions = client.get_availability(), client.get_decisions()["items"]
    if as_json:
        return show_json({**availability, "decisions": decisions})
    rows = [
        (s["node_type"], s["market"], f"{s['score']:.2f}", f"{s['recovery']:.2f}", _steering(s), _score_reason(s))
        for s in availability["items"]
    ]
    table(("TYPE", "MARKET", "SCORE", "RECOVERY", "STEERING", "REASON"), rows, "No node type has been seen.")
    if not availability["steering"]["acting"]:
        say(
            "Steering does not act: "
            + ("observe mode." if availability["steering"]["enabled"] else "it is not enabled.")
        )
    if decisions:
        latest = [
            (
                relative(d["at"]),
                d["kind"] + " (would)" * (not d["applied"]),
                f"{d['count']} x {d['node_type']}",
                d["reason"],
            )
            for d in decisions[:10]
        ]
        table(("WHEN", "DECISION", "MACHINES", "WHY"), latest, "", "Latest decisions")
    return None


def _steering(item: types.NodeTypeAvailability) -> str:
    state, until = item["steering"]["state"], item["steering"]["until"]
    return f"{state}, ends {relative(until)}" if until else state


def _score_reason(item: types.NodeTypeAvailability) -> str:
    steering, failure = item["steering"], item["last_failure"]
    advice = steering["reason"] if steering["state"] in ("resting", "fallback") or steering["too_dear"] else ""
    words = f"({failure['kind']}: {failure['message'][:200]})" if failure and item["cause"] == "launch" else ""
    return " ".join(filter(None, (advice, item["reason"], words)))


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
    _show_waiting(client.get_waiting()["items"])
    return _show_capacity(total)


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
