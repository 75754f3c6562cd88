"""Who does which duty. Every replica works out the same from the same offers, so none has to lead."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from service.clusters.replicas import Duty


def deal(offered: Mapping[Duty, Collection[str]]) -> dict[Duty, str]:
    """Each duty ranks the replicas by a hash, and goes to the first that has less than its fair share of that kind.

    The hash keeps most duties where they are when a replica or a duty comes or goes.
    """
    fair: defaultdict[tuple[str, str], float] = defaultdict(float)
    for (kind, _), replicas in sorted(offered.items()):
        for replica in replicas:
            fair[kind, replica] += 1 / len(replicas)
    taken: Counter[tuple[str, str]] = Counter()
    dealt = {}
    # Duties that few can do go first, while those few have room.
    for duty in sorted(offered, key=lambda duty: (len(offered[duty]), duty)):
        kind, name = duty
        dealt[duty] = chosen = min(
            offered[duty],
            key=lambda replica: (
                taken[kind, replica] >= round(fair[kind, replica], 6),
                hashlib.sha256(f"{replica} {name}".encode()).digest(),
            ),
        )
        taken[kind, chosen] += 1
    return dealt
