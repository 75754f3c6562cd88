"""The agent's work on real Ray nodes. The tests play the autoscaler, to send what the real one would not."""

import time
from dataclasses import replace
from datetime import datetime

import pytest

from nodekeeper_server.demo.local_ray import processes_of
from service.demand.plans import PushRecord
from tests.rigs import agent
from tests.rigs.ray_cluster import finish_job, marked
from tests.rigs.updates import allocated, joined, running, stop_requested, update
from tests.rigs.waiting import eventually


@pytest.fixture(autouse=True)
def mode(monkeypatch):
    # As on a head. A Ray node that starts can keep the cores busy for longer than the tests' short lease.
    monkeypatch.setattr(agent, "TIMERS", replace(agent.TIMERS, operation_lease=20))
    return "agent"


def test_an_unknown_node_and_the_head_are_told_apart(ray, serve):
    service = serve(ray.cluster_config)
    head = ray.node_id("head")
    (unknown,) = service.send(running("ghost"), stop_requested("ghost"))
    (disguised,) = service.send(running("liar"), stop_requested("liar", "OUTDATED", head))
    assert service.reaches(unknown, "failed")["error"]["code"] == "unknown_node"
    assert service.reaches(disguised, "failed")["error"]["code"] == "node_is_head"
    assert ray.status(head) != "DEAD"


def test_a_jobs_own_request_is_told_from_ours_and_adds_to_it(ray, serve):
    service, call = serve(ray.cluster_config), "from ray.autoscaler.sdk import request_resources; request_resources({})"
    with service.client.reserve([{"GPU": 1}] * 2):
        eventually(lambda: ray.constraint() == [({"GPU": 1}, 2)])
        # Until the service has seen that its signature was kept, an equal request would pass for its own.
        eventually(lambda: service.write(PushRecord.load).ours == [])
        ray.job(call.format('bundles=[{"GPU": 1}] * 2'))
        eventually(lambda: ray.constraint() == [({"GPU": 1}, 4)])
    eventually(lambda: ray.constraint() == [({"GPU": 1}, 2)])
    ray.job(call.format(""))
    eventually(lambda: list(service.client.list_resource_requests()) == [])
    assert (ray.constraint(), list(service.client.list_problems())) == ([], [])


@pytest.mark.parametrize("deadline_seconds", [0, 3])
def test_work_on_a_node_that_we_stop_at_a_deadline_sees_a_preemption(ray, serve, deadline_seconds):
    name = f"doomed{deadline_seconds}"
    ray.start_node(f"vm-{name}", "--num-cpus=1", marked(name))
    job = ray.start_job(f"""
        @ray.remote(resources={{{name!r}: 1}})
        class Work:
            def run(self): open({str(ray.folder / name)!r}, "w").close(); time.sleep(200)
        try: ray.get(Work.remote().run.remote())
        except ray.exceptions.RayActorError as error: answer(error.preempted)
    """)
    eventually((ray.folder / name).exists, 90)
    service = serve(ray.cluster_config)
    service.send(allocated(name), joined(name, ray_node_id=ray.node_id(f"vm-{name}")))
    service.reaches(service.client.drain_instance(name, deadline_seconds=deadline_seconds)["id"], "succeeded")
    assert finish_job(job) is True
    eventually(lambda: "raylet" not in [process.name() for process in processes_of(str(ray.folder), f"vm-{name}")], 60)


def test_a_spot_warning_drains_a_busy_node_and_stops_it_if_it_lives_on_across_a_restart(
    ray, sqlite_url, tmp_path, request
):
    for name in ("doomed", "safe"):
        ray.start_node(f"vm-{name}", "--num-cpus=1", marked(name))
    doomed, safe = ray.node_id("vm-doomed"), ray.node_id("vm-safe")
    ray.occupy("doomed")
    config = {"clusters": {"prod": {**ray.cluster_config, "drains": {"backstop_seconds": 5}}}}
    request.addfinalizer((service := agent.AgentProcessService(tmp_path, sqlite_url, config)).close)
    service.start()
    service.send(allocated("doomed"), [update("doomed", "RAY_RUNNING", ray_node_id=doomed)])
    deadline = int(time.time()) + 30
    warning = {
        "detail-type": "EC2 Spot Instance Interruption Warning",
        "source": "aws.ec2",
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(deadline - 120)),
        "detail": {"instance-id": "vm-doomed", "instance-action": "terminate"},
    }
    (item,) = service.client.send_interruption(warning)["items"]
    eventually(lambda: ray.status(doomed) == "DRAINING")
    service.kill()
    ran_on = ray.job("""
        where = ray.remote(scheduling_strategy="SPREAD")(lambda: ray.get_runtime_context().get_node_id())
        answer(sorted(set(ray.get([where.remote() for _ in range(8)]))))
    """)
    assert ran_on == [safe]
    service.start()
    ended = service.reaches(item["operation_id"], "succeeded", seconds=90)
    assert ray.status(doomed) == "DEAD" and ray.status(safe) != "DEAD"
    assert datetime.fromisoformat(ended["ended_at"]).timestamp() >= deadline + 5
    assert "stop the node" in ended["attempts"][-1]["output"]
