"""What an operation and its attempts are called, and how long an error stays."""

import pytest

from nodekeeper.protocol.claims import AttemptReport, Retry, Wait
from schemas.fields import format_time
from service.dispatch.claims import claim_due
from service.operations import progress
from tests.rigs.updates import installing, node_id, running
from tests.rigs.waiting import eventually


def standing(service, operation_id):
    operation = service.client.get_operation(operation_id)
    return operation["phase"], operation["error"] and operation["error"]["code"]


def test_an_install_is_named_for_what_it_does_and_a_new_attempt_leaves_the_error_behind(service):
    (install,) = service.send(installing("a"))
    assert standing(service, install) == ("queued", None)

    def work(outcome=None, begin=True):
        service.advance(1)
        (claim,) = service.write(claim_due)
        if begin:
            service.write(lambda change: progress.begin(change, claim.ticket, False))
        if outcome:
            service.write(lambda change: progress.finish(change, claim.ticket, AttemptReport(outcome)))
        return standing(service, install)

    assert work(Wait(0, "Waiting for SSH."), begin=False) == ("waiting", None)
    assert work(Retry(0, "command_failed", "No disk.")) == ("retrying", "command_failed")
    assert work(Wait(0, "Handed back.")) == ("waiting", None)
    assert work() == ("running", None)
    assert service.client.get_operation(install)["waiting"] is None
    service.client.cancel_operation(install)
    assert [attempt["state"] for attempt in service.client.get_operation(install)["attempts"]] == [
        "failed",
        "cancelled",
    ]


@pytest.mark.both_modes
def test_a_drain_under_way_is_draining_and_loses_its_error_when_the_gcs_is_back(serve, gcs):
    gcs.add_node(node_id("a"), busy=True)
    gcs.stop()
    service = serve({"gcs_address": gcs.address})
    service.send(running("a"))
    drain = service.http.post("/instances/a/drain", json={"deadline_seconds": 3_600}).json()["id"]
    eventually(lambda: standing(service, drain) == ("retrying", "gcs_unreachable"))
    gcs.start()
    eventually(lambda: standing(service, drain) == ("draining", None))
    gcs.stop()
    eventually(lambda: standing(service, drain) == ("draining", "gcs_unreachable"))
    gcs.start()
    eventually(lambda: standing(service, drain) == ("draining", None))
    eventually(lambda: service.client.get_operation(drain)["state"] == "pending")


def test_a_drain_for_maintenance_that_is_far_off_is_scheduled(service):
    service.send(running("a"))
    notice = {"cloud_instance_id": "vm-a", "kind": "maintenance", "deadline": format_time(service.now() + 86_400)}
    service.http.post("/interruptions", json=notice).raise_for_status()
    assert standing(service, "op-1") == ("scheduled", None)
