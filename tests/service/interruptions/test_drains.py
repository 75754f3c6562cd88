import base64
import json
from datetime import datetime
from email.utils import formatdate

import pytest

from schemas.fields import format_time
from service.interruptions.notices import Irrelevant, Notice, Withdrawal, read_notices
from tests.rigs.updates import allocated, installing, joined, launched, node_id, running, stop_requested, update
from tests.rigs.waiting import eventually

NOON = datetime.fromisoformat("2026-03-02T12:00:00Z").timestamp()
HTTP_DATE = formatdate(NOON + 900, usegmt=True)


def aws(kind, at=NOON, **detail):
    return {
        "version": "0",
        "id": "1",
        "detail-type": kind,
        "source": "aws.ec2",
        "time": format_time(at),
        "detail": detail,
    }


def spot_warning(machine, at):
    return aws("EC2 Spot Instance Interruption Warning", at, **{"instance-id": machine})


def health(**detail):
    usual = {"service": "EC2", "eventTypeCategory": "scheduledChange", "startTime": HTTP_DATE}
    return aws("AWS Health Event", **{**usual, "affectedEntities": [{"entityValue": "i-1"}], **detail})


def azure(kind, not_before=HTTP_DATE):
    return {
        "DocumentIncarnation": 2,
        "Events": [{"EventId": "e", "EventType": kind, "Resources": ["vm"], "NotBefore": not_before}],
    }


GCP = {
    "protoPayload": {"methodName": "compute.instances.preempted", "resourceName": "projects/p/zones/z/instances/vm"},
    "timestamp": "2026-03-02T12:00:00.000000123Z",
    "insertId": "x",
}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (spot_warning("i-1", NOON), Notice("i-1", "preemption", "aws", NOON, NOON + 120)),
        (
            aws("EC2 Instance Rebalance Recommendation", **{"instance-id": "i-1"}),
            Notice("i-1", "rebalance", "aws", NOON, None),
        ),
        (health(), Notice("i-1", "maintenance", "aws", NOON, NOON + 900)),
        (
            aws("EC2 Spot Instance Interruption Warning", **{"instance-id": "i-1", "instance-action": "hibernate"}),
            Notice("i-1", "preemption", "aws", NOON, NOON),
        ),
        (
            health(affectedEntities=[{"entityValue": "arn:aws:ec2:r:1:instance/i-0", "status": "RESOLVED"}]),
            Withdrawal("i-0", "maintenance", "aws", NOON),
        ),
        (health(service="RDS"), None),
        (health(eventTypeCategory="issue"), None),
        (aws("EC2 Instance State-change Notification", **{"instance-id": "i-1"}), None),
        (azure("Preempt"), Notice("vm", "preemption", "azure", NOON + 20, NOON + 900)),
        (azure("Reboot", ""), Notice("vm", "maintenance", "azure", NOON + 20, NOON + 20)),
        (azure("Freeze"), None),
        (GCP, Notice("vm", "preemption", "gcp", NOON, NOON + 30)),
        (
            {"message": {"data": base64.b64encode(json.dumps(GCP).encode()).decode()}},
            Notice("vm", "preemption", "gcp", NOON, NOON + 30),
        ),
        ({"protoPayload": {"methodName": "v1.compute.instances.insert"}}, None),
    ],
)
def test_each_clouds_notice_is_read_as_it_is_sent(body, expected):
    (notice,) = read_notices(body, NOON + 20)
    assert notice == expected if expected else isinstance(notice, Irrelevant)


def notify(service, name, kind="preemption", within=None):
    deadline = {} if within is None else {"deadline": format_time(round(service.now()) + within)}
    (item,) = service.client.send_interruption({"cloud_instance_id": f"vm-{name}", "kind": kind, **deadline})["items"]
    return item


@pytest.fixture
def busy(serve, gcs):
    def start(*names, **settings):
        service = serve({"gcs_address": gcs.address, **settings})
        for name in names:
            gcs.add_node(node_id(name), busy=True)
        service.send(*(launched(name) for name in names))
        return service

    return start


@pytest.mark.both_modes
def test_a_spot_warning_is_one_drain_and_our_stop_is_a_late_backstop(busy, gcs):
    service = busy("a")
    sent_at = round(service.now()) - 20
    reply = service.http.post("/interruptions", json=spot_warning("vm-a", sent_at))
    (first,), (again,) = reply.json()["items"], service.client.send_interruption(spot_warning("vm-a", sent_at))["items"]
    assert (reply.status_code, first["outcome"], first["deadline"]) == (202, "accepted", format_time(sent_at + 120))
    assert (again["outcome"], again["operation_id"]) == ("duplicate", first["operation_id"])
    eventually(lambda: service.client.get_operation(first["operation_id"])["waiting"])
    assert [call[:3] for call in gcs.calls] == [("preemption", node_id("a"), sent_at + 120)]
    assert service.client.get_availability()["items"][0]["counts"]["preemptions"] == 1
    service.advance(101)
    looked_again = format_time(service.now())
    eventually(lambda: (service.client.get_operation(first["operation_id"])["next_attempt_at"] or "") > looked_again)
    assert len(gcs.calls) == 1
    service.advance(120)
    service.reaches(first["operation_id"], "succeeded")
    assert [call[0] for call in gcs.calls] == ["preemption", "stop as preempted"]


@pytest.mark.both_modes
def test_a_deadline_moves_up_and_never_back(busy, gcs):
    service = busy("a")
    drain = service.client.drain_instance("a", deadline_seconds=600)
    eventually(lambda: gcs.status(node_id("a")) == "DRAINING")
    warned = notify(service, "a", within=120)
    assert warned["operation_id"] == drain["id"] and warned["deadline"] < drain["deadline"]
    eventually(lambda: format_time(gcs.calls[-1][2]) == warned["deadline"])
    later = [
        notify(service, "a", within=300),
        notify(service, "a", "maintenance", 400),
        service.client.drain_instance("a"),
    ]
    assert [item["deadline"] for item in later] == [warned["deadline"]] * 3
    assert len(list(service.client.list_operations())) == 1


@pytest.mark.parametrize("opted_in", [False, True])
def test_a_rebalance_lowers_the_score_and_drains_only_on_request(busy, gcs, opted_in):
    service = busy("a", drains={"on_rebalance": opted_in})
    assert (notify(service, "a", "rebalance")["operation_id"] is not None) == opted_in
    (score,) = service.client.get_availability()["items"]
    assert score["score"] < 0.9 and score["cause"] == "rebalance"
    assert len(list(service.client.list_operations())) == opted_in


@pytest.mark.both_modes
def test_maintenance_drains_ahead_of_its_start_and_not_before(busy, gcs):
    service = busy("a", "b")
    planned = notify(service, "a", "maintenance", 86_400)
    notify(service, "b")
    eventually(lambda: gcs.status(node_id("b")) == "DRAINING")
    assert gcs.status(node_id("a")) == "RUNNING"
    service.advance(86_400 - 890)
    eventually(lambda: gcs.status(node_id("a")) == "DRAINING")
    assert service.client.get_operation(planned["operation_id"])["ended_at"] is None


@pytest.mark.parametrize("budget", [2, "10%"])
@pytest.mark.both_modes
def test_voluntary_drains_wait_for_the_budget_and_say_why_while_preemptions_never_wait(busy, gcs, budget):
    service = busy(*(f"n{number}" for number in range(20)), drains={"budget": budget})
    for number in range(3):
        notify(service, f"n{number}", within=3600)
    eventually(lambda: len(gcs.calls) == 3)
    gcs.busy -= {node_id("n3"), node_id("n4")}
    (voluntary,) = service.send(stop_requested("n3"))
    assert "budget" in eventually(lambda: service.client.get_operation(voluntary)["waiting"])
    assert "budget" in [hold["kind"] for hold in service.client.get_holds("n3")["items"]]
    service.advance(281)
    assert service.reaches(voluntary, "failed")["error"]["code"] == "budget_exhausted"
    assert len(gcs.calls) == 3

    (voluntary,) = service.send(stop_requested("n4"))
    for number in range(2):
        gcs.kill(node_id(f"n{number}"))
    service.reaches(voluntary, "succeeded")


@pytest.mark.both_modes
def test_protection_refuses_voluntary_drains_until_it_expires_but_not_a_preemption(busy, gcs):
    service = busy("a", "b")
    for name in "ab":
        service.client.protect_instance(name, ttl_seconds=600, reason="debugging")
    (stop,) = service.send(stop_requested("a", "OUTDATED"))
    error = service.reaches(stop, "failed")["error"]
    assert error["code"] == "protected" and "debugging" in error["message"]
    (repeat,) = service.send(joined("a"), stop_requested("a"))
    assert "protected" in eventually(lambda: service.client.get_operation(repeat)["waiting"])
    service.advance(241)
    assert service.reaches(repeat, "failed")["error"]["code"] == "protected"
    assert service.http.post("/instances/a/drain").json()["code"] == "protected"
    notify(service, "b")
    eventually(lambda: gcs.status(node_id("b")) == "DRAINING")
    service.advance(601)
    service.reaches(service.send(joined("a"), stop_requested("a", "OUTDATED"))[0], "succeeded")


def test_a_notice_cancels_an_install_and_drains_the_node_if_it_joins_anyway(service):
    (install,) = service.send(installing("a"))
    assert notify(service, "a", within=100)["outcome"] == "accepted"
    assert service.client.get_operation(install)["state"] == "cancelled"
    (drain,) = service.send(joined("a"))
    assert service.client.get_operation(drain)["deadline"] == service.client.get_instance("a")["interruption_deadline"]


def test_the_head_is_reported_and_strangers_and_the_departed_are_ignored(service):
    service.send(running("head", "head", node_kind="HEAD"), launched("gone"), [update("gone", "TERMINATED")])
    assert [notify(service, name)["outcome"] for name in ("head", "stranger", "gone", "gone")] == ["ignored"] * 3 + [
        "duplicate"
    ]
    assert list(service.client.list_operations()) == []
    assert [problem["kind"] for problem in service.client.list_problems()] == ["head_interrupted"]
    assert [item["instance_id"] for item in service.client.list_interruptions()] == ["head", "gone"]
    assert {item["node_type"]: item["counts"]["preemptions"] for item in service.client.get_availability()["items"]}[
        "gpu"
    ] == 1


def test_a_late_notice_does_not_stop_the_next_machine_of_that_name(service):
    sent_at = round(service.now()) - 60
    service.send(
        running("old", cloud_instance_id="vm"), [update("old", "TERMINATED")], running("new", cloud_instance_id="vm")
    )
    (late,) = service.client.send_interruption(spot_warning("vm", sent_at))["items"]
    assert (late["instance_id"], late["outcome"]) == ("old", "ignored")
    service.advance(5)
    (fresh,) = service.client.send_interruption(spot_warning("vm", service.now()))["items"]
    assert (fresh["instance_id"], fresh["outcome"]) == ("new", "accepted")


def test_a_notice_for_a_host_drains_each_of_its_pods_and_follows_a_superseded_record(service):
    service.send(running("a", host_id="i-1"), running("b", host_id="i-1"), running("c", host_id="i-2"))
    warning = spot_warning("i-1", service.now())
    items = service.client.send_interruption(warning)["items"]
    assert [item["cloud_instance_id"] for item in items] == ["vm-a", "vm-b"]
    assert service.send(allocated("a2", cloud_instance_id="vm-a"), joined("a2", ray_node_id=node_id("a"))) == []
    assert service.client.get_operation(items[0]["operation_id"])["instance_id"] == "a2"
    assert {item["outcome"] for item in service.client.send_interruption(warning)["items"]} == {"duplicate"}


def test_a_notice_from_long_before_the_instance_existed_stops_nothing(service):
    service.send(running("a"))
    (item,) = service.client.send_interruption(spot_warning("vm-a", service.now() - 86_400))["items"]
    assert (item["outcome"], list(service.client.list_operations())) == ("ignored", [])


@pytest.mark.both_modes
def test_the_deadline_is_enforced_after_an_outage_and_on_the_raylet_that_the_machine_has_now(serve, gcs):
    door = serve({"gcs_address": gcs.address}, workers=False)
    for name in ("a", "b", "b2"):
        gcs.add_node(node_id(name), busy=True)
    gcs.kill(node_id("b"))
    door.send(running("a"), running("b"))
    drains = [door.client.drain_instance("a", deadline_seconds=0)["id"], notify(door, "b")["operation_id"]]
    door.send(running("b2", cloud_instance_id="vm-b"))
    worker = serve({"gcs_address": gcs.address})
    worker.advance(3_000)
    for drain in drains:
        worker.reaches(drain, "succeeded")
    assert gcs.status(node_id("a")) == gcs.status(node_id("b2")) == "DEAD"


def test_a_retried_maintenance_drain_still_waits_for_its_time(service):
    service.send(running("a"))
    planned = service.client.get_operation(notify(service, "a", "maintenance", 864_000)["operation_id"])
    service.client.cancel_operation(planned["id"])
    assert service.client.retry_operation(planned["id"])["next_attempt_at"] == planned["next_attempt_at"]


def test_a_node_that_is_already_draining_cannot_be_protected(busy, gcs):
    service = busy("a")
    drain = service.client.drain_instance("a")
    eventually(lambda: gcs.status(node_id("a")) == "DRAINING")
    assert drain["id"] in service.http.put("/instances/a/protection").json()["detail"]
