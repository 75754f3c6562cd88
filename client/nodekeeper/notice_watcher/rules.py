"""Which drain the cloud's notices call for. These are the service's rules, so that both decide alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from nodekeeper.protocol.watches import WatchRules

Kind = Literal["preemption", "maintenance", "rebalance"]
# A drain may still begin this long after the deadline, or after a late notice was first seen.
_LATE_SECONDS = 60
# A notice whose deadline is this long past is about something that is over.
_STALE_SECONDS = 600


@dataclass(frozen=True)
class CloudEvent:
    kind: Kind
    id: str
    # The cloud's own time.
    deadline: float | None = None
    # Without a deadline, the seconds from first sight to the end. None means the machine's notice duration.
    within: float | None = 0
    seen_at: float = 0


@dataclass(frozen=True)
class TimedNotice:
    kind: Kind
    id: str
    deadline: float | None
    seen_at: float


def notice_of(event: CloudEvent, notice_seconds: float) -> TimedNotice:
    """`notice_seconds` is the machine's `preemptionNoticeDuration`, after which GCP begins to shut it down."""
    deadline = event.deadline or event.seen_at + (notice_seconds if event.within is None else event.within)
    return TimedNotice(event.kind, event.id, None if event.kind == "rebalance" else deadline, event.seen_at)


def drain_due(notices: Iterable[TimedNotice], rules: WatchRules, machine: str, now: float) -> tuple[float, Kind] | None:
    """The deadline and the cause of the drain that should be under way.

    Neither protection nor the budget holds back a notice with a deadline. They do govern a rebalance, which has none,
    so that is left to the service.
    """
    if not rules.active or rules.detached:
        return None
    due = [
        (deadline, notice.kind)
        for notice in notices
        if (deadline := notice.deadline) is not None
        and (notice.kind == "preemption" or deadline - rules.maintenance_lead_seconds <= now)
        and now < min(max(deadline, notice.seen_at) + _LATE_SECONDS, deadline + _STALE_SECONDS)
        and not _is_waived(notice.kind, deadline, rules, machine)
    ]
    return min(due, default=None)


def _is_waived(kind: Kind, deadline: float, rules: WatchRules, machine: str) -> bool:
    """Any waiver of about that time covers a preemption. Maintenance that the cloud has moved needs a new one."""
    return any(
        (waiver.cloud_instance_id, waiver.kind) == (machine, kind)
        and abs(waiver.deadline - deadline) < (_STALE_SECONDS if kind == "preemption" else 1)
        for waiver in rules.waivers
    )
