import pytest

from tests.rigs.updates import (
    allocated,
    installing,
    joined,
    launched,
    node_id,
    requested,
    running,
    stop_requested,
    update,
)
from tests.rigs.waiting import eventually

_REPORT = {
    "node_types": {
        "gpu": {"resources": {"GPU": 1}, "idle_timeout_seconds": 600},
        "base": {"resources": {"CPU": 4}, "min_workers": 1},
    }
}


def problems(service):
    return [
        (item["kind"], item["instance_id"])
        for item in service.client.list_problems()
        if item["kind"] != "autoscaler_silent"
    ]


def test_a_machine_that_came_up_after_its_timeout_is_listed_with_its_age_and_cost(serve):
    service = serve({"node_types": {"gpu": {"hourly_cost": 4}}}, workers=False)
    service.send(requested("late"), allocated("late"), [update("late", "ALLOCATION_TIMEOUT")], launched("fine"))
    assert problems(service) == []
    service.advance(3 * 3600)
    (leak,) = [item for item in service.client.list_problems() if item["kind"] == "suspected_leak"]
    assert (leak["cloud_instance_id"], leak["severity"]) == ("vm-late", "critical")
    assert (leak["age_seconds"], leak["cost"]) == pytest.approx((3 * 3600, 12), rel=0.01)
    assert list(service.client.list_operations()) == []
    assert service.client.get_cluster()["hourly_cost"] == 8


def test_an_idle_ray_node_is_a_leak_if_it_has_no_live_record_or_nothing_keeps_it(serve, gcs):
    for name in ("ended", "forgotten", "protected"):
        gcs.add_node(node_id(name), f"vm-{name}", idle_seconds=7200)
    service = serve({"gcs_address": gcs.address})
    service.send(allocated("ended"), [update("ended", "TERMINATED")], running("forgotten"), running("protected"))
    service.client.protect_instance("protected")
    service.client.put_resource_request("fits-none-of-them", [{"GPU": 1}])
    assert sorted(eventually(lambda: problems(service))) == [
        ("suspected_leak", "ended"),
        ("suspected_leak", "forgotten"),
    ]


def test_instances_are_stuck_only_past_rays_timeouts_and_every_one_is_counted(service):
    service.send(*(requested(f"r{number}") for number in range(3)), installing("slow"))
    service.advance(601)
    assert problems(service) == [("stuck_instance", f"r{number}") for number in range(3)]
    service.advance(1200)
    page = service.http.get("/problems?limit=1").json()
    assert (len(page["items"]), page["counts"]) == (1, {"stuck_instance": 4, "autoscaler_silent": 1})
    assert service.client.get_cluster()["problems"] == page["counts"]


def test_an_autoscaler_is_silent_when_its_heartbeats_stop_and_a_steady_cluster_is_not(service):
    service.send(running("a"))
    service.advance(86_400)
    assert service.client.get_cluster()["problems"] == {}
    service.client.report_autoscaler({})
    service.advance(121)
    assert service.client.get_cluster()["problems"] == {"autoscaler_silent": 1}


def test_one_get_says_what_holds_each_node_since_when_and_until_when(serve, gcs):
    gcs.add_node(node_id("busy"), busy=True)
    gcs.add_node(node_id("reserved"), resources={"GPU": 1}, idle_seconds=900)
    gcs.add_node(node_id("resting"), resources={"GPU": 0.5}, idle_seconds=100)
    service = serve({"gcs_address": gcs.address})
    client = service.client
    service.send(running("busy", "base"), running("reserved"), running("resting"))
    client.report_autoscaler(_REPORT)
    request = client.put_resource_request("notebook", [{"GPU": 1}], ttl_seconds=3600)
    protected = client.protect_instance("reserved")
    eventually(lambda: client.get_resources()["total"])

    holds = {
        name: {hold["kind"]: hold for hold in client.get_holds(name)["items"]}
        for name in ("busy", "reserved", "resting")
    }
    assert {name: set(found) for name, found in holds.items()} == {
        "busy": {"running_work", "min_workers"},
        "reserved": {"resource_request", "protection"},
        "resting": {"idle_timeout"},
    }
    asked = holds["reserved"]["resource_request"]
    assert (asked["subject"], asked["since"], asked["until"]) == (
        "notebook",
        request["created_at"],
        request["expires_at"],
    )
    assert holds["reserved"]["protection"]["until"] == protected["protected_until"]
    assert "CPU: 4" in holds["busy"]["running_work"]["detail"]
    gcs.stop()
    eventually(lambda: "last seen" in client.get_holds("busy")["summary"])


def test_a_cluster_that_no_worker_polls_says_so(serve, gcs):
    watcher = serve({"gcs_address": gcs.address})
    eventually(lambda: watcher.client.get_cluster()["gcs"])
    watcher.stop()
    service = serve({"gcs_address": gcs.address}, workers=False)
    service.advance(61)
    assert problems(service) == [("workers_silent", None)]


def test_a_drain_that_was_refused_for_a_protection_is_no_hold_once_that_has_ended(serve):
    service = serve({"gcs_address": "127.0.0.1:1"})
    service.send(running("a"))
    service.client.protect_instance("a")
    service.reaches(*service.send(stop_requested("a")), "failed")
    service.send(joined("a"))

    def kinds():
        return {hold["kind"] for hold in service.client.get_holds("a")["items"]}

    assert {"protection", "refused_drain"} <= kinds()
    service.client.unprotect_instance("a")
    assert not {"protection", "refused_drain"} & kinds()
