"""Fuzz the routes of the head and the agent: no 5xx, then or on any later read, and the cluster can be removed."""

import copy
import json
import math
from collections import Counter
from dataclasses import asdict
from random import Random

from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.protocol import claims, exchange
from nodekeeper.protocol.groups import RankedWorker
from nodekeeper.protocol.pending import Backlog, Pending
from nodekeeper.protocol.shapes import Shape
from nodekeeper.protocol.watches import Blindness, WatchReport
from service.upkeep.retention import prune
from service.upkeep.review import review
from service.upkeep.visits import visit
from tests.rigs.agent import greeting
from tests.rigs.updates import installing, node_id, running, stop_requested

READS = (
    *("", "/problems", "/waiting", "/demand?owners=true", "/resources", "/resource-requests", "/availability"),
    *("/history", "/instances", "/instances/a", "/instances/a/holds", "/operations", "/worker-groups", "/watches"),
    *("/costs?by=owner", "/waste", "/events?limit=1000", "/interruptions", *(f"/operations/op-{n}" for n in (1, 2, 3))),
)
# Each bound, and what lies just past it.
NUMBERS = [
    0,
    1,
    -1,
    0.5,
    1e-9,
    5e-324,
    1e9,
    -1e10,
    7_258_118_400,
    2**31 - 1,
    2**31,
    2**62,
    2**63,
    1e18,
    10**22,
    1e308,
    math.nan,
]
TEXTS = ["", "\0", "\ud800", "%s{0}'\"\n", "[]", "CPU", "IDLE", "unattributed", "x" * 3_200, "y" * 70_000]
# The longest name, in characters that PostgreSQL cannot compress.
TEXTS.append("".join(map(chr, Random(0).sample(range(0x10000, 0x110000), 255))))
ANYTHING = [None, True, [], {}, [[]], {"": None}, *NUMBERS, *TEXTS]


def good_messages(now, tickets):
    """One for each route, with every field filled in."""
    shape, failed = Shape.of({"GPU": 1}, {"zone": "in(a,b)"}), claims.Failed("code", "message")
    amounts, blind = {"CPU": 4, "GPU": 1}, WatchReport("aws", Blindness("unreadable", "why"))
    about = (False, amounts, amounts, {"zone": "a"}, ["busy"])
    cluster_report = exchange.ClusterReport(
        tickets[0]["cluster"],
        exchange.Head("first", exchange.Slot([(shape, 1)], True, False), amounts, amounts),
        exchange.NodeChanges(
            [
                exchange.SeenNode(node_id("a"), "RUNNING", "vm-a", *about, 0, {"vision": 1}, blind),
                exchange.SeenNode(node_id("b"), "IDLE", "vm-b", *about, 5),
            ],
            ["gone"],
        ),
        exchange.Verdict([(shape, 1)], True),
        json.dumps({"wrote": [], "own": [], "job": None}),
        lost={"group": failed},
        swept=["part"],
        notices={"key": json.dumps({"cloud_instance_id": "vm-a", "kind": "rebalance"})},
        backlog=Backlog([Pending(shape, 1, "placement_group", "vision", "name", "id", now - 3_600)]),
        past_uses=[exchange.PastUse("vm-a", now - 60, now, "RUNNING", {"speech": 1})],
        left_out=["value"],
    )
    started = claims.GroupStarted([RankedWorker(0, 0, "actor", node_id("a"))], {"actor": "id"})
    outcomes = (claims.Done(), claims.Done(started), claims.Wait(1, "why", now), claims.Retry(1, "code", "why"), failed)
    steps = (claims.GroupPlaced("id"), claims.HooksCalled([0], {"0": "error"}))
    kind = {"resources": amounts, "labels": {"zone": "a"}, "max_workers": 1, "idle_timeout_seconds": 1, "priority": 1}
    report = {"node_types": {"gpu": kind}, "head_address": "h:1", "unschedulable": {"vm-b": "why"}, "left_out": ["x"]}
    return [
        *[("POST /agent/exchange", asdict(cluster_report))] * 50,
        ("POST /agent/exchange", {**asdict(cluster_report), "head": asdict(failed)}),
        ("POST /agent/poll", poll(tickets)),
        ("POST /agent/renew", {"tickets": tickets, "outputs": {"op-1": "text"}, "lease_seconds": 60}),
        *(("POST /agent/joined", ticket) for ticket in tickets),
        *(("POST /agent/begin", {"ticket": ticket, "calling_ray": True}) for ticket in tickets),
        *(("POST /agent/note", {"ticket": ticket, "step": asdict(step)}) for ticket in tickets for step in steps),
        *(
            ("POST /agent/finish", {"ticket": ticket, "report": asdict(claims.AttemptReport(outcome, "text", 1))})
            for ticket in tickets
            for outcome in outcomes
        ),
        *[("PUT /autoscaler", {**report, "loop_age_seconds": 1, "steering_error": "why"})] * 4,
        ("PUT /head", greeting(ray_version="2", client_version="1", features=["drain", "stop"])),
        ("POST /head/room", {"version": 0, **{key: {"gpu": 1} for key in ("has", "replacing", "launches", "wants")}}),
        ("PUT /head/absence", {"reason": "why", "outdated": True, "ray_version": "2"}),
        ("POST /head/farewell", {"ended": "head", "by_ray_stop": True}),
        ("POST /head/detach", {}),
    ]


def poll(holding):
    return {"mark": "", "holding": holding, "lease_seconds": 60, "beat_seconds": 1, "loop_age_seconds": 0}


def places(value):
    """Each container of a message, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def spoil(dice, message):
    container, key = dice.choice(list(places(message)))
    alike = TEXTS if isinstance(container[key], str) else NUMBERS
    if isinstance(container, dict) and dice.random() < 0.1:
        container[dice.choice(TEXTS)] = container.pop(key)
    else:
        container[key] = copy.deepcopy(dice.choice(alike if dice.random() < 0.85 else ANYTHING))


def fuzz_a_cluster(service, name, dice):
    """Yields the status of each call."""

    def call(route, body=None):
        method, path = route.split(" ")
        headers = {"Nodekeeper-Head": "first", "Content-Type": "application/json"}
        base = service.url if path.startswith(("/v1", "/metrics")) else f"{service.url}/v1/clusters/{name}"
        reply = service.http.request(method, base + path, content=json.dumps(body), headers=headers)
        assert reply.status_code < 500, (name, route, ascii(body)[:5_000])
        return reply

    with HeadClient(service.url, name) as head:
        head.greet(greeting())
        head.send_updates([*running("a"), *installing("b"), *running("c"), *stop_requested("c")])
        head.put_worker_group("gang", 1, ttl_seconds=3_600)
    tickets = [claim["ticket"] for claim in call("POST /agent/poll", poll([])).json()["claims"]]
    assert len(tickets) == 3
    for _ in range(20):
        route, message = json.loads(json.dumps(dice.choice(good_messages(service.now(), tickets))))
        if message and dice.random() < 0.9:
            spoil(dice, message)
        yield call(route, message).status_code
        service.advance(1)
    service.advance(dice.choice([1, 700]))
    for work in (review, prune, lambda change: visit(change, 1, caught_up=True)):
        service.write(work, name)
    for path in (*READS, "/v1/clusters?order=cost", f"/v1/costs?from={service.now() - 730}", "/v1/quotas", "/metrics"):
        assert call(f"GET {path}").is_success, (name, path)
    assert call("DELETE ?force=true").status_code == 204


def test_nothing_that_a_head_sends_gets_a_5xx_or_spoils_a_later_read(serve, long):
    quota = {"name": "half", "cluster_patterns": ["*[02468]"], "resources": {"GPU": 4}, "hourly_cost": 4}
    patterns = {"*": {"node_types": {"gpu": {"hourly_cost": 1}}}}
    service = serve(config={"cluster_patterns": patterns, "quotas": [quota]}, workers=False)
    seeds = range(500 if long else 30)
    statuses = Counter(status for seed in seeds for status in fuzz_a_cluster(service, f"c{seed}", Random(seed)))
    print(f"\n{statuses.total():,} requests, by status: {dict(sorted(statuses.items()))}")
    assert min(statuses[200], statuses[422]) > statuses.total() / 10
