"""Claims and their fencing, with the test as the worker."""

import pytest

from nodekeeper.base.timing import Timers
from nodekeeper.protocol.claims import AttemptReport, Done
from service.dispatch.claims import claim_due
from service.operations import progress
from tests.rigs.updates import installing, joined, running, stop_requested, update


@pytest.mark.parametrize(
    ("status", "sent", "install", "asked", "noticed"),
    [
        ("RAY_RUNNING", False, "cancelled", "cancelled", "running"),
        ("RAY_STOPPING", False, "cancelled", "running", "running"),
        ("RAY_STOPPED", False, "cancelled", "cancelled", "cancelled"),
        ("RAY_STOPPED", True, "cancelled", "succeeded", "succeeded"),
        ("TERMINATED", True, "cancelled", "succeeded", "succeeded"),
        ("TERMINATING", False, "cancelled", "cancelled", "cancelled"),
    ],
)
def test_what_a_new_status_does_to_live_operations(service, status, sent, install, asked, noticed):
    service.send(running("b"), stop_requested("b"))
    service.client.send_interruption({"cloud_instance_id": "vm-b", "kind": "preemption"})
    for claim in service.write(claim_due):
        service.write(lambda change, claim=claim: progress.begin(change, claim.ticket, calling_ray=sent))
    service.send(installing("a"))
    service.client.send_snapshot([update(name, status) for name in "ab"])
    assert [item["state"] for item in service.client.list_operations()] == [asked, noticed, install]


def test_the_result_of_a_worker_whose_lease_was_taken_over_is_refused(service):
    (operation,) = service.send(installing("a"))
    (stale,) = service.write(claim_due)
    service.write(lambda change: progress.begin(change, stale.ticket, False))
    assert service.write(claim_due) == []
    service.advance(Timers.operation_lease + 1)
    (fresh,) = service.write(claim_due)
    assert not service.write(lambda change: progress.finish(change, stale.ticket, AttemptReport(Done())))
    assert service.write(lambda change: progress.renew(change, [stale.ticket], {}, 10)) == []
    assert service.write(lambda change: progress.finish(change, fresh.ticket, AttemptReport(Done())))
    assert [attempt["error"] is None for attempt in service.client.get_operation(operation)["attempts"]] == [
        False,
        True,
    ]


def test_expired_leases_are_claimed_first_and_then_the_earliest_deadline(serve):
    service = serve({"install": {"max_concurrent": 1}}, workers=False)
    service.send(installing("leased"))
    service.write(claim_due)
    for name, age in (("young", 10), ("old", 500)):
        service.send(installing(name)[:1], [update(name, "RAY_INSTALLING", occurred_at=service.now() - age)])
    service.advance(Timers.operation_lease + 1)
    order = []
    while claims := service.write(claim_due):
        order += [claim.instance_id for claim in claims]
        service.send(joined(order[-1]))
    assert order == ["leased", "old", "young"]
