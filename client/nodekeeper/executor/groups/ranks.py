"""Which worker gets which rank."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class RankInfo:
    rank: int
    bundle: int
    node_id: str
    node_rank: int
    local_rank: int
    local_world_size: int


def assign_ranks(node_of_bundle: list[str]) -> list[RankInfo]:
    """Rank from 0, with the workers of one node adjacent. The same placement always gives the same ranks."""
    sizes = Counter(node_of_bundle)
    node_ranks = {node: index for index, node in enumerate(sizes)}
    taken: Counter[str] = Counter()
    rank_infos = []
    for rank, bundle in enumerate(sorted(range(len(node_of_bundle)), key=lambda b: node_ranks[node_of_bundle[b]])):
        node = node_of_bundle[bundle]
        rank_infos.append(RankInfo(rank, bundle, node, node_ranks[node], taken[node], sizes[node]))
        taken[node] += 1
    return rank_infos
