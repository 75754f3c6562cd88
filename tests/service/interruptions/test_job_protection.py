"""A job protects a worker with its own token. tests/real/ray/test_jobs.py does so from a task."""

import sys
import time
from contextlib import ExitStack
from datetime import datetime
from types import SimpleNamespace

import pytest

from nodekeeper import ApiError, Client, protect_node
from schemas import limits
from service.clusters.tables import facts
from service.upkeep.retention import prune
from tests.rigs.service import token_entry
from tests.rigs.updates import node_id, running
from tests.rigs.waiting import eventually


@pytest.fixture
def cluster(serve):
    tokens = [*(token_entry(role, role) for role in ("admin", "write", "read")), token_entry("team", "job", ["prod"])]
    service = serve({}, config={"tokens": tokens, "clusters": {"other": {}}}, workers=False)
    with ExitStack() as stack:
        admin, job = (stack.enter_context(Client(service.url, "prod", token)) for token in ("admin", "team"))
        admin.send_updates([*running("a"), *running("head", "head", node_kind="HEAD")])
        yield SimpleNamespace(service=service, admin=admin, job=job)


def left(cluster, name="a"):
    """Minutes of protection."""
    until = cluster.admin.get_instance(name)["protected_until"]
    return until and round((datetime.fromisoformat(until).timestamp() - time.time()) / 60)


def refusal(call, *args, **options):
    with pytest.raises(ApiError) as raised:
        call(*args, **options)
    return raised.value.code


def test_a_job_protects_only_a_worker_of_its_cluster_and_for_an_hour_at_most(cluster, monkeypatch):
    job = cluster.job
    assert refusal(job.protect_instance, "a", ttl_seconds=3_601) == "limit_exceeded"
    assert refusal(job.protect_instance, "a", until=time.time() + 7_200) == "limit_exceeded"
    assert refusal(job.protect_instance, "head") == "wrong_state"
    for name, token in (("other", "team"), ("prod", "read")):
        with Client(cluster.service.url, name, token) as client:
            assert refusal(client.protect_instance, "a") == refusal(client.unprotect_instance, "a") == "forbidden"
    job.protect_instance("a")
    assert left(cluster) == 60 and refusal(cluster.admin.drain_instance, "a") == "protected"
    monkeypatch.setattr(limits, "HOLDERS_PER_NODE", 1)
    assert refusal(job.protect_instance, "a", holder="second") == "limit_exceeded"
    job.unprotect_instance("a")
    assert left(cluster) is None


@pytest.mark.parametrize(("minutes", "meanwhile"), [(10, 10), (50, 50), (1, 10)])
def test_a_job_neither_shortens_nor_ends_an_operators_protection(cluster, minutes, meanwhile):
    cluster.admin.protect_instance("a", ttl_seconds=60 * minutes, reason="debugging")
    cluster.job.unprotect_instance("a")
    with Client(cluster.service.url, "prod", "write") as head:
        head.unprotect_instance("a")
    cluster.job.protect_instance("a", ttl_seconds=600, reason="training")
    assert left(cluster) == meanwhile
    assert cluster.job.unprotect_instance("a")["protection_reason"] == "debugging"
    assert left(cluster) == minutes


def test_each_holder_ends_only_its_own_even_under_a_new_instance_id(cluster):
    cluster.job.protect_instance("a", ttl_seconds=1_200, holder="one")
    cluster.job.protect_instance("a", ttl_seconds=600, holder="two")
    cluster.admin.send_updates(running("b", cloud_instance_id=cluster.admin.get_instance("a")["cloud_instance_id"]))
    for holder, minutes in ((None, 20), ("one", 10), ("two", None)):
        cluster.job.unprotect_instance("b", holder=holder)
        assert left(cluster, "b") == minutes


def test_an_operator_ends_every_holders_protection(cluster):
    cluster.job.protect_instance("a", holder="one")
    cluster.admin.unprotect_instance("a")
    assert left(cluster) is None
    cluster.job.protect_instance("a", ttl_seconds=600, holder="two")
    assert left(cluster) == 10


def test_what_a_killed_job_leaves_is_pruned_once_it_has_expired(cluster):
    def stored_after_pruning(change):
        while prune(change):
            pass
        return len(change.db.execute(facts.select().where(facts.c.name.startswith("protection/"))).all())

    cluster.job.protect_instance("a", ttl_seconds=600, holder="killed")
    assert cluster.service.write(stored_after_pruning) == 1
    cluster.service.advance(601)
    assert cluster.service.write(stored_after_pruning) == 0


@pytest.fixture
def run_on(cluster, monkeypatch):
    def run_on(name):
        context = SimpleNamespace(get_node_id=lambda: node_id(name), get_job_id=lambda: "01000000")
        ray = SimpleNamespace(is_initialized=lambda: True, get_runtime_context=lambda: context)
        monkeypatch.setitem(sys.modules, "ray", ray)

    for name, value in {"URL": cluster.service.url, "CLUSTER": "prod", "TOKEN": "team"}.items():
        monkeypatch.setenv(f"NODEKEEPER_{name}", value)
    return run_on


def test_a_block_renews_its_protection_and_an_inner_one_does_not_end_it(cluster, run_on):
    run_on("a")
    with protect_node(ttl_seconds=2):
        first = cluster.admin.get_instance("a")["protected_until"]
        with protect_node():
            assert left(cluster) == 5
        assert left(cluster) == 0
        eventually(lambda: cluster.admin.get_instance("a")["protected_until"] > first)
    assert left(cluster) is None


def test_a_node_that_is_reported_late_is_protected_soon_after(cluster, run_on):
    run_on("late")
    with protect_node():
        cluster.admin.send_updates(running("late"))
        eventually(lambda: left(cluster, "late") == 5)


def test_the_head_needs_no_protection_and_a_service_that_is_away_only_warns(cluster, run_on, caplog):
    run_on("head")
    with protect_node():
        assert left(cluster, "head") is None and "not protected" not in caplog.text
    cluster.service.stop()
    with protect_node():
        assert "not protected yet" in caplog.text
