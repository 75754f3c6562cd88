"""The jobs and actors on each node, cut to what a report can carry."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from nodekeeper.planner.work import Holding
from nodekeeper.protocol.exchange import MOST_NAMES, SeenJob, SeenWork

# For all nodes together, so that a large cluster's report stays within the service's limit on a body.
_NAMES_IN_ALL = 10_000


def name_work(holdings: Mapping[str, list[Holding]]) -> dict[str, SeenWork]:
    room = min(MOST_NAMES, _NAMES_IN_ALL // max(len(holdings), 1))
    return {node_id: _of_node(on_node, room) for node_id, on_node in holdings.items()}


def _of_node(holdings: list[Holding], room: int) -> SeenWork:
    """Jobs get the room first. The order is fixed, so that the same work is never news."""
    actors: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for one in holdings:
        actors[one.owner, one.job_id].update([one.name] if one.kind == "actor" else [])
    jobs, left = [], max(room - len(actors), 0)
    for owner, job_id in sorted(actors)[:room]:
        named = dict(sorted(actors[owner, job_id].items())[:left])
        jobs.append(SeenJob(job_id, owner, named))
        left -= len(named)
    return SeenWork(jobs, cut=len(actors) + sum(map(len, actors.values())) > room)
