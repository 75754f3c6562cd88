"""Whether the autoscaler has stopped, going by its heartbeats and its updates."""

from service.clusters.facts import Heartbeat
from service.clusters.state import SILENCE_SECONDS
from service.database.change import View, read_counters
from service.instances.queries import live_counts

_UPDATE_SILENCE_SECONDS = 1_800


def silent_since(view: View) -> float | None:
    heartbeat, updated_at = Heartbeat.load(view), read_counters(view).updated_at
    # The adapter's heartbeats go on while the autoscaler itself is stuck.
    heard_at = max((heartbeat.at or 0) - heartbeat.report.loop_age_seconds, updated_at or 0)
    if heartbeat.at is not None:
        return heard_at if view.now - heard_at > SILENCE_SECONDS else None
    # Without heartbeats, silence is a fault only if some instance is between statuses.
    overdue = view.now - heard_at > _UPDATE_SILENCE_SECONDS
    return heard_at if overdue and any(row.status != "RAY_RUNNING" for row in live_counts(view)) else None
