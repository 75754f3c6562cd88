"""Launches that neither work nor fail. Ray waits ten minutes for a machine and an hour for a pod, in silence."""

import math
from collections.abc import Iterator

from nodekeeper.base.durations import format_duration
from schemas.instances import Status
from service.availability.failures import FailureCause
from service.availability.outcomes import failed_launch
from service.availability.recording import record_observations
from service.clusters.facts import Heartbeat
from service.database.change import Change, View
from service.instances.queries import find_instances, live_counts, load_instances, save_instance
from service.instances.rules import InstanceRecord
from service.instances.tables import instances

# A cloud answers a launch within a minute or two. A pod may then take several more to pull its image.
_OVERDUE_AFTER: dict[Status, tuple[int, str]] = {
    "REQUESTED": (300, "The cloud has given no machine and no error for"),
    "ALLOCATED": (600, "The machine or pod has not come up in"),
}
_FRESH_HEARTBEAT_SECONDS = 30
_UNCOUNTED = (
    instances.c.overdue_at.is_(None),
    instances.c.node_kind.is_distinct_from("HEAD"),
    instances.c.instance_type.is_not(None),
)
# Only this many of the oldest launches are checked at a time.
_AT_ONCE = 1_000


def _awaited_launches(view: View, most: int = _AT_ONCE) -> Iterator[tuple[float, InstanceRecord, FailureCause]]:
    """Each with the time after which it is overdue."""
    heartbeat = Heartbeat.load(view)
    if is_stale(heartbeat, view.now):
        # The adapter is out of touch, so the launch's result may be waiting in its outbox.
        return
    present = {row.status for row in live_counts(view)}
    for status, (seconds, words) in _OVERDUE_AFTER.items():
        # An adapter that sees its pods can tell a shortage from a slow start.
        if status not in present or (status == "ALLOCATED" and heartbeat.report.unschedulable is not None):
            continue
        cause = FailureCause("capacity", f"{words} {format_duration(seconds)}.")
        for record in find_instances(view, instances.c.status == status, *_UNCOUNTED, limit=most):
            yield record.status_since + seconds, record, cause


def is_stale(heartbeat: Heartbeat, now: float) -> bool:
    return heartbeat.at is not None and now - heartbeat.at > _FRESH_HEARTBEAT_SECONDS


def count_overdue(change: Change) -> None:
    _count(change, [(record, cause) for due, record, cause in _awaited_launches(change) if due < change.now])


def next_overdue(view: View) -> float:
    return min((due for due, _, _ in _awaited_launches(view, most=1)), default=math.inf)


def count_unschedulable(change: Change, pods: dict[str, str]) -> None:
    stuck = [
        (record, FailureCause("capacity", f"The pod is unschedulable: {pods[record.cloud_instance_id or '']}"))
        for record in load_instances(change, pods, by="cloud_instance_id")
        if record.status == "ALLOCATED" and _is_uncounted(record)
    ]
    _count(change, stuck)


def _is_uncounted(record: InstanceRecord) -> bool:
    return record.live and record.overdue_at is None and record.node_kind != "HEAD" and bool(record.instance_type)


def _count(change: Change, launches: list[tuple[InstanceRecord, FailureCause]]) -> None:
    for record, _ in launches:
        record.overdue_at = change.now
        record.requested_at = record.requested_at or record.created_at
        save_instance(change, record)
        change.wake("stirred")
    record_observations(change, [failed_launch(record, cause, change.now) for record, cause in launches])
