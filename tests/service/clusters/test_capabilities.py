"""An install gives the node that Ray's own would, on this head. Where it cannot, Ray is left to do it."""

import secrets
import shutil

import psutil
import pytest

from tests.rigs.updates import installing, joined, node_id
from tests.rigs.waiting import eventually

REPORT = {"session_name": "second", "head_address": "10.0.0.9:6379"}


def local(*commands, **settings):
    return {"runner": "local", "install": {"commands": list(commands), "max_attempts": 1, **settings}}


def problems(service):
    return {problem["kind"]: problem for problem in service.client.list_problems()}


@pytest.mark.parametrize(("session", "output"), [("first", "installed"), ("second", "already running")])
def test_a_raylet_counts_only_if_it_belongs_to_this_life_of_the_head(serve, gcs, tmp_path, request, session, output):
    shutil.copy(shutil.which("bash"), tmp_path / "raylet")
    command = [tmp_path / "raylet", "-c", "read -t 60", f"--session-name={session}"]
    # Tests that run beside this one see the process too.
    name = secrets.token_hex(8)
    raylet = psutil.Popen(command, env={"RAY_CLOUD_INSTANCE_ID": f"vm-{name}"}, stdin=-1)
    request.addfinalizer(raylet.kill)
    gcs.session_name = "second"
    gcs.add_node(node_id(name), f"vm-{name}")
    service = serve({**local("echo installed"), "gcs_address": gcs.address})
    assert output in service.reaches(*service.send(installing(name)), "succeeded")["attempts"][0]["output"]


def test_an_install_succeeds_only_once_the_node_has_joined(serve, gcs):
    gcs.session_name = "first"
    service = serve({**local("true", join_timeout_seconds=4), "gcs_address": gcs.address})
    seen, told, lost = service.send(installing("seen"), installing("told"), installing("lost"))
    eventually(lambda: service.client.get_operation(told)["attempts"])
    gcs.add_node(node_id("seen"), "vm-seen")
    service.send(joined("told"))
    for operation in (seen, told):
        service.reaches(operation, "succeeded")
    assert service.reaches(lost, "failed")["error"]["code"] == "never_joined"


def test_own_commands_are_given_the_resources_and_labels_that_the_adapter_reports(serve):
    service = serve(local('echo "$RAY_OVERRIDE_RESOURCES $RAY_OVERRIDE_LABELS"; false'))
    node_type = {"resources": {"GPU": 1, "$(id)": 0.5}, "labels": {"rack": "7"}}
    service.client.report_autoscaler({"session_name": "first", "node_types": {"gpu": node_type}})
    output = service.reaches(*service.send(installing("a")), "failed")["attempts"][0]["output"]
    assert output == '{"GPU": 1, "$(id)": 0.5} {"rack": "7"}\n'


@pytest.mark.parametrize("old_address", ["is dead", "has another cluster"])
def test_a_head_that_has_moved_is_named_and_its_work_left_to_ray(serve, gcs, old_address):
    gcs.session_name = "other"
    if old_address == "is dead":
        gcs.stop()
    service = serve({**local("true"), "gcs_address": gcs.address})
    eventually(lambda: service.client.get_cluster()["gcs"])
    service.client.report_autoscaler(REPORT)
    moved = problems(service)["head_moved"]
    assert f"clusters.prod.gcs_address is {gcs.address}" in moved["detail"] and "10.0.0.9:6379" in moved["remedy"]
    assert not any(service.client.get_cluster()["capabilities"].values())
    assert service.reaches(*service.send(installing("a")), "failed")["error"]["code"] == "head_moved"


def test_a_second_address_of_the_same_head_is_fine_and_an_earlier_heads_is_not(serve, gcs):
    gcs.session_name = "second"
    service = serve({**local("true"), "gcs_address": gcs.address, "head_ip": "10.0.0.5"})
    eventually(lambda: service.client.get_cluster()["gcs"])
    service.client.report_autoscaler(REPORT)
    assert problems(service) == {}
    for address in ("10.0.0.5:6379", "10.0.0.9:6379"):
        service.client.report_autoscaler({**REPORT, "head_address": address})
    assert "head_ip: 10.0.0.9 " in problems(service)["head_moved"]["remedy"]
    assert service.client.get_cluster()["capabilities"] == {"install": False, "stop": True, "push_demand": True}


def test_a_gcs_that_stays_out_of_our_reach_leaves_the_work_to_ray(serve, gcs):
    gcs.token = "unknown to us"
    service = serve({**local("true"), "gcs_address": gcs.address})
    eventually(lambda: service.client.get_cluster()["gcs"])
    service.client.report_autoscaler({**REPORT, "head_address": gcs.address})
    assert all(service.client.get_cluster()["capabilities"].values())
    service.advance(31)
    assert not any(service.client.get_cluster()["capabilities"].values())


def test_heartbeats_from_an_autoscaler_whose_loop_is_stuck_do_not_hide_that(service):
    service.send(installing("a"))
    service.advance(200)
    for age, expected in ((50, []), (150, ["autoscaler_silent"])):
        service.client.report_autoscaler({"loop_age_seconds": age})
        assert list(problems(service)) == expected
