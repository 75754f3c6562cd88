"""Ray's real autoscaler, with the agent. The tests share one cluster, and each leaves it with no workers."""

from contextlib import closing

import pytest

from nodekeeper_server.demo.autoscaled import write_ray_file
from tests.rigs.attached import Attached
from tests.rigs.ray_cluster import finish_job
from tests.rigs.waiting import eventually

_NODE_TYPES = {
    "plain": {"resources": {"CPU": 2}},
    "gated": {"resources": {"CPU": 0, "gate": 1}},
    "broken": {"resources": {"CPU": 0, "broken": 1}, "worker_setup_commands": ["echo no such driver; exit 3"]},
    "twin-a": {"resources": {"CPU": 0, "twin": 1}},
    "twin-b": {"resources": {"CPU": 0, "twin": 1}},
    "scarce": {"resources": {"CPU": 0, "rare": 1}, "node_config": {"sold_out": True}},
}


def soon(check):
    return eventually(check, 150, pause=0.25)


@pytest.fixture(scope="module")
def system(ray, tmp_path_factory):
    folder = tmp_path_factory.mktemp("autoscaler")
    gate, starts = folder / "gate", folder / "starts"
    wait = f"echo waiting; until [ -e {gate} ]; do sleep 0.2; done; echo start >> {starts}"
    node_types = {**_NODE_TYPES, "gated": {**_NODE_TYPES["gated"], "worker_setup_commands": [wait]}}
    write_ray_file(ray, node_types, idle_seconds=4)
    settings = {"install": {"max_attempts": 2, "retry_interval_seconds": 0.5}}
    with closing(Attached(ray, folder, settings, ("--fallback-seconds", "10"))) as system:
        system.gate, system.starts = gate, starts
        system.start_agent()
        soon(lambda: "Ray Data" in ray.log("autoscaler"))
        yield system


@pytest.fixture(autouse=True)
def scales_down_to_the_head(system, ray):
    yield
    soon(lambda: [item["node_kind"] for item in system.client.list_instances(live=True)] == ["HEAD"])
    assert [node.is_head for node in ray.state().live_nodes()] == [True]
    assert "AssertionError" not in ray.log("autoscaler")
    system.gate.unlink(missing_ok=True)
    system.starts.unlink(missing_ok=True)


def running(system, node_type):
    return next(system.client.list_instances(status="RAY_RUNNING", instance_type=node_type), None)


def statuses(system, instance):
    return [entry["status"] for entry in system.client.get_instance(instance["instance_id"])["history"]]


def waits_at_the_gate(system):
    for operation in system.client.list_operations(kind="install", state="running"):
        if any("waiting" in attempt["output"] for attempt in system.client.get_operation(operation["id"])["attempts"]):
            return operation
    return None


def test_a_request_scales_up_and_a_bundle_that_fits_nowhere_does_not_void_it(system, ray):
    client = system.client
    with client.reserve([{"TPU": 1}], execution_id="hopeless"), client.reserve([{"CPU": 2}]):
        node = soon(lambda: running(system, "plain"))
        assert [(w["execution_id"], w["code"]) for w in client.get_demand()["withheld"]] == [
            ("hopeless", "fits_no_node_type")
        ]
        # The node stays, idle for twice the idle timeout.
        soon(lambda: ray.state().node(node["ray_node_id"]).idle_seconds > 8)
        assert ray.status(node["ray_node_id"]) == "IDLE"
    soon(lambda: statuses(system, node)[-1] == "TERMINATED")
    assert statuses(system, node)[:6] == [
        "QUEUED",
        "REQUESTED",
        "ALLOCATED",
        "RAY_INSTALLING",
        "RAY_RUNNING",
        "RAY_STOP_REQUESTED",
    ]
    done = [(item["kind"], item["state"]) for item in client.list_operations(instance_id=node["instance_id"])]
    assert done == [("install", "succeeded"), ("drain", "succeeded")]
    assert "Ray's own part does" not in ray.log("autoscaler")


def test_what_only_ray_knows_not_to_fit_is_found_from_its_report(system):
    client = system.client
    with client.reserve([{"memory": 1e13}], execution_id="greedy"), client.reserve([{"CPU": 2}]):
        soon(lambda: running(system, "plain"))
        assert [(w["execution_id"], w["code"]) for w in client.get_demand()["withheld"]] == [("greedy", "infeasible")]


def test_a_failed_install_goes_back_to_the_autoscaler_once(system, ray):
    client = system.client
    with client.reserve([{"broken": 1}]):
        failed = soon(lambda: next(client.list_operations(kind="install", state="failed"), None))
    soon(lambda: statuses(system, failed)[-1] == "TERMINATED")
    history = client.get_instance(failed["instance_id"])["history"]
    (report,) = [entry for entry in history if entry["status"] == "RAY_INSTALL_FAILED"]
    assert "no such driver" in report["details"]
    assert [attempt["exit_code"] for attempt in client.get_operation(failed["id"])["attempts"]] == [3, 3]
    assert ray.log("autoscaler").count(f"The install of {failed['instance_id']} failed") == 1


def test_a_launch_failure_lowers_the_score(system):
    with system.client.reserve([{"rare": 1}]):
        soon(lambda: any(item["cause"] == "launch" for item in system.client.get_availability()["items"]))
    scores = {item["node_type"]: item for item in system.client.get_availability()["items"]}
    assert scores["scarce"]["score"] < scores["twin-a"]["score"]


@pytest.mark.parametrize(("worse", "better"), [("twin-a", "twin-b"), ("twin-b", "twin-a")])
def test_the_better_scored_of_two_equal_types_is_launched(system, ray, worse, better):
    if "takes no scores" in ray.log("autoscaler"):
        pytest.skip("this version of Ray's scheduler takes no scores")
    client = system.client
    client.reset_node_type(better)
    client.block_node_type(worse)
    before = len(list(client.list_instances()))
    system.wait_until_heard()
    with client.reserve([{"twin": 1}]):
        soon(lambda: running(system, better) or running(system, worse))
    assert [item["instance_type"] for item in client.list_instances()][before:] == [better]


def test_a_restarted_autoscaler_takes_over_a_running_node_and_an_install(system, ray):
    client = system.client
    with client.reserve([{"CPU": 2}, {"gate": 1}]):
        old = soon(lambda: running(system, "plain"))
        install = soon(lambda: waits_at_the_gate(system))
        system.kill_agent()
        system.start_agent()
        heir = soon(lambda: client.get_instance(old["instance_id"])["superseded_by"])
        soon(lambda: client.get_operation(install["id"])["instance_id"] != install["instance_id"])
        system.gate.touch()
        gated = soon(lambda: running(system, "gated"))
        assert client.get_instance(heir)["ray_node_id"] == old["ray_node_id"]
        system.service.reaches(install["id"], "succeeded")
        assert len(ray.nodes(gated["cloud_instance_id"])) == 1
        assert system.starts.read_text() == "start\n"
        soon(lambda: client.get_cluster()["live_instances"] == 3)


def test_scaling_goes_on_through_an_outage_and_no_node_is_installed_twice(system, ray):
    client = system.client
    client.put_resource_request("outage", [{"gate": 1}], ttl_seconds=600)
    install = soon(lambda: waits_at_the_gate(system))
    machine = client.get_instance(install["instance_id"])["cloud_instance_id"]
    system.service.kill()
    soon(lambda: f"Ray's own part does the install of {install['instance_id']}" in ray.log("autoscaler"))
    # The service returns while Ray's installer is still at work, which is when it could install a second time.
    system.service.start()
    ended = system.service.reaches(install["id"], "cancelled", seconds=60)
    system.gate.touch()
    soon(lambda: running(system, "gated"))
    assert (len(ended["attempts"]), system.starts.read_text(), len(ray.nodes(machine))) == (1, "start\n", 1)
    client.delete_resource_request("outage")


_SLOW = """
def slow(value=None):
    while not os.path.exists("{gate}"): time.sleep(0.2)
    return value
"""
_DATA_JOB = """
rows = ray.data.range(400, override_num_blocks=40).map_batches(slow).take_all()
answer(sorted(row["id"] for row in rows) == list(range(400)))
"""
_TRAIN_JOB = """
from ray.train import ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
answer(DataParallelTrainer(lambda: slow(), scaling_config=ScalingConfig(num_workers=2)).fit().error is None)
"""


@pytest.mark.parametrize("source", [_DATA_JOB, _TRAIN_JOB], ids=["data", "train"])
def test_the_demand_of_a_job_adds_to_another_request(system, ray, source):
    client = system.client
    # The head can hold this. A worker without CPUs would crash Ray 2.53's Data.
    with client.reserve([{"memory": 7}], execution_id="standing"):
        job = ray.start_job(_SLOW.format(gate=system.gate) + source, RAY_DATA_CLUSTER_AUTOSCALER="V2")

        def both_reach_ray():
            assert job.poll() is None, job.stdout.read()[-3000:]
            wanted = [resources for resources, _ in ray.constraint()]
            return {"memory": 7} in wanted and any("CPU" in resources for resources in wanted)

        soon(both_reach_ray)
        requests = {item["execution_id"]: item["pad"] for item in client.list_resource_requests()}
        assert requests == {"standing": False, "ray-autoscaling-coordinator": False}
        system.gate.touch()
        assert finish_job(job) is True
    # Ray Data keeps its request for a while after a job, in case another follows. A restart makes it forget.
    made = ray.log("autoscaler").count("Ray Train goes to Nodekeeper")
    ray.job(f"ray.kill({_COORDINATOR}, no_restart=False)")
    soon(lambda: ray.log("autoscaler").count("Ray Train goes to Nodekeeper") > made)
    system.service.http.delete("/resource-requests/ray-autoscaling-coordinator")


_COORDINATOR = 'ray.get_actor("AutoscalingCoordinator", namespace="AutoscalingCoordinator")'


def ask_through_the_coordinator(ray, bundles):
    ray.job(f'ray.get({_COORDINATOR}.request_resources.remote("a job", {bundles}, 600))')


def test_a_coordinator_that_is_killed_for_good_is_replaced(system, ray):
    made = ray.log("autoscaler").count("Ray Train goes to Nodekeeper")
    ray.job(f"ray.kill({_COORDINATOR})")
    soon(lambda: ray.log("autoscaler").count("Ray Train goes to Nodekeeper") > made)
    ask_through_the_coordinator(ray, [{"memory": 5}])
    assert system.client.get_resource_request("ray-autoscaling-coordinator")["requested"] == {"memory": 5}
    ask_through_the_coordinator(ray, [])


def test_through_an_outage_each_share_of_the_constraint_stays_its_owners(system, ray):
    client, call = system.client, "from ray.autoscaler.sdk import request_resources; request_resources(bundles={})"
    client.put_resource_request("standing", [{"memory": 1}], ttl_seconds=600)
    ask_through_the_coordinator(ray, [{"memory": 2}])
    soon(lambda: ray.constraint() == [({"memory": 1}, 1), ({"memory": 2}, 1)])
    system.service.kill()
    ask_through_the_coordinator(ray, [{"memory": 3}])
    assert ray.constraint() == [({"memory": 1}, 1), ({"memory": 3}, 1)]
    ray.job(call.format([{"memory": 4}]))
    ask_through_the_coordinator(ray, [{"memory": 5}])
    assert ray.constraint() == [({"memory": 4}, 1), ({"memory": 5}, 1)]
    ask_through_the_coordinator(ray, [])
    system.service.start()
    soon(lambda: ray.constraint() == [({"memory": 1}, 1), ({"memory": 4}, 1)])
    assert [item["execution_id"] for item in client.list_resource_requests()] == ["standing", "ray-request-resources"]
    client.delete_resource_request("standing")
    ray.job(call.format([]))
    soon(lambda: ray.constraint() == [])


def test_a_pending_worker_group_scales_the_cluster_up_by_what_it_needs(system):
    client = system.client
    before = len(list(client.list_instances()))
    with client.worker_group(2) as group:
        assert {worker["node_id"] for worker in group.info["workers"]} == {
            soon(lambda: running(system, "plain"))["ray_node_id"]
        }
        assert len(list(client.list_instances())) == before + 1


def test_in_observe_mode_rays_own_parts_do_everything(system, ray):
    client = system.client
    system.configure(mode="observe")
    soon(lambda: "observe mode" in ray.log("autoscaler"))
    operations = len(list(client.list_operations()))
    client.put_resource_request("ignored", [{"twin": 1}])
    assert ray.job("answer(ray.get(ray.remote(lambda: 42).remote()))") == 42
    assert "RAY_INSTALLING" in statuses(system, list(client.list_instances(instance_type="plain"))[-1])
    soon(lambda: len(list(client.list_instances(live=True))) == 1)
    assert (len(list(client.list_operations())), ray.constraint()) == (operations, [])
