"""Pools that are filled in from a type's machine: who shares one, and what becomes of earlier history."""

from contextlib import ExitStack

import pytest

from nodekeeper import Client
from tests.rigs.service import token_entry
from tests.rigs.updates import launch_failed, launched
from tests.rigs.waiting import eventually

G5 = {"instance_type": "g5.xlarge", "region": "us-east-1", "zones": ["us-east-1a"]}
POOL = "aws/us-east-1a/g5.xlarge/spot"


@pytest.fixture
def head():
    with ExitStack() as stack:
        yield lambda service, cluster, token=None: stack.enter_context(Client(service.url, cluster, token))


def report(client, market="spot", **machine):
    client.report_autoscaler({"node_types": {"gpu": {"market": market, "machine": G5 | machine}}})
    return client


def gpu(client):
    (item,) = client.get_availability()["items"]
    return item


@pytest.mark.parametrize(
    ("differs", "pool"),
    [
        ({"market": "on_demand"}, "aws/us-east-1a/g5.xlarge/on_demand"),
        ({"zones": []}, "aws/us-east-1/g5.xlarge/spot"),
        ({"placement": "subnet-b"}, f"{POOL}/subnet-b"),
        ({"instance_type": "n1-standard-8", "accelerator": "t4", "accelerator_count": 2}, "n1-standard-8+2xt4/spot"),
        ({"varies": True}, None),
        ({"market": None}, None),
    ],
)
def test_a_shortage_rests_the_same_machine_in_another_cluster_and_no_other(serve, head, differs, pool):
    service = serve(config={"open_clusters": True})
    first, same, other = report(head(service, "a")), report(head(service, "b")), report(head(service, "c"), **differs)
    first.send_updates(launch_failed("x"))
    assert (gpu(same)["pool"], gpu(same)["counts"]["failures"]) == (POOL, 1)
    eventually(lambda: any(event["type"] == "steering.changed" for event in same.stream_events(follow=False)))
    assert gpu(other)["counts"]["failures"] == 0
    assert gpu(other)["pool"].endswith(pool) if pool else gpu(other)["pool"] is None


def test_a_head_reaches_no_cluster_beyond_its_token_by_claiming_a_machine(serve, head):
    tokens = [token_entry(team, "write") | {"cluster_patterns": [f"{team}-*"]} for team in ("red", "blue")]
    config = {
        "open_clusters": True,
        "tokens": tokens,
        "clusters": {"red-named": {"node_types": {"gpu": {"pool": POOL}}}},
    }
    service = serve(config=config, workers=False)
    heads = {
        name: report(head(service, name, name.partition("-")[0])) for name in ("red-1", "red-2", "red-named", "blue-1")
    }
    heads["red-1"].send_updates(launch_failed("x"))
    assert [gpu(client)["counts"]["failures"] for client in heads.values()] == [1, 1, 0, 0]
    service.reload(config | {"tokens": [token | token_entry(f"{token['name']}2", "write") for token in tokens]})
    assert gpu(head(service, "red-2", "red2"))["counts"]["failures"] == 1


def test_what_a_type_learned_alone_starts_its_pool_and_not_that_of_its_next_machine(serve, head):
    service = serve(config={"open_clusters": True}, workers=False)
    old, new = head(service, "old"), report(head(service, "new"))
    old.send_updates(launched("a") + launched("b"))
    assert gpu(report(old))["counts"]["successes"] == 2
    old.send_updates(launched("c"))
    assert gpu(old)["counts"]["successes"] == gpu(new)["counts"]["successes"] == 3
    assert gpu(report(old, instance_type="g6.xlarge"))["counts"]["successes"] == 0
