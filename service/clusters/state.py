"""Whether a cluster is active, silent or ended."""

from schemas.clusters import ClusterState
from service.clusters.facts import GcsHealth, Heartbeat, KnownAbsence
from service.database.change import View, read_counters

SILENCE_SECONDS = 120
_DAY = 86_400


def heard_at(view: View) -> float:
    return max(Heartbeat.load(view).at or 0, read_counters(view).updated_at or 0)


def absence_of(view: View) -> KnownAbsence | None:
    """The head's report that it runs as plain Ray, or None if it has not repeated that lately."""
    absence = Heartbeat.load(view).absence
    return absence if absence and view.now - absence.at <= SILENCE_SECONDS else None


def ended_since(view: View) -> float | None:
    since, heartbeat = read_counters(view).ended_at, Heartbeat.load(view)
    silent_for = view.settings.retention.silent_days * _DAY
    # A caller that has never sent a heartbeat is not expected to, so silence does not end its cluster.
    if since is None and heartbeat.at is not None:
        since = heard_at(view) + silent_for
    elif since is None and heartbeat.absence:
        since = heartbeat.absence.at + silent_for
    if since is None or since > view.now:
        return None
    return None if _gcs_answers(view) else since


def unseen_since(view: View) -> float | None:
    """Since when it is unknown whether its machines still run: the head's farewell, or its last report."""
    ended_at, heard = read_counters(view).ended_at, heard_at(view)
    fell_silent = Heartbeat.load(view).at is not None and (ended_at or view.now) - heard > SILENCE_SECONDS
    since = heard if fell_silent else ended_at
    return None if since is None or _gcs_answers(view) else since


def _gcs_answers(view: View) -> bool:
    return bool(view.config.gcs_address and (health := GcsHealth.load(view)).since and not health.error)


def cluster_state(view: View) -> ClusterState:
    if ended_since(view) is not None and absence_of(view) is None:
        return "ended"
    heartbeat = Heartbeat.load(view)
    silent = heartbeat.absence or (heartbeat.at is not None and view.now - heard_at(view) > SILENCE_SECONDS)
    return "silent" if silent else "active"
