"""The clusters and jobs that are replayed on a family of traces."""

import bisect
import itertools
import math
import random
from dataclasses import dataclass, replace

from benchmarks.spot_replay import Family, Pool

DAY = 86_400
_GPUS_WANTED = 16
_SPOT_PRICE = 1 / 3


@dataclass(frozen=True)
class Offer:
    """A node type. Without a pool it is on-demand, and never short."""

    name: str
    gpus: int
    gpu_price: float
    pool: Pool | None = None

    def has_capacity(self, at: float) -> bool:
        return self.pool is None or self.pool.has_capacity(at)


@dataclass(frozen=True)
class Scenario:
    family: str
    fleet: str
    offers: tuple[Offer, ...]
    duration: float
    # From each of these times on, this many GPUs are wanted.
    demand: tuple[tuple[float, int], ...] = ((0, _GPUS_WANTED),)
    # Work runs only in whole placement groups of this many GPUs.
    gang: int = 1
    # A shortage gives no error, as on Kubernetes: the launch waits.
    silent: bool = False

    def wanted(self, at: float) -> int:
        return self.demand[bisect.bisect_right(self.demand, (at, math.inf)) - 1][1]

    def floor(self, at: float) -> float:
        return min(offer.gpu_price for offer in self.offers if offer.has_capacity(at))

    def next_change(self, at: float) -> float:
        index = bisect.bisect_right(self.demand, (at, math.inf))
        changes = [offer.pool.next_change(at) for offer in self.offers if offer.pool]
        return min(self.duration, *changes, *(start for start, _ in self.demand[index : index + 1]))


def standard(family: Family) -> list[Scenario]:
    def scenario(fleet: str, sizes: tuple[int, ...]) -> Scenario:
        pools = enumerate(zip(family.pools, itertools.cycle(sizes)))
        spot = [Offer(f"spot-{index:02}", gpus, _SPOT_PRICE, pool) for index, (pool, gpus) in pools]
        return Scenario(family.name, fleet, (*spot, Offer("on-demand", 1, 1)), min(family.duration, 7 * DAY))

    return [scenario("uniform", (1,)), scenario("mixed", (1, 4, 8))]


def hard(family: Family) -> list[Scenario]:
    """The mixed fleet, with one hardship at a time and then with all of them."""
    mixed, rng = standard(family)[1], random.Random(family.name)
    demand, at = [], 0.0
    while at < mixed.duration:
        demand.append((at, rng.choice((0, 8, 8, 16, 32))))
        at += rng.uniform(1_200, 4 * 3_600)
    priced = tuple(replace(o, gpu_price=rng.uniform(0.25, 0.6)) if o.pool else o for o in mixed.offers)
    return [
        replace(mixed, fleet="bursts", demand=tuple(demand)),
        replace(mixed, fleet="gangs", gang=8),
        replace(mixed, fleet="prices", offers=priced),
        replace(mixed, fleet="timeouts", silent=True),
        replace(mixed, fleet="all", demand=tuple(demand), gang=8, offers=priced, silent=True),
    ]
