"""A notice is a standing fact, which the cloud can move or withdraw."""

from email.utils import formatdate

import pytest

from schemas.fields import format_time, parse_time
from service.instances.hosts import cloud_name
from tests.rigs.updates import installing, joined, launched, node_id, running
from tests.rigs.waiting import eventually

DAY = 86_400


def neutral(service, kind="maintenance", within=None, name="a", **more):
    deadline = {} if within is None else {"deadline": format_time(round(service.now()) + within)}
    notice = {"cloud_instance_id": f"vm-{name}", "kind": kind, **deadline, **more}
    return service.client.send_interruption(notice)["items"][0]


def aws_health(at, start, event="arn:one", status="upcoming", entity="PENDING"):
    detail = {
        "eventArn": event,
        "service": "EC2",
        "eventTypeCategory": "scheduledChange",
        "statusCode": status,
        "startTime": formatdate(start, usegmt=True),
        "affectedEntities": [{"entityValue": "vm-a", "status": entity}] if entity else [],
    }
    return {"detail-type": "AWS Health Event", "time": format_time(at), "detail": detail}


def gcp(at, start, message="Maintenance is scheduled for this instance."):
    payload = {
        "methodName": "compute.instances.upcomingMaintenance",
        "resourceName": "projects/p/zones/z/instances/vm-a",
        "status": {"message": message},
        "metadata": {"windowStartTime": format_time(start), "maintenanceStatus": "PENDING"},
    }
    return {"protoPayload": payload, "timestamp": format_time(at)}


def azure(_at, start):
    event = {
        "EventId": "one",
        "EventType": "Redeploy",
        "Resources": ["vm-a"],
        "NotBefore": formatdate(start, usegmt=True),
    }
    return {"Events": [event]}


def plain(at, start, **more):
    return {"cloud_instance_id": "vm-a", "kind": "maintenance", "deadline": start, "occurred_at": at, **more}


ANNOUNCE = {"aws": aws_health, "gcp": gcp, "azure": azure, "neutral": plain}
WITHDRAW = [
    ("aws", lambda at, start: aws_health(at, start, status="closed")),
    ("aws", lambda at, start: aws_health(at, start, status="closed", entity=None)),
    ("aws", lambda at, start: aws_health(at, start, entity="RESOLVED")),
    ("gcp", lambda at, start: gcp(at, start, "Maintenance window has completed for this instance.")),
    ("azure", lambda at, start: {"Events": []}),
    ("neutral", lambda at, start: plain(at, start, withdrawn=True)),
]


def send(service, notice):
    return service.client.send_interruption(notice, machine="vm-a")["items"][0]


def live_drains(service):
    return [item for item in service.client.list_operations(kind="drain") if item["ended_at"] is None]


def deadlines(service):
    return [parse_time(drain["deadline"]) for drain in live_drains(service)]


@pytest.fixture
def recorder(serve, gcs):
    """No workers, and a running node `a`."""
    service = serve({"gcs_address": gcs.address}, workers=False)
    service.send(launched("a"))
    return service


@pytest.fixture
def busy(serve, gcs):
    def start(**settings):
        gcs.add_node(node_id("a"), busy=True)
        service = serve({"gcs_address": gcs.address, **settings})
        service.send(launched("a"))
        return service

    return start


@pytest.mark.parametrize(("cloud", "withdrawal"), WITHDRAW)
def test_withdrawn_maintenance_leaves_the_node_alone(recorder, cloud, withdrawal):
    now = round(recorder.now())
    planned = send(recorder, ANNOUNCE[cloud](now - 60, now + DAY))
    assert deadlines(recorder) == [now + DAY]
    answer = send(recorder, withdrawal(now - 30, now + DAY))
    assert (answer["outcome"], answer["reason"]) == ("accepted", "The notice is withdrawn, and the node is left alone.")
    assert recorder.client.get_operation(planned["operation_id"])["state"] == "cancelled"
    assert recorder.client.get_instance("a")["interruption_deadline"] is None
    assert [item["state"] for item in recorder.client.list_interruptions()] == ["withdrawn"]
    assert len(recorder.events("interruption.withdrawn")) == 1
    if cloud != "azure":
        # Delivered again, late.
        assert send(recorder, ANNOUNCE[cloud](now - 60, now + DAY))["outcome"] == "duplicate"
    assert live_drains(recorder) == []


@pytest.mark.parametrize("cloud", ANNOUNCE)
def test_moved_maintenance_is_drained_at_the_new_time(busy, gcs, cloud):
    service = busy()
    now = round(service.now())
    first = send(service, ANNOUNCE[cloud](now - 60, now + DAY))
    moved = send(service, ANNOUNCE[cloud](now - 30, now + 8 * DAY))
    assert (moved["operation_id"], moved["deadline"]) == (first["operation_id"], format_time(now + 8 * DAY))
    assert live_drains(service)[0]["next_attempt_at"] == format_time(now + 8 * DAY - 900)
    if cloud != "azure":
        assert send(service, ANNOUNCE[cloud](now - 60, now + DAY))["outcome"] == "duplicate"
    service.advance(8 * DAY - 800)
    eventually(lambda: gcs.calls)
    assert [call[:3] for call in gcs.calls] == [("preemption", node_id("a"), now + 8 * DAY)]


def test_a_withdrawal_that_overtakes_its_notice_still_holds(recorder):
    now = round(recorder.now())
    send(recorder, aws_health(now - 30, now + DAY, status="closed"))
    assert send(recorder, aws_health(now - 60, now + DAY))["outcome"] == "duplicate"
    assert live_drains(recorder) == []


def test_of_two_events_the_earlier_binds_and_each_ends_by_itself(recorder):
    now = round(recorder.now())
    send(recorder, aws_health(now - 60, now + DAY, "arn:one"))
    send(recorder, aws_health(now - 50, now + 5 * DAY, "arn:two"))
    assert deadlines(recorder) == [now + DAY]
    recorder.client.cancel_operation(live_drains(recorder)[0]["id"])
    assert deadlines(recorder) == [now + 5 * DAY]
    send(recorder, aws_health(now - 40, now + DAY, "arn:one", "closed"))
    assert deadlines(recorder) == [now + 5 * DAY]


def test_after_the_drain_has_begun_a_move_is_told_to_ray_and_a_withdrawal_calls_off_the_stop(busy, gcs):
    service = busy()
    neutral(service, within=600)
    eventually(lambda: gcs.status(node_id("a")) == "DRAINING")
    moved = neutral(service, within=DAY)
    eventually(lambda: format_time(gcs.calls[-1][2]) == moved["deadline"])
    assert "Ray cannot undo" in neutral(service, withdrawn=True)["reason"]
    assert live_drains(service) == [] and {call[0] for call in gcs.calls} == {"preemption"}


def test_an_operators_drain_outlasts_a_notice_that_had_brought_it_forward(recorder):
    asked = recorder.client.drain_instance("a", deadline_seconds=3_000)
    assert neutral(recorder, within=600)["operation_id"] == asked["id"]
    neutral(recorder, withdrawn=True)
    (drain,) = live_drains(recorder)
    assert [drain[key] for key in ("id", "origin", "deadline", "stop_at")] == [
        asked["id"],
        "operator",
        *[asked["deadline"]] * 2,
    ]


def test_a_drain_is_made_once_the_token_is_right(busy, gcs, tmp_path):
    gcs.token, token_file = "right", tmp_path / "ray.token"
    token_file.write_text("wrong")
    service = busy(ray_token_file="ray.token")
    eventually(lambda: service.client.get_cluster()["problems"])
    answer = neutral(service, "preemption", 600)
    assert "refused our token" in answer["reason"] and "is drained" not in answer["reason"]
    assert service.reaches(answer["operation_id"], "failed")["error"]["code"] == "gcs_unauthenticated"
    token_file.write_text("right")
    eventually(lambda: gcs.status(node_id("a")) == "DRAINING")
    assert len(list(service.client.list_operations())) == 2


@pytest.mark.parametrize("kind", ["preemption", "maintenance", "rebalance"])
@pytest.mark.parametrize("lack", [{"mode": "observe"}, {"gcs_address": None}])
def test_a_drain_is_made_once_the_config_allows_unless_its_time_has_passed(busy, gcs, lack, kind):
    drains = {"on_rebalance": True}
    service = busy(**lack, drains=drains)
    gcs.add_node(node_id("late"), busy=True)
    service.send(launched("late"))
    answers = [neutral(service, "preemption", 30, "late"), neutral(service, kind, 600)]
    assert all(answer["reason"].startswith("Recorded only") for answer in answers)
    eventually(lambda: not live_drains(service))
    service.stop()
    service.write_config({"clusters": {"prod": {"gcs_address": gcs.address, "drains": drains}}})
    service.advance(60)
    service.start()
    eventually(lambda: gcs.status(node_id("a")) == "DRAINING")
    assert [drain["instance_id"] for drain in live_drains(service)] == ["a"]


def test_a_resend_makes_the_drain_that_an_older_config_could_not(serve, gcs):
    older = serve({"mode": "observe"}, workers=False)
    older.send(launched("a"))
    notice = plain(round(older.now()), round(older.now()) + 600)
    assert send(older, notice)["operation_id"] is None
    newer = serve({"gcs_address": gcs.address}, workers=False)
    assert [send(newer, notice)["outcome"] for _ in range(2)] == ["accepted", "duplicate"]
    assert len(live_drains(newer)) == 1


def test_a_cancelled_drain_stays_cancelled_and_once_its_date_is_past_binds_nothing(busy, gcs):
    service = busy()
    notice = plain(round(service.now()), round(service.now()) + DAY)
    service.client.cancel_operation(send(service, notice)["operation_id"])
    assert (send(service, notice)["outcome"], live_drains(service)) == ("duplicate", [])
    service.advance(2 * DAY)
    assert neutral(service, within=5 * DAY)["outcome"] == "accepted"
    warned_at, warning = service.now(), neutral(service, "preemption")
    assert parse_time(warning["deadline"]) == pytest.approx(warned_at + 120, abs=20)
    assert service.client.get_instance("a")["interruption_deadline"] == warning["deadline"]
    eventually(lambda: gcs.calls)
    assert [call[0] for call in gcs.calls] == ["preemption"]


@pytest.mark.parametrize("notice_first", [False, True])
def test_distant_maintenance_cancels_no_install(recorder, notice_first):
    machine, install = installing("b")
    recorder.send([machine] if notice_first else [machine, install])
    assert "Its drain starts at" in neutral(recorder, within=14 * DAY, name="b")["reason"]
    recorder.send([install] if notice_first else [])
    assert [item["state"] for item in recorder.client.list_operations(kind="install")] == ["pending"]
    recorder.send(joined("b"))
    assert [drain["instance_id"] for drain in live_drains(recorder)] == ["b"]


def test_an_event_that_is_under_way_does_not_move_with_each_resend(recorder):
    started = {"Events": [{"EventId": "one", "EventType": "Reboot", "Resources": ["vm-a"], "NotBefore": ""}]}
    first = send(recorder, started)
    recorder.advance(5)
    assert (send(recorder, started)["outcome"], live_drains(recorder)[0]["stop_at"]) == ("duplicate", first["deadline"])


def test_a_capacity_reservations_warning_drains_like_a_spot_warning(recorder):
    now = round(recorder.now())
    detail = {
        "instance-id": "vm-a",
        "instance-action": "terminate",
        "instance-termination-time": format_time(now + 120),
    }
    kind = "EC2 Capacity Reservation Instance Interruption Warning"
    send(recorder, {"detail-type": kind, "time": format_time(now), "detail": detail})
    (drain,) = live_drains(recorder)
    assert (drain["deadline"], drain["stop_at"]) == (format_time(now + 120), format_time(now + 240))


@pytest.mark.parametrize(
    ("node", "provider_id", "machine"),
    [
        ("aks-gpu-123-vmss00000a", None, "aks-gpu-123-vmss_10"),
        (
            "x",
            "azure:///subscriptions/s/providers/Microsoft.Compute/virtualMachineScaleSets/set/virtualMachines/7",
            "set_7",
        ),
        ("ip-10-0-1-5.ec2.internal", "aws:///us-east-1a/i-0123456789abcdef0", "i-0123456789abcdef0"),
        ("i-0123456789abcdef0.us-west-2.compute.internal", None, "i-0123456789abcdef0"),
        ("gke-pool-1", "gce://project/zone/gke-pool-1", "gke-pool-1"),
    ],
)
def test_a_notice_finds_pods_by_the_clouds_name_for_their_node_as_by_its_own(recorder, node, provider_id, machine):
    assert cloud_name(node, provider_id) == machine
    recorder.send(running("pod", host_id=node, host_provider_id=provider_id))
    for name in (machine, node):
        (item,) = recorder.client.send_interruption({"cloud_instance_id": name, "kind": "preemption"})["items"]
        assert item["instance_id"] == "pod"


@pytest.mark.parametrize(
    "mistake",
    [{"deadline": 120}, {"deadline": "20270304"}, {"deadline": 0}, {"deadline": 1.8e12}, {"occurred_at": 20270304}],
)
def test_a_span_or_a_compact_date_is_refused_with_the_form_that_is_wanted(service, mistake):
    service.send(running("a"))
    reply = service.http.post("/interruptions", json={"cloud_instance_id": "vm-a", "kind": "preemption", **mistake})
    (error,) = reply.json()["errors"]
    assert {error["field"]} == set(mistake) and "2026-01-31T12:00:00Z" in error["message"]


def test_a_wrong_time_that_decides_nothing_does_not_cost_the_notice(service):
    service.send(running("a"), running("b"))
    assert neutral(service, "preemption", 60, occurred_at=120)["outcome"] == "accepted"
    assert neutral(service, "rebalance", name="b", deadline=120)["outcome"] == "accepted"
    times = [parse_time(event["occurred_at"]) for event in service.events("interruption.")]
    assert times == [pytest.approx(service.now(), abs=600)] * 2


def test_a_notice_for_a_cluster_that_does_not_exist_is_ignored_and_creates_none(serve):
    service = serve(workers=False)
    answer = neutral(service, "preemption")
    assert list(service.client.list_clusters()) == []
    assert answer["outcome"] == "ignored" and "no cluster 'prod'" in answer["reason"]
