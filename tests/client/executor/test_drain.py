from dataclasses import replace

import pytest

from tests.rigs import agent
from tests.rigs.updates import installing, node_id, running, stop_requested
from tests.rigs.waiting import eventually

pytestmark = pytest.mark.both_modes


def ask(service, name, cause="IDLE"):
    (operation,) = service.send(running(name), stop_requested(name, cause))
    return operation


def test_idle_drains_and_other_causes_stop_and_both_end_with_the_node_dead(serve, gcs):
    for name in "ab":
        gcs.add_node(node_id(name), busy=name == "b")
    service = serve({"gcs_address": gcs.address})
    assert service.reaches(ask(service, "a"), "succeeded")["kind"] == "drain"
    assert service.reaches(ask(service, "b", "MAX_NUM_NODES"), "succeeded")["kind"] == "stop"
    assert [call[:2] for call in gcs.calls] == [("idle", node_id("a")), ("stop", node_id("b"))]


def test_a_node_that_has_just_become_busy_refuses_and_is_not_killed(serve, gcs):
    gcs.add_node(node_id("a"), busy=True)
    service = serve({"gcs_address": gcs.address})
    error = service.reaches(ask(service, "a"), "failed")["error"]
    assert error == {"code": "drain_refused", "message": "The node to be idle terminated is no longer idle."}
    assert (gcs.status(node_id("a")), len(gcs.calls)) == ("RUNNING", 1)


def test_an_unknown_node_and_a_bad_token_fail_without_a_call(serve, gcs):
    service = serve({"gcs_address": gcs.address})
    assert service.reaches(ask(service, "a"), "failed")["error"]["code"] == "unknown_node"
    gcs.token = "other"
    assert service.reaches(ask(service, "b"), "failed")["error"]["code"] == "gcs_unauthenticated"
    assert gcs.calls == []


def test_an_unreachable_gcs_is_retried_until_it_returns(serve, gcs):
    gcs.add_node(node_id("a"))
    gcs.stop()
    service = serve({"gcs_address": gcs.address})
    operation = ask(service, "a")
    eventually(lambda: len(service.client.get_operation(operation)["attempts"]) >= 2)
    eventually(lambda: [problem["kind"] for problem in service.client.list_problems()] == ["gcs_unreachable"])
    gcs.start()
    assert service.reaches(operation, "succeeded")["error"] is None
    eventually(lambda: [event["type"] for event in service.events("gcs")] == ["gcs.unreachable", "gcs.reachable"])


def test_a_gcs_that_stays_away_is_reported_before_rays_300_seconds(serve, gcs):
    gcs.stop()
    service = serve({"gcs_address": gcs.address})
    operation = ask(service, "a")
    eventually(lambda: service.client.get_operation(operation)["error"])
    service.advance(285)
    assert service.reaches(operation, "failed")["error"]["code"] == "gcs_unreachable"


def test_a_drain_has_not_succeeded_until_the_node_table_says_so(serve, gcs):
    gcs.add_node(node_id("a"))
    gcs.nodes[node_id("a")].status = "DRAINING"
    service = serve({"gcs_address": gcs.address})
    operation = ask(service, "a")
    eventually(lambda: service.client.get_operation(operation)["waiting"])
    gcs.kill(node_id("a"))
    service.reaches(operation, "succeeded")


def test_fifty_hung_installs_and_a_hung_drain_delay_no_other_drain(serve, gcs, monkeypatch):
    # The agent's real lease. With a short one, fifty claims at once do not all begin in time on a busy machine.
    monkeypatch.setattr(agent, "TIMERS", replace(agent.TIMERS, operation_lease=20))
    names = [f"n{number}" for number in range(30)]
    for name in ("hung", *names):
        gcs.add_node(node_id(name))
    gcs.hanging.add(node_id("hung"))
    service = serve({"gcs_address": gcs.address, "runner": "local", "install": {"commands": ["sleep 600"]}})
    service.send(*(installing(f"i{number}") for number in range(50)))
    hung = ask(service, "hung")
    eventually(lambda: len(service.events("operation.started")) >= 51, 60, pause=0.5)
    for operation in service.send(*(running(name) + stop_requested(name) for name in names)):
        service.reaches(operation, "succeeded", seconds=60)
    assert service.client.get_operation(hung)["ended_at"] is None
    assert len(list(service.client.list_operations(kind="install", state="running"))) == 50
