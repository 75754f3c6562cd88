"""Assign duties to replicas. Each replica computes the same result from the same offers, so none has to lead."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from service.clusters.replicas import Duty


def reaching(offered: Mapping[Duty, Collection[str]]) -> dict[Duty, set[str]]:
    """For each duty, those that offer it and are not cut off from its GCS."""
    return {
        duty: set(replicas) - set(offered.get(Duty("cut_off", duty.name), ()) if duty.kind == "watch" else ())
        for duty, replicas in offered.items()
        if duty.kind != "cut_off"
    }


def assign(offered: Mapping[Duty, Collection[str]]) -> dict[Duty, str]:
    """Each duty ranks the replicas by a hash, and goes to the first that has less than its fair share of that kind.

    The hash keeps most duties where they are when a replica or a duty comes or goes.
    """
    # If none can reach a GCS, one must still go on trying, and say so.
    offered = {duty: able or offered[duty] for duty, able in reaching(offered).items()}
    fair: defaultdict[tuple[str, str], float] = defaultdict(float)
    for (kind, _), replicas in sorted(offered.items()):
        for replica in replicas:
            fair[kind, replica] += 1 / len(replicas)
    taken: Counter[tuple[str, str]] = Counter()
    assigned = {}
    # Duties that few can do go first, while those few have room.
    for duty in sorted(offered, key=lambda duty: (len(offered[duty]), duty)):
        kind, name = duty
        assigned[duty] = chosen = min(
            offered[duty],
            key=lambda replica: (
                taken[kind, replica] >= round(fair[kind, replica], 6),
                hashlib.sha256(f"{replica} {name}".encode()).digest(),
            ),
        )
        taken[kind, chosen] += 1
    return assigned
