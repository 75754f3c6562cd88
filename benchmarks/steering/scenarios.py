"""The clusters and jobs that are replayed on spot traces."""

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

    def machines(self, at: float) -> float:
        return self.pool.machines(at) if self.pool else math.inf


@dataclass(frozen=True)
class Job:
    arrival: float
    duration: float
    # Of each bundle. A job of several bundles runs and restarts whole.
    gpus: float
    bundles: int = 1


@dataclass(frozen=True)
class Scenario:
    name: str
    fleet: str
    offers: tuple[Offer, ...]
    duration: float
    # In the order of their arrival.
    jobs: tuple[Job, ...] = ()
    # The progress after which a job saves, and how long it loads after a restart. With 0 a restart loses nothing.
    save_seconds: float = 0
    load_seconds: float = 0
    warning_seconds: float = 120
    # A shortage gives no error, as on Kubernetes: the launch waits.
    silent: bool = False

    def next_change(self, at: float) -> float:
        return min([self.duration, *(offer.pool.next_change(at) for offer in self.offers if offer.pool)])

    def floor(self) -> float:
        """The price of a GPU if every job ran from its arrival, on the cheapest type with room, and nothing idled."""
        edges = {at for job in self.jobs for at in (job.arrival, job.arrival + job.duration) if at < self.duration}
        change = 0.0
        while (change := self.next_change(change)) < self.duration:
            edges.add(change)
        paid = served = 0.0
        by_price = sorted(self.offers, key=lambda offer: (offer.gpu_price, offer.gpus))
        for start, end in itertools.pairwise([*sorted(edges), self.duration]):
            room = {offer.name: offer.machines(start) * offer.gpus for offer in by_price}
            for job in (job for job in self.jobs if job.arrival <= start < job.arrival + job.duration):
                for _ in range(job.bundles):
                    offer = next(offer for offer in by_price if job.gpus <= min(offer.gpus, room[offer.name]))
                    room[offer.name] -= job.gpus
                    paid += offer.gpu_price * job.gpus * (end - start)
                    served += job.gpus * (end - start)
        return paid / served if served else math.nan


def standard(family: Family) -> list[Scenario]:
    """A steady job, whose restarts lose nothing."""

    def scenario(fleet: str, sizes: tuple[int, ...]) -> Scenario:
        pools = enumerate(zip(family.pools, itertools.cycle(sizes)))
        spot = [Offer(f"spot-{index:02}", gpus, _SPOT_PRICE, pool) for index, (pool, gpus) in pools]
        offers, jobs = (*spot, Offer("on-demand", 1, 1)), (Job(0, math.inf, 1),) * _GPUS_WANTED
        return Scenario(family.name, fleet, offers, min(family.duration, 7 * DAY), jobs)

    return [scenario("uniform", (1,)), scenario("mixed", (1, 4, 8))]


def hard(family: Family) -> list[Scenario]:
    """The mixed fleet, with one hardship at a time and then with all of them."""
    mixed, rng = standard(family)[1], random.Random(family.name)
    gangs: list[Job] = []
    at = 0.0
    while at < mixed.duration:
        seconds = rng.uniform(1_200, 4 * 3_600)
        gangs += [Job(at, seconds, 1, bundles=8)] * rng.choice((0, 1, 1, 2, 4))
        at += seconds
    singles = tuple(replace(gang, bundles=1) for gang in gangs for _ in range(gang.bundles))
    priced = tuple(replace(o, gpu_price=rng.uniform(0.25, 0.6)) if o.pool else o for o in mixed.offers)
    return [
        replace(mixed, fleet="bursts", jobs=singles),
        replace(mixed, fleet="gangs", jobs=(Job(0, math.inf, 1, bundles=8),) * 2),
        replace(mixed, fleet="prices", offers=priced),
        replace(mixed, fleet="timeouts", silent=True),
        replace(mixed, fleet="all", jobs=tuple(gangs), offers=priced, silent=True),
    ]
