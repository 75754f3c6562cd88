"""Launches that neither work nor fail. Ray waits ten minutes for a machine and an hour for a pod, in silence."""

from schemas.instances import Status
from service.availability.failures import Cause
from service.availability.outcomes import failed_launch
from service.availability.recording import record_observations
from service.clusters.facts import Heartbeat
from service.database.change import Change, View
from service.instances.queries import find_instances, load_instances, save_instance
from service.instances.rules import InstanceRecord
from service.instances.tables import instances
from service.timing import describe_span

# A cloud answers a launch within a minute or two. A pod may then take several more to pull its image.
_OVERDUE_AFTER: dict[Status, tuple[int, str]] = {
    "REQUESTED": (300, "The cloud has given no machine and no error for"),
    "ALLOCATED": (600, "The machine or pod has not come up in"),
}
_FRESH_HEARTBEAT_SECONDS = 30


def overdue_launches(view: View) -> list[tuple[InstanceRecord, Cause]]:
    heartbeat = Heartbeat.load(view)
    if heartbeat.at is not None and view.now - heartbeat.at > _FRESH_HEARTBEAT_SECONDS:
        # The news may be waiting in the adapter's outbox.
        return []
    found = []
    for status, (seconds, words) in _OVERDUE_AFTER.items():
        # An adapter that sees its pods can tell a shortage from a slow start.
        if status == "ALLOCATED" and heartbeat.report.unschedulable is not None:
            continue
        waiting = [instances.c.status == status, instances.c.status_since < view.now - seconds]
        cause = Cause("capacity", f"{words} {describe_span(seconds)}.")
        found += [(record, cause) for record in find_instances(view, *waiting) if _is_uncounted(record)]
    return found


def count_overdue(change: Change) -> None:
    _count(change, overdue_launches(change))


def count_unschedulable(change: Change, pods: dict[str, str]) -> None:
    stuck = [
        (record, Cause("capacity", f"The pod is unschedulable: {pods[record.cloud_instance_id or '']}"))
        for record in load_instances(change, pods, by="cloud_instance_id")
        if record.status == "ALLOCATED" and _is_uncounted(record)
    ]
    _count(change, stuck)


def _is_uncounted(record: InstanceRecord) -> bool:
    return record.live and record.overdue_at is None and record.node_kind != "HEAD" and bool(record.instance_type)


def _count(change: Change, launches: list[tuple[InstanceRecord, Cause]]) -> None:
    for record, _ in launches:
        record.overdue_at = change.now
        record.requested_at = record.requested_at or record.created_at
        save_instance(change, record)
    record_observations(change, [failed_launch(record, cause, change.now) for record, cause in launches])
