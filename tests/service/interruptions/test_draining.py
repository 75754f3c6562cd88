"""Ray cannot undo a drain, whatever becomes of the operation that began it."""

import pytest

from service.clusters.tables import ray_nodes
from tests.rigs.updates import launched, node_id, running, update
from tests.rigs.waiting import eventually


@pytest.fixture
def polled(serve, gcs):
    service = serve({"gcs_address": gcs.address})
    for name in "ab":
        gcs.add_node(node_id(name), busy=True)
    service.send(launched("a"), launched("b"))
    eventually(lambda: all(holds(service, name) for name in "ab"))
    return service


def holds(service, name):
    return [hold["kind"] for hold in service.client.get_holds(name)["items"]]


def drain_and_cancel(service, name):
    drain = service.client.drain_instance(name)["id"]
    eventually(lambda: service.client.get_operation(drain)["waiting"])
    service.client.cancel_operation(drain)


@pytest.mark.both_modes
def test_a_node_whose_drain_was_cancelled_is_still_draining_and_cannot_be_protected(polled, gcs):
    drain_and_cancel(polled, "a")
    assert {item["instance_id"]: item["draining"] for item in polled.client.list_instances()} == {
        "a": True,
        "b": False,
    }
    assert holds(polled, "a") == ["running_work", "draining"]
    assert polled.client.get_holds("a")["summary"].startswith("Ray is draining it")
    reply = polled.client.protect_instance("a")
    assert (reply["draining"], reply["protected_until"]) == (True, None)
    assert polled.events("instance.protected") == []
    gcs.kill(node_id("a"))
    eventually(lambda: not polled.client.get_instance("a")["draining"])


def test_rays_answer_counts_before_the_node_table_shows_it(polled, gcs):
    drain_and_cancel(polled, "a")
    gcs.stop()
    eventually(lambda: "last seen" in polled.client.get_holds("a")["summary"])
    polled.write(lambda change: change.db.execute(ray_nodes.update().values(status="RUNNING")))
    assert polled.client.get_instance("a")["draining"]


@pytest.mark.both_modes
def test_a_drain_from_elsewhere_overtakes_a_protection_which_then_refuses_no_deadline(polled, gcs):
    polled.client.protect_instance("a", reason="debugging")
    gcs.nodes[node_id("a")].status = "DRAINING"
    eventually(lambda: polled.client.get_instance("a")["draining"])
    for shown in (polled.client.get_instance("a"), next(polled.client.list_instances())):
        assert (shown["protected_until"], shown["protection_reason"]) == (None, None)
    assert holds(polled, "a") == ["running_work", "draining"]
    polled.reaches(polled.client.drain_instance("a", deadline_seconds=0)["id"], "succeeded")


def test_a_drain_that_was_cancelled_before_it_reached_ray_leaves_no_mark(service):
    service.send(running("a"))
    drain = service.client.drain_instance("a")
    assert service.client.get_holds("a")["summary"].startswith("Held by: a drain to come.")
    service.client.cancel_operation(drain["id"])
    protected = service.client.protect_instance("a")
    assert protected["protected_until"] and not protected["draining"]


def test_the_autoscalers_word_is_enough(service):
    service.send(running("a"), [update("a", "RAY_STOPPING")])
    assert service.client.get_instance("a")["draining"]
    service.send([update("a", "RAY_STOPPED")])
    assert not service.client.get_instance("a")["draining"]
