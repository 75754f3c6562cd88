"""An idle GCS poller here rests for an hour, so whatever happens sooner was woken."""

import time
from dataclasses import replace

import pytest

from service.clusters.nodes import idle_nodes
from service.dispatch.work_api import ServiceWorkApi
from tests.rigs.timers import QUICK
from tests.rigs.updates import allocated, node_id, running, stop_requested
from tests.rigs.waiting import eventually

SLEEPY = replace(QUICK, idle_gcs_poll=3_600, sweep=3_600, idle_exchange=3_600)


def falls_still(count):
    def unchanged():
        before = count()
        time.sleep(5 * QUICK.gcs_poll)
        return count() == before > 0

    eventually(unchanged)


@pytest.fixture
def idle(serve, gcs):
    gcs.add_node(node_id("a"))
    service = serve({"gcs_address": gcs.address}, timers=SLEEPY)
    falls_still(lambda: gcs.reads)
    return service


def test_a_request_and_a_drain_do_not_wait_for_an_idle_poller(idle, gcs):
    idle.client.put_resource_request("job", [{"GPU": 1}])
    eventually(lambda: gcs.bundles() == [({"GPU": 1}, 1)])
    idle.client.delete_resource_request("job")
    eventually(lambda: gcs.bundles() == [])
    falls_still(lambda: gcs.reads)
    idle.reaches(*idle.send(running("a"), stop_requested("a")), "succeeded")


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_news_from_another_process_wakes_it_where_there_are_no_notifications(idle, serve, gcs):
    door = serve({"gcs_address": gcs.address}, workers=False)
    gcs.add_node(node_id("b"))
    door.send(allocated("b"))
    eventually(lambda: door.client.get_resources()["total"] == {"CPU": 8})
    falls_still(lambda: gcs.reads)
    door.client.put_resource_request("job", [{"GPU": 1}])
    eventually(lambda: gcs.bundles() == [({"GPU": 1}, 1)])


def test_it_never_rests_on_a_reservation_which_a_job_could_overwrite(idle, gcs):
    idle.client.put_resource_request("reserved", [{"GPU": 1}])
    eventually(gcs.bundles)
    time.sleep(4 * SLEEPY.calm_after)
    gcs.job_requests(({"TPU": 1}, 1))
    eventually(lambda: gcs.bundles() == [({"GPU": 1}, 1), ({"TPU": 1}, 1)])


def test_totals_that_a_caller_sets_are_put_right_though_no_node_has_changed(idle):
    idle.client.put_resources({"CPU": 99})
    eventually(lambda: idle.client.get_resources()["total"] == {"CPU": 4})


def test_an_idle_poller_tells_the_service_only_what_is_new(serve, gcs, monkeypatch):
    told, exchange = [], ServiceWorkApi.exchange
    monkeypatch.setattr(
        ServiceWorkApi, "exchange", lambda work_api, seen: told.append(seen) or exchange(work_api, seen)
    )
    for name in "ab":
        gcs.add_node(node_id(name))
    service = serve({"gcs_address": gcs.address}, timers=replace(SLEEPY, idle_gcs_poll=0.1))
    falls_still(lambda: len(told))
    reads, told[:] = gcs.reads, []
    eventually(lambda: gcs.reads > reads + 3)
    assert told == []
    gcs.kill(node_id("a"))
    eventually(lambda: service.client.get_resources()["total"] == {"CPU": 4})
    assert (told[0].nodes.changed, told[0].nodes.gone) == ([], [node_id("a")])


def test_a_new_poller_removes_the_nodes_that_went_while_there_was_none(idle, gcs):
    idle.stop()
    gcs.nodes.clear()
    gcs.add_node(node_id("b"))
    idle.start()
    eventually(lambda: [node.node_id for node in idle.write(lambda view: idle_nodes(view, 1e12))] == [node_id("b")])
