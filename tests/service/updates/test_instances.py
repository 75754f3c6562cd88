from typing import get_args

import pytest
from google.protobuf.json_format import MessageToDict
from ray.autoscaler.v2.instance_manager.common import InstanceUtil
from ray.autoscaler.v2.instance_manager.instance_manager import InstanceManager
from ray.core.generated import instance_manager_pb2 as pb

from schemas.fields import format_time
from schemas.instances import Cause, InstanceUpdate, NodeKind, Status
from service.instances.rules import NEXT_STATUSES, InstanceRecord, refuse_step
from tests.rigs.updates import (
    allocated,
    installing,
    joined,
    launch_failed,
    launched,
    node_id,
    requested,
    running,
    stop_requested,
    update,
)


def post(service, updates, query="", headers=None, **body):
    return service.http.post(f"/instance-updates{query}", json={"updates": updates, **body}, headers=headers)


def statuses(service, **filters):
    return {item["instance_id"]: item["status"] for item in service.client.list_instances(**filters)}


def counts(service):
    return {row["status"]: row["count"] for row in service.client.get_cluster()["instances"]}


def test_transitions_and_enum_numbers_are_those_of_the_installed_ray():
    name = pb.Instance.InstanceStatus.Name
    rays = {name(old): set(map(name, new)) for old, new in InstanceUtil.get_valid_transitions().items() if old}
    assert {status: set(following) for status, following in NEXT_STATUSES.items()} == rays
    assert get_args(Status) == tuple(map(name, range(1, len(rays) + 1)))
    assert get_args(Cause) == tuple(pb.TerminationRequest.Cause.keys())
    assert get_args(NodeKind) == tuple(pb.NodeKind.keys())


def test_every_step_with_every_field_missing_is_judged_as_rays_instance_manager_judges_it():
    full = {"upsert": True, "instance_type": "t", "cloud_instance_id": "c", "node_kind": "WORKER"}
    full.update(ray_node_id=node_id("a"), launch_request_id="l")
    for old in (None, *NEXT_STATUSES):
        for new in NEXT_STATUSES:
            for missing in (None, *full):
                fields = update("a", new, **{key: value for key, value in full.items() if key != missing})
                try:
                    if old is None:
                        InstanceManager._create_instance(pb.InstanceUpdateEvent(**fields))
                    else:
                        InstanceManager._update_instance(pb.Instance(status=old), pb.InstanceUpdateEvent(**fields))
                    ray_accepts = True
                except AssertionError:
                    ray_accepts = False
                record = old and InstanceRecord("c", "a", 1, 0, old, 0)
                assert (refuse_step(record, InstanceUpdate(**fields), 0) is None) == ray_accepts, (old, new, missing)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preserving_proto_field_name": True},
        {"use_integers_for_enums": True},
        {"always_print_fields_with_no_presence": True},
    ],
)
def test_a_life_is_understood_however_protobuf_writes_it(service, options):
    life = [*launched("a"), *stop_requested("a"), update("a", "RAY_STOPPED"), update("a", "TERMINATED", details="gone")]
    life[4]["termination_request"]["idle_duration_ms"] = 2**40
    service.send([{**MessageToDict(pb.InstanceUpdateEvent(**event), **options), "fromANewerRay": 1} for event in life])
    instance = service.client.get_instance("a")
    assert [entry["status"] for entry in instance["history"]] == [event["new_instance_status"] for event in life]
    assert (instance["instance_type"], instance["cloud_instance_id"], instance["ray_node_id"]) == (
        "gpu",
        "vm-a",
        node_id("a"),
    )
    assert instance["history"][-1]["details"] == "gone"
    assert [item["kind"] for item in service.client.list_operations()] == ["drain"]


def test_names_are_read_in_any_case_and_a_time_with_any_offset(service):
    service.send(
        [
            update(
                "a",
                " allocated",
                upsert=True,
                instance_type="t",
                cloud_instance_id="c",
                node_kind="worker",
                ray_node_id=node_id("a").upper(),
                occurred_at="2026-01-01 14:00:00+02:00",
            )
        ]
    )
    instance = service.client.get_instance("a")
    assert (instance["ray_node_id"], instance["status_since"]) == (node_id("a"), "2026-01-01T12:00:00Z")
    assert statuses(service, status="allocated") == {"a": "ALLOCATED"}


def test_one_illegal_step_refuses_a_batch_of_181_unless_it_is_partial(service):
    updates = [event for number in range(90) for event in requested(f"i{number}")]
    updates.insert(100, update("i3", "RAY_STOPPED"))
    refusal = post(service, updates)
    assert (refusal.status_code, refusal.headers["content-type"]) == (409, "application/problem+json")
    body = refusal.json()
    assert (body["code"], body["index"], body["current_status"]) == ("illegal_transition", 100, "REQUESTED")
    assert set(body["allowed"]) == {"ALLOCATED", "QUEUED", "ALLOCATION_FAILED"}
    assert (statuses(service), service.events(), service.client.get_cluster()["version"]) == ({}, [], 0)

    result = post(service, updates, "?partial=true").json()
    assert (result["applied"], result["version"]) == (180, 1)
    assert [(r["index"], r["instance_id"], r["code"]) for r in result["rejected"]] == [
        (100, "i3", "illegal_transition")
    ]
    assert counts(service) == {"REQUESTED": 90}


def test_a_repeat_under_an_idempotency_key_gets_the_first_reply(service):
    key = {"Idempotency-Key": "k"}
    assert post(service, joined("a"), headers=key).json()["code"] == "unknown_instance"
    first = post(service, installing("a"), headers=key)
    events = service.events()
    reordered = [dict(reversed(event.items())) for event in installing("a")]
    assert post(service, reordered, headers=key).json() == first.json()
    assert service.events() == events
    other = post(service, installing("b"), headers=key)
    assert (other.status_code, other.json()["code"]) == (422, "idempotency_key_reused")


def test_the_expected_version_counts_applied_batches(service):
    assert post(service, allocated("a"), expected_version=0).json()["version"] == 1
    assert post(service, [], expectedVersion="1").json()["version"] == 1
    stale = post(service, allocated("b"), expected_version=0)
    assert (stale.status_code, stale.json()["code"], stale.json()["version"]) == (409, "version_mismatch", 1)
    assert post(service, allocated("b"), expected_version=-1).json()["version"] == 2


def test_a_new_record_of_a_live_machine_supersedes_the_old_and_takes_its_install(service):
    install, drain = service.send(installing("a", address="10.0.0.9"), running("b"), stop_requested("b"))
    service.client.protect_instance("b")
    assert service.send(installing("a2", cloud_instance_id="vm-a"), allocated("b2", cloud_instance_id="vm-b")) == []
    assert statuses(service) == {"a2": "RAY_INSTALLING", "b2": "ALLOCATED"}
    assert counts(service) == {"RAY_INSTALLING": 1, "ALLOCATED": 1}
    assert len(statuses(service, include_superseded=True)) == 4
    assert service.client.get_instance("a")["superseded_by"] == "a2"
    assert service.client.get_instance("a2")["address"] == "10.0.0.9"
    assert service.client.get_instance("b2")["protected_until"]
    moved = service.client.get_operation(install)
    assert (moved["instance_id"], moved["state"]) == ("a2", "pending")
    assert service.client.get_operation(drain)["state"] == "cancelled"


def test_a_replayed_dead_raylet_supersedes_nothing_and_a_new_one_does_once_it_runs(service):
    service.send(running("a"))
    service.send(
        allocated("dead", cloud_instance_id="vm-a", ray_node_id=node_id("dead")), [update("dead", "RAY_STOPPED")]
    )
    service.send(allocated("new", cloud_instance_id="vm-a", ray_node_id=node_id("new")))
    assert service.client.get_instance("a")["superseded_by"] is None
    service.send(joined("new"))
    assert service.client.get_instance("a")["superseded_by"] == "new"


def test_a_snapshot_sets_statuses_ends_the_absent_and_can_be_repeated(service):
    (install,) = service.send(requested("jumps"), installing("absent"), running("old"))
    view = [
        update("jumps", "RAY_RUNNING", ray_node_id=node_id("jumps"), instance_type="gpu"),
        update("heir", "RAY_RUNNING", ray_node_id=node_id("old"), cloud_instance_id="vm-old"),
        update("needs", "RAY_INSTALLING", cloud_instance_id="vm-needs"),
        update("handled", "RAY_INSTALLING", cloud_instance_id="vm-handled", handled=True),
        update("failed", "ALLOCATION_FAILED", instance_type="gpu"),
    ]
    first = service.client.send_snapshot(view)
    assert statuses(service) == {**{e["instance_id"]: e["new_instance_status"] for e in view}, "absent": "TERMINATED"}
    assert service.client.get_instance("old")["status"] == "RAY_RUNNING"
    assert [entry["jump"] for entry in service.client.get_instance("jumps")["history"]] == [False, False, True]
    assert [service.client.get_operation(made)["instance_id"] for made in first["operations"]] == ["needs"]
    assert service.client.get_operation(install)["state"] == "cancelled"
    assert not any(service.client.get_availability()["items"][0]["counts"].values())

    service.client.cancel_operation(first["operations"][0])
    events = service.events()
    assert service.client.send_snapshot(view) == {**first, "applied": 0, "operations": []}
    assert service.events() == events


def test_a_snapshot_that_says_handled_cancels_our_install(service):
    (install,) = service.send(installing("a"))
    service.client.send_snapshot([update("a", "RAY_INSTALLING", handled=True)])
    assert service.client.get_operation(install)["state"] == "cancelled"


def test_no_operation_is_made_for_the_head_for_handled_work_or_in_observe_mode(serve):
    service = serve({}, config={"clusters": {"trial": {"mode": "observe"}}}, workers=False)
    head = installing("head", node_kind="HEAD") + joined("head") + stop_requested("head")
    assert service.send(head, running("a"), stop_requested("a", handled=True)) == []
    reply = service.http.post(f"{service.url}/v1/clusters/trial/instance-updates", json={"updates": installing("a")})
    assert (reply.json()["applied"], reply.json()["operations"]) == (2, [])


def test_lists_filter_and_page_without_a_gap(service):
    service.send(*(running(f"i{n}", "odd" if n % 2 else "even") for n in range(7)), launch_failed("gone"))
    seen, query = [], {"limit": 3, "status": "RAY_RUNNING"}
    while page := service.http.get("/instances", params=query).json():
        seen += [item["instance_id"] for item in page["items"]]
        if page["next_cursor"] is None:
            break
        query["cursor"] = page["next_cursor"]
    assert seen == [f"i{n}" for n in range(7)]
    assert list(statuses(service, instance_type="odd", order="newest")) == ["i5", "i3", "i1"]
    assert list(statuses(service, cloud_instance_id="vm-i4")) == ["i4"]
    assert "gone" in statuses(service) and "gone" not in statuses(service, live=True)


def test_an_update_from_the_far_future_is_refused(service):
    reply = post(service, allocated("a", occurred_at=format_time(service.now() + 3600)))
    assert reply.status_code == 422 and "updates[0].occurred_at" in reply.json()["detail"]


def test_an_open_cluster_is_created_by_its_first_write_that_succeeds(serve):
    service = serve(workers=False)
    assert post(service, joined("a")).status_code == 409
    assert service.http.get("/instances").json()["code"] == "unknown_cluster"
    service.send(allocated("a"))
    assert [cluster["name"] for cluster in service.client.list_clusters()] == ["prod"]
