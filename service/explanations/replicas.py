"""Problems of the service's own processes, which concern each cluster that they serve."""

from itertools import combinations

from nodekeeper.base.durations import format_duration
from service.clusters.peers import Peer, digests_of, present_peers
from service.database.change import View
from service.explanations.survey import Survey

# Report differing configs only after this long, by when a rolling update should be over.
_LASTING_SECONDS = 300


def survey_replicas(survey: Survey) -> None:
    present = survey.view.of_all_clusters(_present)
    _skewed_clocks(survey, present)
    _differing_configs(survey, present)


def _present(view: View) -> list[Peer]:
    return present_peers(view.db, view.now)


def _skewed_clocks(survey: Survey, present: list[Peer]) -> None:
    skewed = [(peer.skewed_since, peer) for peer in present if peer.skewed_since is not None]
    if not skewed:
        return
    worst = max((peer for _, peer in skewed), key=lambda peer: abs(peer.skew))
    side = "ahead of" if worst.skew > 0 else "behind"
    detail = f"The clock of the replica {worst.label} is {format_duration(abs(worst.skew))} {side} the database's."
    if len(skewed) == len(present):
        remedy = "Run NTP on the database's machine, whose clock decides every deadline, and on the replicas."
    else:
        remedy = "Run NTP on that machine. Deadlines follow the database's clock, so only its log's times are off."
    survey.add("clock_skew", min(since for since, _ in skewed), detail, remedy)


def _differing_configs(survey: Survey, present: list[Peer]) -> None:
    view = survey.view
    # For each config, the replica that has had it longest.
    oldest = {peer.digest: peer for peer in sorted(present, key=lambda peer: -peer.configured_at)}
    for one, other in combinations(oldest.values(), 2):
        since = max(one.configured_at, other.configured_at)
        if view.now - since > _LASTING_SECONDS and (
            keys := digests_of(view.db, one).differences(digests_of(view.db, other), view.cluster)
        ):
            detail = f"The replicas {one.label} and {other.label} have different configs: {', '.join(keys)}."
            survey.add("config_differs", since, detail, "Give every replica and worker the same file, and reload.")
            return
