"""Each scenario on plain Ray, as the control, and then attached as the manual says. One cluster runs at a time."""

from contextlib import closing

import pytest

from tests.real.parity import scenarios
from tests.real.parity.scenarios import settle, soon
from tests.rigs import hosts
from tests.rigs.manual import Attachment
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


@pytest.fixture(scope="module")
def control(request):
    if why := hosts.obstacle():
        pytest.skip(why)
    chosen = [getattr(item, "callspec", None) for item in request.session.items]
    outcomes = {}
    if wanted := [call.params["scenario"] for call in chosen if call and "scenario" in call.params]:
        with closing(RayUp()) as cluster:
            cluster.shell("ray up --yes cluster.yaml")
            for scenario in wanted:
                settle(cluster)
                outcomes[scenario] = scenario(cluster, None)
    return outcomes


@pytest.fixture(scope="module")
def system(control):
    with closing(RayUp()) as cluster:
        yield cluster, Attachment(cluster)


@pytest.fixture
def cluster(system):
    settle(cluster := system[0])
    yield cluster
    # pytest shows these if the test has failed.
    print((cluster.home / "nodekeeper.log").read_text()[-3000:])
    if cluster.ec2.machines("head"):
        print(cluster.head.read("/tmp/ray/session_latest/logs/monitor.{log,err}")[-6000:])


@pytest.fixture
def attached(system):
    return system[1]


def availability(attached, node_type):
    return next(item for item in attached.client.get_availability()["items"] if item["node_type"] == node_type)


def test_the_manual_leads_to_a_healthy_cluster_whose_workers_lack_the_heads_token(cluster, attached):
    assert "will not launch any workers" not in attached.ray_up_said
    assert "prod: healthy (observe mode)" in attached.comparison and " 1 head" in attached.comparison
    assert attached.client.get_cluster()["installs_left_to_ray"] == {}
    with attached.client.worker_group(1, {"CPU": 1, "plain": 1}) as group:
        (machine,) = cluster.ec2.machines("worker")
        assert group.info["workers"][0]["node_id"] == cluster.workers()[machine].node_id
        files = {path.name for path in cluster.ec2.hosts[machine].home.iterdir()}
    assert "nodekeeper-ca.crt" in files and "nodekeeper.token" not in files


@pytest.mark.parametrize("scenario", ON_PLAIN_RAY, ids=lambda scenario: scenario.__name__)
def test_attached_does_no_worse_than_plain_ray(control, cluster, attached, scenario):
    plain, installs = control[scenario], len(list(attached.client.list_operations(kind="install", state="succeeded")))
    assert {key: plain[key] for key in ON_PLAIN_RAY[scenario]} == ON_PLAIN_RAY[scenario]
    assert scenario(cluster, attached) == {key: BETTER.get(key, value) for key, value in plain.items()}
    if scenario is not scenarios.head_at_a_new_address:
        # Parity must not come from our having left everything to Ray.
        assert len(list(attached.client.list_operations(kind="install", state="succeeded"))) > installs


def test_a_refused_launch_has_the_clouds_words_and_becomes_a_problem(cluster, attached):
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


def test_a_launch_that_is_filled_in_part_and_a_machine_that_vanishes_lower_the_score(cluster, attached):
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
        soon(lambda: availability(attached, "scarce")["counts"]["successes"])
        cluster.ec2.kill(machine)
        soon(lambda: availability(attached, "scarce")["counts"]["preemptions"] == 1)
    soon(lambda: not cluster.constraint() and client.get_cluster()["live_instances"] == 1)
    client.reset_node_type("scarce")


def test_the_manual_takes_it_down_with_no_alarm_left(cluster, attached):
    attached.take_down()
    assert cluster.ec2.machines() == []
    attached.wait_for(lambda summary: (summary["problems"], summary["live_instances"]) == ({}, 0))
