"""Whether a cluster is active, silent or ended."""

from schemas.clusters import ClusterState
from service.clusters.facts import GcsHealth, Heartbeat
from service.database.change import View, read_counters

SILENCE_SECONDS = 120
_DAY = 86_400


def heard_at(view: View) -> float:
    return max(Heartbeat.load(view).at or 0, read_counters(view).updated_at or 0)


def ended_since(view: View) -> float | None:
    since = read_counters(view).ended_at
    # A caller that sends no heartbeats may rightly be silent for ever.
    if since is None and Heartbeat.load(view).at is not None:
        since = heard_at(view) + view.settings.retention.silent_days * _DAY
    if since is None or since > view.now:
        return None
    gcs_answers = view.config.gcs_address and (health := GcsHealth.load(view)).since and not health.error
    return None if gcs_answers else since


def cluster_state(view: View) -> ClusterState:
    if ended_since(view) is not None:
        return "ended"
    silent = Heartbeat.load(view).at is not None and view.now - heard_at(view) > SILENCE_SECONDS
    return "silent" if silent else "active"
