"""The periods in which nothing was recorded. Samples, taken only on a change, cannot tell those from calm."""

from pydantic import Field
from sqlalchemy import Connection, func, select

from schemas.clusters import Gap
from service.clusters.facts import Fact, Heartbeat
from service.clusters.state import SILENCE_SECONDS
from service.clusters.tables import replicas
from service.database.change import Change, View, read_counters

_KEPT = 500
# Shorter outages, such as a restart, are too brief to show in a chart, and are not recorded.
_OUTAGE_SECONDS = 60
_LAST_LEASE = select(func.max(replicas.c.until))


class _Gaps(Fact):
    key = "gaps"

    spans: list[tuple[float, float]] = Field(default_factory=list)

    def plus(self, start: float, end: float) -> "_Gaps":
        return _Gaps(spans=[*self.spans, (start, end)][-_KEPT:])


def note_service_is_back(db: Connection, now: float) -> None:
    """Call it under the lock on the replicas, before one takes a lease."""
    if (since := _down_since(db, now)) is not None:
        _Gaps.load_shared(db).plus(since, now).save_shared(db)


def note_autoscaler_is_heard(change: Change, earlier: Heartbeat | None = None) -> None:
    """Call it before the time of the update or heartbeat is stored."""
    change.counters.archived_at = None
    if (since := _silent_since(change, earlier)) is not None:
        _Gaps.load(change).plus(since, change.now).save(change)
        change.wake("stirred")


def silence_just_ended(view: View) -> float | None:
    """The start of the autoscaler's silence, if that is ending now or has just ended."""
    latest = (start for start, end in _Gaps.load(view).spans[-1:] if view.now - end < SILENCE_SECONDS)
    return _silent_since(view) or next(latest, None)


def outages_of(view: View) -> list[tuple[float, float]]:
    """The service's own gaps, which are those of every cluster. Oldest first."""
    outages, since = _Gaps.load_shared(view.db), _down_since(view.db, view.now)
    return outages.spans if since is None else outages.plus(since, view.now).spans


def last_outage_ended_at(view: View) -> float:
    return max((end for _, end in _Gaps.load_shared(view.db).spans), default=0)


def read_gaps(view: View, start: float, end: float) -> list[Gap]:
    """Oldest first, and cut to the period. Those of the two causes may overlap."""
    silences = _Gaps.load(view)
    if (since := _silent_since(view)) is not None:
        silences = silences.plus(since, view.now)
    start = max(start, read_counters(view).created_at)
    gaps = [
        Gap(start=max(low, start), end=min(high, end), cause=cause)
        for cause, spans in (("service_down", outages_of(view)), ("autoscaler_silent", silences.spans))
        for low, high in spans
        if max(low, start) < min(high, end)
    ]
    return sorted(gaps, key=lambda gap: gap.start)


def _down_since(db: Connection, now: float) -> float | None:
    until: float | None = db.scalar(_LAST_LEASE)
    return until if until is not None and now - until > _OUTAGE_SECONDS else None


def _silent_since(view: View, heartbeat: Heartbeat | None = None) -> float | None:
    # Check the cluster's row first, so that a steady flow of updates needs no further query.
    if view.now - (updated_at := read_counters(view).updated_at or 0) <= SILENCE_SECONDS:
        return None
    # A caller that has never sent a heartbeat is not expected to, so it never counts as silent.
    if (beat_at := (heartbeat or Heartbeat.load(view)).at) is None:
        return None
    since = max(beat_at, updated_at)
    return since if view.now - since > SILENCE_SECONDS else None
