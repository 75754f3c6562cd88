"""The main job, over HTTP, with a real uvicorn process, a real Ray head and a real sshd."""

import json
import time
from datetime import datetime

import pytest

from nodekeeper_server.demo.local_ray import processes_of
from service.demand.plans import PushRecord
from tests.rigs.ray_cluster import finish_job
from tests.rigs.service import ProcessService
from tests.rigs.updates import allocated, installing, joined, node_id, running, stop_requested, update
from tests.rigs.waiting import eventually


def marked(name):
    return f"--resources={json.dumps({name: 1})}"


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_nodes_are_installed_drained_and_stopped_through_a_kill_of_the_service(ray, sshd, tmp_path, request, database):
    first, second, gate = f"{database}-a", f"{database}-b", tmp_path / "gate"
    cluster = {
        **ray.cluster_config,
        "runner": "ssh",
        "ssh": sshd.config,
        "install": {"commands": [ray.node_command("--num-cpus=1", marked(first))], "max_attempts": 1},
        "node_types": {
            "slow": {"commands": [f"echo waiting; until [ -e {gate} ]; do sleep 0.2; done", ray.node_command()]}
        },
    }
    service = ProcessService(tmp_path, request.getfixturevalue(f"{database}_url"), {"clusters": {"prod": cluster}})
    request.addfinalizer(service.close)
    client = service.start().client

    (install,) = service.send(installing(first, address="127.0.0.1"))
    assert service.reaches(install, "succeeded", seconds=120)["attempts"][0]["exit_code"] == 0
    first_node = ray.node_id(f"vm-{first}")
    service.send(joined(first, ray_node_id=first_node))
    eventually(lambda: client.get_resources()["total"].get("CPU") == 1)

    # A second install on the same machine finds the first one's raylet.
    (again,) = service.send(installing(f"{first}-again", cloud_instance_id=f"vm-{first}", address="127.0.0.1"))
    assert "already running" in service.reaches(again, "succeeded")["attempts"][0]["output"]
    assert len(ray.nodes(f"vm-{first}")) == 1
    record = f"{first}-again"
    service.send(joined(record, ray_node_id=first_node))

    ray.occupy(first)
    (drain,) = service.send(stop_requested(record, ray_node_id=first_node))
    refusal = service.reaches(drain, "failed")["error"]
    assert refusal["code"] == "drain_refused" and "idle" in refusal["message"]
    assert ray.status(first_node) == "RUNNING"
    service.send(joined(record, ray_node_id=first_node))
    eventually(lambda: {"running_work", "refused_drain"} <= {h["kind"] for h in client.get_holds(record)["items"]})
    ray.job(f"ray.kill(ray.get_actor({first!r}))")
    eventually(lambda: ray.status(first_node) == "IDLE", 60, pause=0.2)
    (drain,) = service.send(stop_requested(record, ray_node_id=first_node))
    service.reaches(drain, "succeeded")
    assert ray.status(first_node) == "DEAD"

    shapes = [{"resources": {"GPU": 0.5}, "count": 3, "label_selector": {"zone": "in(a, b)"}}]
    client.put_resource_request("job", shapes=shapes, ttl_seconds=5)
    eventually(lambda: ray.constraint() == [({"GPU": 0.5}, 3)])
    assert [shape.selector for shape in ray.state().slot.counts] == [(("zone", "in(a,b)"),)]
    eventually(lambda: ray.constraint() == [])

    (install,) = service.send(installing(second, "slow", address="127.0.0.1"))
    eventually(lambda: any("waiting" in attempt["output"] for attempt in client.get_operation(install)["attempts"]))
    service.kill()
    service.start()
    gate.touch()
    attempts = service.reaches(install, "succeeded", seconds=120)["attempts"]
    assert [(attempt["number"], attempt["exit_code"]) for attempt in attempts] == [(1, None), (2, 0)]
    (node,) = ray.nodes(f"vm-{second}")
    (stop,) = service.send(joined(second, ray_node_id=node.node_id), stop_requested(second, "OUTDATED", node.node_id))
    assert service.reaches(stop, "succeeded")["kind"] == "stop"
    assert ray.status(node.node_id) == "DEAD"
    assert ray.token_file.read_text() not in service.log()


def test_a_bad_token_an_unknown_node_and_the_head_are_told_apart(ray, serve, tmp_path):
    (tmp_path / "wrong").write_text("0" * 64)
    wrong = {**ray.cluster_config, "ray_token_file": str(tmp_path / "wrong")}
    service = serve(ray.cluster_config, config={"clusters": {"wrong": wrong}})
    head = ray.node_id("head")
    (unknown,) = service.send(running("ghost"), stop_requested("ghost"))
    (disguised,) = service.send(running("liar"), stop_requested("liar", "OUTDATED", head))
    assert service.reaches(unknown, "failed")["error"]["code"] == "unknown_node"
    assert service.reaches(disguised, "failed")["error"]["code"] == "node_is_head"
    assert ray.status(head) != "DEAD"

    other = f"{service.url}/v1/clusters/wrong"
    service.http.post(
        f"{other}/instance-updates", json={"updates": running("a") + stop_requested("a", "IDLE", node_id("a"))}
    )
    error = eventually(lambda: service.http.get(f"{other}/operations/op-1").json()["error"])
    assert error["code"] == "gcs_unauthenticated"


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


def test_a_spot_warning_drains_a_busy_node_and_stops_it_if_it_lives_on_across_a_restart(ray, spawn):
    for name in ("doomed", "safe"):
        ray.start_node(f"vm-{name}", "--num-cpus=1", marked(name))
    doomed, safe = ray.node_id("vm-doomed"), ray.node_id("vm-safe")
    ray.occupy("doomed")
    service = spawn({**ray.cluster_config, "drains": {"backstop_seconds": 5}})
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
