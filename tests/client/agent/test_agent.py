"""The agent and its link against the real service, with no Ray. Tests marked `both_modes` cover the work itself."""

import json
import time
from contextlib import ExitStack, closing
from dataclasses import asdict

import pytest

from nodekeeper import Client
from nodekeeper.adapter import link as link_module
from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.agent import agent as agent_module
from nodekeeper.agent.work_api import HttpWorkApi
from nodekeeper.base.service_calls import HEAD_HEADER
from nodekeeper.executor.executor import Executor
from nodekeeper.protocol.wire import Poll
from tests.rigs.agent import Head, greeting
from tests.rigs.updates import installing, joined, node_id, requested, running, stop_requested
from tests.rigs.waiting import eventually


@pytest.fixture
def attach(monkeypatch, gcs):
    monkeypatch.setattr(link_module, "_MARGIN_SECONDS", 1)
    with ExitStack() as stack:

        def start(service, *commands, **options):
            settings = {"gcs_address": gcs.address, "runner": "local", "install": {"commands": list(commands)}}
            head = stack.enter_context(closing(Head(service.url, settings, **options)))
            eventually(lambda: head.link.cluster and head.link.advice.current())
            return head

        yield start


def requests_by_route(service):
    (latency,) = service.app.state.metrics.latency.collect()
    return {(s.labels["route"], s.labels["method"]): s.value for s in latency.samples if s.name.endswith("_count")}


def poll(service, holding=(), mark=""):
    body = {**asdict(Poll(mark, [], 20, 0.1, 0)), "holding": [claim["ticket"] for claim in holding]}
    return service.http.post("/agent/poll", json=body).raise_for_status().json()


@pytest.fixture
def greeted(service):
    (client := HeadClient(service.url, "prod")).greet(greeting())
    service.http.headers[HEAD_HEADER] = "first"
    return client


def test_an_idle_head_asks_nothing_for_longer_than_its_lease_and_still_hands_over_work(serve, attach, gcs):
    gcs.add_node(node_id("a"))
    head = attach(service := serve({}), fallback_seconds=3)
    head.tell(running("a"))

    def quiet():
        before = requests_by_route(service)
        time.sleep(4.5)
        return service.client.get_resources()["total"] and {
            key for key, count in requests_by_route(service).items() if count != before.get(key)
        } <= {("/v1/clusters/{cluster}/resources", "GET")}

    eventually(quiet, 40)
    assert head.link.advice.current()
    head.tell(stop_requested("a"))
    assert head.link.outbox.claim_local_work() == []
    eventually(lambda: list(service.client.list_operations(state="succeeded")))
    assert gcs.status(node_id("a")) == "DEAD"


def test_an_operators_block_a_reload_and_a_failure_reach_the_autoscaler_through_the_poll(serve, attach):
    service = serve({"install": {"max_attempts": 1}})
    head = attach(service, "echo no driver; false")
    head.tell(requested("a"), installing("a"))
    assert "no driver" in eventually(head.link.outbox.failures)[0].failure
    service.client.block_node_type("gpu")
    eventually(lambda: head.link.advice.current()["gpu"].state == "blocked")
    service.reload({"clusters": {"prod": {"mode": "observe"}}})
    eventually(lambda: not head.link.active)


def test_in_an_outage_its_command_is_ended_before_ray_takes_over_and_never_run_again(serve, attach, tmp_path):
    service = serve({})
    head = attach(
        service, f"echo run >> {tmp_path}/runs; trap 'touch {tmp_path}/ended' TERM; sleep 60 & wait", fallback_seconds=9
    )
    head.tell(installing("a"))
    eventually((tmp_path / "runs").exists)
    service.stop()
    assert [task.instance_id for task in eventually(head.link.outbox.claim_local_work)] == ["a"]
    assert (tmp_path / "ended").exists() and head.link.advice.current() is None
    service.start()
    service.reaches("op-1", "cancelled")
    eventually(lambda: not head.link.outbox.taken_over)
    assert (tmp_path / "runs").read_text() == "run\n"


def test_what_changed_during_a_short_outage_is_told_at_once(serve, attach, gcs):
    head = attach(service := serve({}))
    eventually(lambda: service.client.get_cluster()["gcs"])
    service.stop()
    head.tell(running("a"))
    eventually(lambda: not head.link.welcomed)
    gcs.add_node(node_id("a"))
    service.start()
    eventually(lambda: service.client.get_resources()["total"])


def test_rays_own_parts_stand_in_for_an_agent_that_cannot_reach_its_gcs(serve, attach, gcs):
    head = attach(service := serve({}))
    head.link.reconciled({"session_name": "first"})
    gcs.stop()
    eventually(lambda: head.link.cluster["gcs"] and not head.link.cluster["gcs"]["reachable"])
    service.advance(31)
    eventually(lambda: not head.link.cluster["capabilities"]["stop"])


def test_a_block_ends_for_the_autoscaler_when_it_is_over(serve, attach):
    head = attach(service := serve({"node_types": {"gpu": {}}}, workers=False))
    service.client.block_node_type("gpu", ttl_seconds=2)
    eventually(lambda: head.link.advice.current()["gpu"].state == "blocked")
    eventually(lambda: head.link.advice.current()["gpu"].state == "open")


def test_the_services_own_commands_are_never_run(serve, attach, tmp_path):
    service = serve({"runner": "local", "install": {"commands": [f"touch {tmp_path}/theirs"]}})
    attach(service, f"touch {tmp_path}/own").tell(installing("a"))
    eventually((tmp_path / "own").exists)
    assert not (tmp_path / "theirs").exists()


def test_a_cluster_with_a_gcs_address_stays_direct(serve, attach, gcs, monkeypatch):
    monkeypatch.setattr(HttpWorkApi, "begin", None)
    gcs.add_node(node_id("a"))
    attach(service := serve({"gcs_address": gcs.address})).tell(running("a"), stop_requested("a"))
    (operation,) = eventually(lambda: list(service.client.list_operations(state="succeeded")))
    assert (operation["attempt_count"], service.client.get_cluster()["agent"]) == (1, False)


def test_work_that_is_written_through_another_replica_reaches_the_agent(serve, attach, gcs):
    gcs.add_node(node_id("a"), busy=True)
    attach(serve({}, workers=False)).tell(running("a"))
    other = serve({}).client
    eventually(lambda: other.get_cluster()["live_instances"])
    other.put_resource_request("job", [{"GPU": 1}])
    eventually(gcs.bundles)
    other.send_interruption({"cloud_instance_id": "vm-a", "kind": "preemption"})
    eventually(lambda: gcs.status(node_id("a")) == "DRAINING")


def test_a_claim_that_was_lost_on_its_way_is_given_again_at_once_and_the_first_is_fenced(service, greeted):
    greeted.send_updates(running("a") + stop_requested("a"))
    (lost,), (second,) = (poll(service)["claims"] for _ in range(2))
    assert poll(service, [second])["claims"] == []
    replies = [
        service.http.post("/agent/begin", json={"ticket": c["ticket"], "calling_ray": True}) for c in (lost, second)
    ]
    assert [reply.json().get("code") for reply in replies] == ["claim_lost", None]


@pytest.mark.parametrize(("held", "state", "error"), [(True, "succeeded", None), (False, "cancelled", "worker_lost")])
def test_an_install_that_ended_in_an_outage_keeps_its_result_though_the_poll_comes_first(
    service, greeted, held, state, error
):
    greeted.send_updates(installing("a"))
    (claim,) = poll(service)["claims"]
    service.http.post("/agent/begin", json={"ticket": claim["ticket"], "calling_ray": False}).raise_for_status()
    service.advance(30)
    greeted.send_updates(joined("a"))
    assert poll(service, [claim] if held else [])["claims"] == []
    service.http.post("/agent/finish", json={"ticket": claim["ticket"], "report": {"outcome": {"kind": "done"}}})
    install = service.client.get_operation("op-1")
    assert install["state"] == state
    assert [(attempt["error"] or {}).get("code") for attempt in install["attempts"]] == [error]


def test_a_poll_that_its_agent_has_given_up_claims_nothing(service, greeted):
    body = asdict(Poll(poll(service)["mark"], [], 20, 0.1, 0))
    with service.http.stream("POST", "/agent/poll", json=body) as stale:
        poll(service)
        greeted.send_updates(running("a") + stop_requested("a"))
        assert b'"claims":[]' in stale.read()
    assert service.client.get_operation("op-1")["state"] == "pending"


def test_a_poll_is_woken_for_work_that_is_due_and_for_a_notice(service, greeted):
    def woken_by(action):
        heard = []

        with service.store.signals.subscribe(heard.append, "agent", "prod"):
            action()
        # A replica wakes all its listeners, for no cluster, once it has begun to listen to PostgreSQL.
        return ["agent" for cluster in heard if cluster]

    def put_off(seconds):
        (claim,) = poll(service)["claims"]
        report = {"outcome": {"kind": "wait", "seconds": seconds, "reason": "Later."}}
        return woken_by(lambda: service.http.post("/agent/finish", json={"ticket": claim["ticket"], "report": report}))

    assert woken_by(lambda: greeted.send_updates(running("a") + running("b") + stop_requested("a"))) == ["agent"]
    assert (put_off(0), put_off(600)) == (["agent"], [])
    notice = {"cloud_instance_id": "vm-b", "kind": "preemption"}
    assert woken_by(lambda: service.http.post("/interruptions", json=notice).raise_for_status()) == ["agent"]


def test_a_message_is_held_to_its_own_cluster_and_stored_whatever_its_text(service, greeted):
    greeted.send_updates(installing("a"))
    ticket = poll(service)["claims"][0]["ticket"]
    report = {"outcome": {"kind": "failed", "code": "x", "message": "a\0b"}, "output": "\\u0000 \\\0"}
    assert (
        service.http.post(
            "/agent/finish", json={"ticket": {**ticket, "cluster": "other"}, "report": report}
        ).status_code
        == 422
    )
    waits = '{"ticket": %s, "report": {"outcome": {"kind": "wait", "seconds": NaN, "reason": ""}}}'
    json_type = {"Content-Type": "application/json"}
    assert service.http.post("/agent/finish", content=waits % json.dumps(ticket), headers=json_type).status_code == 422
    assert service.http.post("/agent/finish", json={"ticket": ticket, "report": report}).json() is True
    (attempt,) = service.client.get_operation("op-1")["attempts"]
    assert (attempt["error"]["message"], attempt["output"]) == ("a\ufffdb", "\\u0000 \\\ufffd")


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_second_head_leaves_the_work_to_ray_and_says_why(serve, attach, caplog, gcs):
    attach(service := serve({})).tell(running("a"))
    with closing(Head(service.url, {"gcs_address": gcs.address}, "second")) as second:
        second.tell(requested("b"), installing("b"))
        assert [task.instance_id for task in second.link.outbox.claim_local_work()] == ["b"]
    assert "held by another head, first" in caplog.text
    assert eventually(lambda: [item["instance_id"] for item in Client(service.url).list_instances()]) == ["a"]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_agent_starts_again_after_an_error(serve, attach, gcs, monkeypatch):
    faults, start = [RuntimeError("a fault of ours")], Executor.__init__

    def start_or_fail(worker, context):
        if faults:
            raise faults.pop()
        start(worker, context)

    service = serve({})
    monkeypatch.setattr(agent_module, "_RESTART_SECONDS", 0.1)
    monkeypatch.setattr(Executor, "__init__", start_or_fail)
    attach(service)
    service.client.put_resource_request("job", [{"GPU": 1}])
    assert eventually(gcs.bundles) and not faults
