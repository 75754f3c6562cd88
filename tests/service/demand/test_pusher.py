"""Nobody's demand is lost or left behind."""

from dataclasses import replace

import pytest

from schemas.fields import format_time
from tests.rigs.timers import QUICK
from tests.rigs.updates import node_id
from tests.rigs.waiting import eventually

CPU, GPU = {"CPU": 1}, {"GPU": 1}


def owners(service):
    return {item["execution_id"]: item["requested"] for item in service.client.list_resource_requests()}


def becomes(gcs, *bundles):
    eventually(lambda: gcs.bundles() == list(bundles))


@pytest.fixture
def service(serve, gcs):
    gcs.session_name = "first"
    return serve({"gcs_address": gcs.address})


@pytest.mark.both_modes
def test_a_jobs_own_request_adds_to_the_others_until_the_job_changes_it(service, gcs):
    gcs.job_requests((CPU, 7))
    eventually(lambda: owners(service) == {"ray-request-resources": {"CPU": 7}})
    assert gcs.pushes == 0
    with service.client.reserve([GPU]):
        becomes(gcs, (CPU, 7), (GPU, 1))
        gcs.job_requests((CPU, 3))
        becomes(gcs, (CPU, 3), (GPU, 1))
    becomes(gcs, (CPU, 3))
    service.stop()
    service.advance(40 * 86_400)
    service.start()
    far_off = format_time(service.now() + 86_400)
    eventually(lambda: service.client.get_resource_request("ray-request-resources")["expires_at"] > far_off)
    assert gcs.bundles() == [(CPU, 3)]
    gcs.job_requests()
    eventually(lambda: owners(service) == {})
    assert list(service.client.list_problems()) == []


@pytest.mark.both_modes
def test_a_job_that_asks_for_exactly_what_we_had_written_is_still_heard(service, gcs):
    with service.client.reserve([CPU] * 4):
        becomes(gcs, (CPU, 4))
        reads = gcs.reads
        eventually(lambda: gcs.reads > reads + 1)
        gcs.job_requests((CPU, 4))
        becomes(gcs, (CPU, 8))
    becomes(gcs, (CPU, 4))


@pytest.mark.both_modes
def test_a_restarted_head_gets_the_reservations_back_and_is_not_taken_for_a_job(service, gcs):
    gcs.job_requests((CPU, 7))
    service.client.put_resource_request("standing", [GPU])
    becomes(gcs, (CPU, 7), (GPU, 1))
    gcs.restart("second")
    becomes(gcs, (GPU, 1))
    assert (list(owners(service)), list(service.client.list_problems())) == (["standing"], [])


def test_a_jobs_request_is_not_held_to_our_own_limit_on_bundles(service, gcs):
    gcs.job_requests((CPU, 30_000))
    service.client.put_resource_request("standing", [GPU])
    becomes(gcs, (CPU, 30_000), (GPU, 1))


@pytest.mark.both_modes
def test_going_back_to_observe_mode_leaves_only_what_the_job_asked_for(service, gcs):
    gcs.job_requests((CPU, 7))
    service.client.put_resource_request("standing", [GPU], ttl_seconds=600)
    becomes(gcs, (CPU, 7), (GPU, 1))
    for mode, expected in (("observe", [(CPU, 7)]), ("active", [(CPU, 7), (GPU, 1)])):
        service.stop()
        service.write_config({"clusters": {"prod": {"gcs_address": gcs.address, "mode": mode}}})
        service.start()
        becomes(gcs, *expected)


@pytest.mark.parametrize("outage", ["restart", "freeze"])
@pytest.mark.both_modes
def test_after_an_outage_an_owner_has_time_to_renew_before_its_demand_shrinks(serve, gcs, outage):
    service = serve({"gcs_address": gcs.address}, timers=replace(QUICK, outage_gap=1.5))
    for name, bundle in (("alive", GPU), ("gone", CPU)):
        service.client.put_resource_request(name, [bundle], ttl_seconds=30)
    becomes(gcs, (CPU, 1), (GPU, 1))
    pushes = gcs.pushes
    if outage == "restart":
        service.stop()
        service.advance(600)
        service.start()
    else:
        service.freeze(1.6, as_if=600)
    reads = gcs.reads
    eventually(lambda: gcs.reads > reads + 2)
    assert (gcs.pushes, sorted(owners(service))) == (pushes, ["alive", "gone"])
    service.advance(20)
    service.client.put_resource_request("alive", [GPU], ttl_seconds=30)
    service.advance(11)
    becomes(gcs, (GPU, 1))


@pytest.mark.both_modes
def test_each_withheld_request_is_named_and_a_successor_under_its_own_name(serve, gcs):
    service = serve({"gcs_address": gcs.address, "node_types": {"cpu": {"resources": {"CPU": 8}}}})

    def named():
        return sorted(problem["execution_id"] for problem in service.client.list_problems())

    for name in ("first", "second"):
        service.client.put_resource_request(name, [{"TPU": 1}])
    eventually(lambda: named() == ["first", "second"])
    service.client.put_resource_request("third", [{"TPU": 1}])
    service.client.delete_resource_request("first")
    eventually(lambda: named() == ["second", "third"])
    assert all(problem["execution_id"] in problem["detail"] for problem in service.client.list_problems())


def test_only_placement_groups_are_left_out_of_the_totals(service, gcs):
    group = "0123456789abcdef" * 2 + "0100"
    resources = {"CPU": 2, "node_group_a": 1, f"CPU_group_{group}": 1, f"bundle_group_0_{group}": 1000}
    gcs.add_node(node_id("a"), resources=resources)
    assert eventually(lambda: service.client.get_resources()["total"]) == {"CPU": 2, "node_group_a": 1}


def test_padding_grows_a_cluster_again_only_once_its_last_machines_are_at_work(service, gcs):
    def has(cpus):
        eventually(lambda: service.client.get_resources()["total"] == {"CPU": cpus})
        return service.client.get_demand()["padding_cpus"] + 90

    gcs.add_node(node_id("first"), resources={"CPU": 100}, busy=True)
    service.client.put_resource_request("standing", [CPU] * 90)
    assert has(100) == 120
    gcs.add_node(node_id("padding"), resources={"CPU": 20})
    assert has(120) == 120
    gcs.add_node(node_id("padding"), resources={"CPU": 20}, busy=True)
    becomes(gcs, (CPU, 144))
