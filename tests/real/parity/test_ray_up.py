"""Each scenario on plain Ray, as the control, and then attached each way. One cluster runs at a time."""

import time
import warnings
from contextlib import closing

import pytest

from tests.real.parity import scenarios
from tests.real.parity.scenarios import installs_done, settle, soon
from tests.rigs import hosts
from tests.rigs.manual import ByAgent, Direct
from tests.rigs.ray_cluster import finish_job
from tests.rigs.ray_up import RayUp

# What the control must show, lest both sides fail alike. Attached, each must also equal the control, or be BETTER.
ON_PLAIN_RAY = {
    scenarios.scale_up_and_down: {"job": None, "scaled down": True, "machines": 1},
    scenarios.rays_own_tools: {"the log is written at once": True, "ray status": True, "ray monitor": True},
    scenarios.second_ray_up: {"ray up warns": False, "the same worker serves": True},
    scenarios.head_at_a_new_address: {"a new worker serves": True},
    scenarios.train_through_a_spot_warning: {"the run finished": True},
    scenarios.serve_through_a_spot_warning: {"machines": 2},
    scenarios.request_resources_beside_a_reservation: {"the reservation is served": True},
    scenarios.best_fit_sold_out: {"job": None, "another type lands": False},
    scenarios.data_across_an_outage: {"the job finished": True, "nothing stays reserved": True},
}
BETTER = {"the job's request remains": True, "failed requests": 0, "another type lands": True}
# Direct mode runs the others only with --long.
DIFFER_WHEN_DIRECT = (scenarios.scale_up_and_down, scenarios.head_at_a_new_address)


@pytest.fixture(scope="module")
def control(request):
    if why := hosts.obstacle():
        pytest.skip(why)
    chosen = [getattr(item, "callspec", None) for item in request.session.items]
    wanted = dict.fromkeys(call.params["scenario"] for call in chosen if call and "scenario" in call.params)
    outcomes = {}
    try:
        run_on_plain_ray(wanted, outcomes)
    except AssertionError as stall:
        # Nothing of ours is in that cluster. Only the control gets this second try, and only one.
        warnings.warn(f"Plain Ray stalled, so the control goes on in a new cluster: {stall}", stacklevel=1)
        run_on_plain_ray(wanted, outcomes)
    return outcomes


def run_on_plain_ray(wanted, outcomes):
    if not (left := [scenario for scenario in wanted if scenario not in outcomes]):
        return
    with closing(RayUp()) as cluster:
        cluster.shell("ray up --yes cluster.yaml")
        for scenario in left:
            try:
                settle(cluster)
                outcomes[scenario] = scenario(cluster, None)
            except AssertionError as stall:
                log = cluster.autoscaler_log()[-6000:] if cluster.ec2.machines("head") else "The head is gone."
                raise AssertionError(f"{scenario.__name__}: {stall}\n{log}") from stall


def pytest_generate_tests(metafunc):
    if "scenario" in metafunc.fixturenames:
        everything = metafunc.cls.WAY is ByAgent or metafunc.config.getoption("--long")
        metafunc.parametrize("scenario", ON_PLAIN_RAY if everything else DIFFER_WHEN_DIRECT, ids=lambda s: s.__name__)


@pytest.fixture(scope="class")
def system(control, request):
    with closing(RayUp()) as cluster:
        yield cluster, request.cls.WAY(cluster)


@pytest.fixture
def cluster(system):
    settle(cluster := system[0])
    yield cluster
    # pytest shows these if the test has failed.
    print(system[1].log_file.read_text()[-3000:])
    if cluster.ec2.machines("head"):
        print(cluster.head.read("/tmp/ray/session_latest/logs/monitor.{log,err}")[-6000:])


@pytest.fixture
def attached(system):
    return system[1]


def availability(attached, node_type):
    return next(item for item in attached.client.get_availability()["items"] if item["node_type"] == node_type)


def does_no_worse(control, cluster, attached, scenario):
    plain, installs = control[scenario], installs_done(attached)
    assert {key: plain[key] for key in ON_PLAIN_RAY[scenario]} == ON_PLAIN_RAY[scenario]
    assert scenario(cluster, attached) == {key: BETTER.get(key, value) for key, value in plain.items()}
    if scenario is not scenarios.head_at_a_new_address:
        # Parity must not come from our having left everything to Ray. A short job may end before the install.
        soon(lambda: installs_done(attached) > installs, 30)


def holds_the_heads_token(cluster, machine):
    token, host = (cluster.home / ".nodekeeper/head.token").read_bytes().strip(), cluster.ec2.hosts[machine]
    files = [path for folder in (host.home, host.folder / "tmp") for path in folder.rglob("*") if not path.is_symlink()]
    return any(token in path.read_bytes() for path in files if path.is_file())


class TestByAgent:
    WAY = ByAgent

    def test_one_command_attaches_a_cluster_that_the_service_cannot_reach(self, cluster, attached):
        assert "has this cluster as 'prod'" in attached.ray_up_said
        assert "will not launch any workers" not in attached.ray_up_said
        assert "prod: healthy" in attached.comparison and " 1 head" in attached.comparison
        knock = f"bash -c ': > /dev/tcp/{cluster.head.address}/6379'"
        assert "Permission denied" in cluster.shell(f"{knock}; {attached.as_the_service} {knock} || true")

    def test_a_job_finds_the_service_and_its_workers_lack_the_heads_token(self, cluster, attached):
        job = cluster.start_job("""
            from nodekeeper import ApiError, Client, current_worker
            def look():
                client = Client()
                try: client.send_snapshot([])
                except ApiError as error: return current_worker().rank, client.get_caller(), error.code
            with Client().worker_group(1, {"CPU": 1, "plain": 1}) as group:
                answer(group.run(look))
                open("looked", "w").close()
                while not os.path.exists("searched"): time.sleep(0.2)
        """)
        soon(lambda: (cluster.head.home / "looked").exists() or job.poll() is not None)
        found = {machine: holds_the_heads_token(cluster, machine) for machine in cluster.ec2.machines()}
        (cluster.head.home / "searched").touch()
        caller = {"name": "job", "role": "job", "clusters": ["prod"], "cluster_patterns": []}
        assert finish_job(job) == [[0, caller, "forbidden"]]
        assert list(found.values()) == [True, False]
        before_init = "from nodekeeper import Client; print(Client().get_cluster()['name'])"
        assert cluster.on_head(f'python -c "{before_init}"').strip() == "prod"
        install = attached.client.get_operation(next(attached.client.list_operations(kind="install"))["id"])
        assert "Ray runtime started" in install["attempts"][0]["output"]

    def test_the_agent_tells_why_a_job_waits_and_what_it_holds(self, cluster, attached):
        job = cluster.start_job("""
            needs = [{"resources": {"plain": 1}}, {"num_gpus": 5}]
            held = [ray.remote(**need)(lambda: time.sleep(600)).remote() for need in needs]
            while not os.path.exists("charged"): time.sleep(0.2)
            answer(ray.get_runtime_context().get_job_id())
        """)
        client = attached.client

        def owner_of_the_hopeless():
            return {item["owner"] for item in client.get_waiting()["items"] if item["reason"] == "fits_no_node_type"}

        try:
            (owner,) = soon(lambda: owner_of_the_hopeless() - {None})
            soon(lambda: any(item["key"] == owner for item in client.get_costs("owner")["items"]))
            assert "GPU=5" in cluster.shell(f"nodekeeper why {owner}")
            assert owner in cluster.shell("nodekeeper costs")
        finally:
            (cluster.head.home / "charged").touch()
        assert finish_job(job) == owner
        soon(lambda: not client.get_waiting()["items"])

    def test_it_does_no_worse_than_plain_ray(self, control, cluster, attached, scenario):
        does_no_worse(control, cluster, attached, scenario)

    def test_a_warning_drains_while_the_service_is_down_and_is_on_record_afterwards(self, cluster, attached):
        job = cluster.start_job("""
            def work():
                open(os.path.expanduser("~/working"), "w").close()
                while not os.path.exists(os.path.expanduser("~/done")): time.sleep(0.2)
            ray.get(ray.remote(num_cpus=0, resources={"plain": 1}, max_retries=0)(work).remote())
        """)
        machine = scenarios.machine_that_has(cluster, "working")
        attached.kill_service()
        attached.warn(machine, time.time() + 120)
        soon(lambda: cluster.workers()[machine].status == "DRAINING", 30)
        attached.start_service()
        notice = soon(
            lambda: [n for n in attached.client.list_interruptions() if n["cloud_instance_id"] == machine], 30
        )
        assert [(item["kind"], item["source"]) for item in notice] == [("preemption", "watch")]
        (cluster.ec2.hosts[machine].home / "done").touch()
        finish_job(job)
        attached.wait_until_in_charge()

    def test_a_refused_launch_has_the_clouds_words_and_becomes_a_problem(self, cluster, attached):
        client = attached.client
        cluster.ec2.refusals["r5.large"] = ("VcpuLimitExceeded", "Your limit is 0 vCPUs.")
        with client.reserve([{"rare": 1}] * 3):
            (problem,) = soon(lambda: [item for item in client.list_problems() if item["kind"] == "launches_failing"])
            assert "(quota)" in problem["detail"] and "Your limit is 0 vCPUs." in problem["detail"]
            failed = next(client.list_instances(status="ALLOCATION_FAILED", instance_type="scarce"))
            assert "VcpuLimitExceeded" in client.get_instance(failed["instance_id"])["history"][-1]["details"]
            assert "exit 4" in cluster.shell("nodekeeper status --check || echo exit $?")
        soon(lambda: not cluster.constraint() and client.get_cluster()["live_instances"] == 1)
        del cluster.ec2.refusals["r5.large"]
        client.reset_node_type("scarce")

    def test_a_launch_that_is_filled_in_part_and_a_machine_that_vanishes_lower_the_score(self, cluster, attached):
        client = attached.client
        cluster.ec2.stock["r5.large"] = 1
        with client.reserve([{"rare": 1}] * 5):
            (machine,) = soon(cluster.workers)
            details = [
                client.get_instance(item["instance_id"])["history"][-1]["details"]
                for item in client.list_instances(status="ALLOCATION_FAILED", instance_type="scarce")
            ]
            assert sum("EC2 gave 1 of the 5" in text for text in details) == 4
            assert availability(attached, "scarce")["last_failure"]["kind"] == "capacity"
            assert availability(attached, "scarce")["pool"].startswith("aws/us-west-2/r5.large/on_demand/")
            soon(lambda: availability(attached, "scarce")["counts"]["successes"])
            cluster.ec2.kill(machine)
            soon(lambda: availability(attached, "scarce")["counts"]["preemptions"] == 1)
        soon(lambda: not cluster.constraint() and client.get_cluster()["live_instances"] == 1)
        client.reset_node_type("scarce")

    def test_ray_down_leaves_no_alarm(self, cluster, attached):
        assert "prod: ended\n" in attached.take_down()
        assert cluster.ec2.machines() == []
        summary = attached.client.get_cluster()
        assert (summary["problems"], summary["live_instances"], summary["hourly_cost"]) == ({}, 0, 0)
        assert "gcs.unreachable" not in {event["type"] for event in attached.client.stream_events(follow=False)}


class TestDirect:
    WAY = Direct

    def test_the_manual_leads_to_a_healthy_cluster_whose_workers_lack_the_heads_token(self, cluster, attached):
        assert "will not launch any workers" not in attached.ray_up_said
        assert "prod: healthy (observe mode)" in attached.comparison and " 1 head" in attached.comparison
        assert attached.client.get_cluster()["installs_left_to_ray"] == {}
        with attached.client.worker_group(1, {"CPU": 1, "plain": 1}) as group:
            (machine,) = cluster.ec2.machines("worker")
            assert group.info["workers"][0]["node_id"] == cluster.workers()[machine].node_id
            assert (cluster.ec2.hosts[machine].home / "nodekeeper-ca.crt").exists()
            assert not holds_the_heads_token(cluster, machine)

    def test_it_does_no_worse_than_plain_ray(self, control, cluster, attached, scenario):
        does_no_worse(control, cluster, attached, scenario)

    def test_ray_down_leaves_no_alarm_for_the_workers_that_it_ends(self, cluster, attached):
        attached.client.put_resource_request("kept", [{"plain": 1}], pad=False)
        soon(lambda: [i for i in attached.client.list_instances(status="RAY_RUNNING") if i["node_kind"] != "HEAD"])
        attached.take_down()
        assert cluster.ec2.machines() == []
        attached.wait_for(lambda summary: summary["state"] == "ended" and not summary["critical"])
        assert list(attached.client.list_problems()) == []
        cluster.shell("nodekeeper remove --force prod")
        assert list(attached.client.list_clusters()) == []
