"""`nodekeeper-watch`, against a stand-in for each cloud's metadata service."""

import json
import time
from contextlib import closing
from email.utils import formatdate

import httpx
import pytest

from nodekeeper.executor.access import GcsAccess
from nodekeeper.lookout.clouds import CLOUDS
from nodekeeper.lookout.lookout import Lookout
from nodekeeper.lookout.raylets import Raylet
from schemas.fields import format_time
from tests.rigs.metadata import SPOT, Metadata
from tests.rigs.updates import node_id, running
from tests.rigs.waiting import eventually

NODE = node_id("a")
SCHEDULED, REBALANCE = (
    f"/latest/meta-data/events/{path}" for path in ("maintenance/scheduled", "recommendations/rebalance")
)
AZURE_EVENTS = "/metadata/scheduledevents?api-version=2020-07-01"


def aws_maintenance(at, state="active"):
    date = formatdate(at, usegmt=True).partition(", ")[2]
    return {SCHEDULED: [{"NotBefore": date, "Code": "instance-stop", "EventId": "instance-event-1", "State": state}]}


def gcp(**more):
    usual = {"preempted": "FALSE", "maintenance-event": "NONE", "scheduling/on-host-maintenance": "TERMINATE"}
    answers = {**usual, "upcoming-maintenance?alt=json": more.pop("window", "NONE"), **more}
    return {f"/computeMetadata/v1/instance/{key}": value for key, value in answers.items()}


def azure(kind=None, at=None, resources=("set_3", "set_4")):
    event = {
        "EventId": "E1",
        "EventType": kind,
        "Resources": resources,
        "NotBefore": formatdate(at, usegmt=True) if at else "",
    }
    name = "/metadata/instance/compute/name?api-version=2021-02-01&format=text"
    return {name: "set_4", AZURE_EVENTS: {"DocumentIncarnation": 1, "Events": [event] if kind else []}}


@pytest.fixture
def cloud(tmp_path):
    with closing(Metadata(tmp_path / "metadata.json").start()) as server:
        yield server


@pytest.fixture
def watch(cloud, gcs):
    gcs.add_node(NODE, "vm-a", busy=True)
    with httpx.Client(base_url=cloud.url, trust_env=False) as http:

        def start(name):
            lookout = Lookout(CLOUDS[name](http), lambda: [Raylet(NODE, gcs.address, "vm-a")], GcsAccess, 900)
            return lambda answers: (cloud.says(answers), lookout.look())

        yield start


def left(gcs):
    notices = [json.loads(value) for _, value in sorted(gcs.store.items())]
    return [("withdrawn" if notice["withdrawn"] else notice["kind"], notice["deadline"]) for notice in notices]


def drains(gcs):
    return [deadline for _, _, deadline, _ in gcs.calls]


@pytest.mark.parametrize(
    ("name", "answers", "kind", "seconds", "drained"),
    [
        ("aws", lambda at: {SPOT: {"action": "stop", "time": format_time(at)}}, "preemption", 120, True),
        ("aws", aws_maintenance, "maintenance", 800, True),
        ("aws", aws_maintenance, "maintenance", 86_400, False),
        ("aws", lambda _: {REBALANCE: {"noticeTime": "2026-01-01T00:00:00Z"}}, "rebalance", None, False),
        ("gcp", lambda _: gcp(preempted="TRUE"), "preemption", 30, True),
        ("gcp", lambda _: gcp(**{"maintenance-event": "TERMINATE_ON_HOST_MAINTENANCE"}), "maintenance", 3_600, False),
        ("gcp", lambda at: gcp(window={"windowStartTime": format_time(at)}), "maintenance", 600, True),
        ("gcp", lambda at: gcp(window={"window_start_time": format_time(at)}), "maintenance", 6_000, False),
        ("azure", lambda at: azure("Preempt", at), "preemption", 30, True),
        ("azure", lambda at: azure("Redeploy", at), "maintenance", 600, True),
        ("azure", lambda _: azure("Terminate"), "maintenance", 0, True),
    ],
)
def test_each_clouds_notice_is_reported_once_and_drains_when_due(watch, gcs, name, answers, kind, seconds, drained):
    look, at = watch(name), round(time.time()) + (seconds or 0)
    for _ in range(2):
        look(answers(at))
    deadline = None if seconds is None else pytest.approx(at, abs=10)
    assert (left(gcs), drains(gcs)) == ([(kind, deadline)], [deadline] * drained)


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("aws", {SCHEDULED: []}),
        ("aws", aws_maintenance(0, "completed")),
        ("aws", {SPOT: "<html>", SCHEDULED: 500}),
        ("gcp", gcp(window={"error": "no notifications have been received yet, try again later"})),
        ("gcp", gcp(**{"maintenance-event": "MIGRATE_ON_HOST_MAINTENANCE"})),
        ("gcp", gcp(window={"windowStartTime": format_time(0)}, **{"scheduling/on-host-maintenance": "MIGRATE"})),
        ("azure", azure("Freeze")),
        ("azure", azure("Preempt", resources=["set_3"])),
    ],
)
def test_what_does_not_take_this_machine_away_is_passed_over(watch, gcs, name, answers):
    watch(name)(answers)
    assert (left(gcs), drains(gcs)) == ([], [])


def test_an_expired_session_and_a_failing_source_do_not_hide_a_warning(watch, cloud, gcs):
    (look := watch("aws"))({})
    cloud.tokens.clear()
    look({SPOT: {"action": "terminate", "time": "2099-01-01T00:00:00Z"}, REBALANCE: 500})
    assert gcs.status(NODE) == "DRAINING"


def test_a_gcs_that_is_away_or_does_not_know_the_node_yet_is_told_later(watch, gcs):
    look, warning, node = watch("gcp"), gcp(preempted="TRUE"), gcs.nodes.pop(NODE)
    gcs.stop()
    look(warning)
    gcs.start()
    look(warning)
    gcs.nodes[NODE] = node
    look(warning)
    assert (gcs.status(NODE), len(left(gcs)), len(gcs.calls)) == ("DRAINING", 1, 1)


@pytest.mark.parametrize("name", ["aws", "azure"])
def test_a_moved_and_a_withdrawn_event_are_reported_and_silence_is_neither(watch, gcs, name):
    look, at = watch(name), round(time.time()) + 86_400
    event = aws_maintenance if name == "aws" else lambda when: azure("Reboot", when)
    over = aws_maintenance(at, "canceled") if name == "aws" else azure()
    for answers in (event(at), {SCHEDULED: 503, AZURE_EVENTS: 503}, event(at), event(at + 60), over, over):
        look(answers)
    assert (left(gcs), drains(gcs)) == ([("maintenance", at), ("maintenance", at + 60), ("withdrawn", None)], [])


@pytest.mark.both_modes
def test_the_service_learns_of_a_notice_and_of_its_withdrawal_from_the_gcs(watch, gcs, serve):
    look, at = watch("aws"), round(time.time()) + 600
    look(aws_maintenance(at))
    gcs.store[b"nodekeeper-notice/junk"] = b'{"kind": "\xff'
    service = serve({"gcs_address": gcs.address})
    # The notice waits for the autoscaler's news of its machine.
    eventually(lambda: len(gcs.store) == 1)
    service.send(running("a"))
    gcs.add_node(node_id("b"))
    (notice,) = eventually(lambda: list(service.client.list_interruptions()))
    assert (notice["source"], notice["deadline"], notice["state"]) == ("watch", format_time(at), "standing")
    look(aws_maintenance(at, "canceled"))
    gcs.add_node(node_id("c"))
    service.reaches(notice["operation_id"], "cancelled")
    eventually(lambda: gcs.store == {})
