"""Replicas that differ, as in a rollout."""

import asyncio
import threading
import time

import pytest

from service.upkeep import process_heartbeat
from tests.rigs.fake_gcs import FakeGcs
from tests.rigs.ports import free_port
from tests.rigs.updates import installing, node_id, running, stop_requested
from tests.rigs.waiting import eventually


def problems(service):
    return {item["kind"]: item for item in service.http.get("/problems").json()["items"]}


def beat(*services):
    for service in services:
        service.run(service.runtime.heartbeat.beat())


@pytest.mark.parametrize("lack", ["no address", "a dead address", "another head's address", "an old token"])
def test_every_drain_is_made_by_the_replica_that_can(serve, lack, tmp_path, request):
    gcs, other = FakeGcs(token="new"), FakeGcs()
    for fake in (gcs, other):
        request.addfinalizer(fake.close)
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "token").write_text(folder)
    stale = {
        "no address": {},
        "a dead address": {"gcs_address": f"127.0.0.1:{free_port()}"},
        "another head's address": {"gcs_address": other.address},
        "an old token": {"gcs_address": gcs.address, "ray_token_file": "old/token"},
    }
    serve({"gcs_address": gcs.address, "ray_token_file": "new/token"})
    old = serve(stale[lack])
    eventually(lambda: old.runtime._duties._reached_by_peers)
    for name in "abcdef":
        gcs.add_node(node_id(name))
        old.reaches(*old.send(running(name), stop_requested(name)), "succeeded")
    eventually(lambda: "gcs_unreachable" not in problems(old))


def test_a_replica_that_looks_at_another_head_does_not_take_a_draining_node_for_gone(serve, gcs, request):
    request.addfinalizer((other := FakeGcs()).close)
    new = serve({"gcs_address": gcs.address})
    gcs.add_node(node_id("a"), busy=True)
    new.send(running("a"))
    (notice,) = new.client.send_interruption({"cloud_instance_id": "vm-a", "kind": "preemption"})["items"]
    eventually(lambda: gcs.calls)
    old = serve({"gcs_address": other.address})
    new.runtime._referrals._standing_back["prod", "forced"] = float("inf")
    eventually(lambda: "left it to" in (old.client.get_operation(notice["operation_id"])["waiting"] or ""))
    new.runtime._referrals._standing_back.clear()
    gcs.kill(node_id("a"))
    old.reaches(notice["operation_id"], "succeeded")


def test_an_install_goes_to_the_replica_with_commands_and_fails_in_the_end_if_none_has_any(serve):
    new, old = serve({"runner": "local", "node_types": {"gpu": {"commands": ["true"]}}}), serve({})
    for number in range(4):
        assert old.reaches(*old.send(installing(f"i{number}")), "succeeded")["attempt_count"] == 1
    (hopeless,) = old.send(installing("x", node_type="cpu"))
    eventually(lambda: "left it to the others" in (old.client.get_operation(hopeless)["waiting"] or ""))
    for _ in range(2):
        for service in (new, old):
            service.advance(16)
        beat(new, old)
    assert old.reaches(hopeless, "failed")["error"]["code"] == "not_configured"


def test_work_that_failed_for_a_config_that_is_gone_by_now_is_tried_with_the_new_one(serve, monkeypatch):
    service, failed, reloaded = serve({}), threading.Event(), threading.Event()
    finish = service.runtime.work_api.finish

    async def after_the_reload(*arguments):
        failed.set()
        await asyncio.to_thread(reloaded.wait, 20)
        return await finish(*arguments)

    monkeypatch.setattr(service.runtime.work_api, "finish", after_the_reload)
    (install,) = service.send(installing("a"))
    assert failed.wait(20)
    service.reload({"clusters": {"prod": {"runner": "local", "node_types": {"gpu": {"commands": ["true"]}}}}})
    reloaded.set()
    service.reaches(install, "succeeded")
    assert (
        service.reaches(*service.send(installing("b", node_type="cpu")), "failed")["error"]["code"] == "not_configured"
    )


def test_a_cluster_that_only_a_peer_knows_gets_503_and_its_notices_are_not_ignored(serve):
    new, old = serve({}, workers=False), serve(config={"clusters": {"other": {}}}, workers=False)
    new.send(running("a"))
    notice = {"cloud_instance_id": "vm-a", "kind": "preemption"}
    replies = [old.http.post(path, json=notice) for path in ("/interruptions", f"{old.url}/v1/interruptions")]
    assert [(reply.status_code, reply.json()["code"]) for reply in replies] == [(503, "config_differs")] * 2
    assert old.http.get(f"{old.url}/v1/clusters/nobodys").status_code == 404
    new.stop()
    assert old.http.post("/interruptions", json=notice).status_code == 404


def test_a_difference_that_lasts_is_a_problem_of_the_clusters_that_it_concerns(serve):
    def config(budget, **more):
        return {"clusters": {"prod": {"drains": {"budget": budget}}, "same": {}}, **more}

    one, other = (serve(config=config(budget), workers=False) for budget in (1, 2))
    assert problems(one) == {}

    def after_the_rollout():
        for service in (one, other):
            service.advance(301)
        beat(one, other)
        return {cluster["name"]: cluster["problems"] for cluster in one.client.list_clusters()}

    assert after_the_rollout() == {"prod": {"config_differs": 1}, "same": {}}
    assert problems(other)["config_differs"]["detail"].endswith("different configs: clusters.prod.")
    other.reload(config(1, currency="EUR"))
    assert after_the_rollout() == {name: {"config_differs": 1} for name in ("prod", "same")}
    other.reload(config(1))
    assert after_the_rollout() == {"prod": {}, "same": {}}


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_skewed_clock_is_a_problem_until_it_is_set_right(service, monkeypatch):
    class Slow:
        monotonic, time = staticmethod(time.monotonic), staticmethod(lambda: time.time() - 30)

    with monkeypatch.context() as patch:
        patch.setattr(process_heartbeat, "time", Slow)
        assert "is 30 s behind the database's" in eventually(lambda: problems(service))["clock_skew"]["detail"]
    eventually(lambda: problems(service) == {})
