"""The names of a worker group's parts in Ray."""

import re
from dataclasses import dataclass

from nodekeeper.protocol.bounds import (
    Name,
    Rank,
)


@dataclass(frozen=True)
class GroupParts:
    """Every part is named after `id`, so all can be found again even if no step of the start was recorded."""

    id: str
    num_workers: int

    @property
    def placement_group(self) -> str:
        return f"{self.id}/placement-group"

    @property
    def sync_actor(self) -> str:
        return f"{self.id}/sync"

    def worker(self, rank: int) -> str:
        return f"{self.id}/worker-{rank}"

    def ranks_among(self, actor_names: set[str]) -> list[int]:
        return [rank for rank in range(self.num_workers) if self.worker(rank) in actor_names]


@dataclass(frozen=True)
class RankedWorker:
    rank: Rank
    local_rank: Rank
    actor_name: Name
    node_id: Name


def namespace_of(cluster: str) -> str:
    return f"nodekeeper.{cluster}"


def is_part(name: str) -> bool:
    return re.match(r"wg-[0-9a-f]{16}/", name) is not None


def owner_of(part_name: str) -> str:
    return part_name.partition("/")[0]


def describe_ranks(ranks: list[int]) -> str:
    shown = ", ".join(map(str, ranks[:10])) + (f" and {len(ranks) - 10} more" if len(ranks) > 10 else "")
    return f"worker {shown}" if len(ranks) == 1 else f"workers {shown}"
