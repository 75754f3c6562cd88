"""A cloud and its jobs in a loop with an autoscaler. It keeps the accounts, and makes no choice of its own."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from benchmarks.steering.scenarios import DAY, Job, Offer, Scenario

LOOP_SECONDS = 10
IDLE_SECONDS = 60
_BOOT_SECONDS = 180
# How long Ray waits for a pod.
_TIMEOUT_SECONDS = 3_600

News = Literal["failed", "timed_out", "running", "warned", "ended"]


@dataclass(eq=False)
class Run:
    """A job that has arrived."""

    id: str
    job: Job
    # One for each bundle. Empty while it waits.
    nodes: list["Node"] = field(default_factory=list)
    # The progress that it had at `resumes_at`, from when it goes on.
    saved: float = 0
    resumes_at: float = 0
    placed_at: float | None = None
    first_placed_at: float | None = None

    def progress(self, now: float) -> float:
        return min(self.job.duration, self.saved + (max(0, now - self.resumes_at) if self.nodes else 0))

    @property
    def ends_at(self) -> float:
        return self.resumes_at + self.job.duration - self.saved if self.nodes else math.inf


@dataclass(eq=False)
class Node:
    id: str
    offer: Offer
    asked_at: float
    # None while the cloud has given no machine.
    given_at: float | None
    running_since: float | None = None
    idle_since: float = 0
    # One for each bundle.
    runs: list[Run] = field(default_factory=list)
    # Set once it drains.
    ends_at: float | None = None
    warned: bool = False

    @property
    def used(self) -> float:
        return round(sum(run.job.gpus for run in self.runs), 4)


@dataclass(frozen=True)
class Orders:
    launch: Mapping[str, int] = field(default_factory=dict)
    terminate: Collection[str] = ()
    # By instance id, how long its work is given.
    drain: Mapping[str, float] = field(default_factory=dict)


class Autoscaler(Protocol):
    def decide(self, now: float, news: list[tuple[News, Node]], nodes: list[Node], waiting: list[Run]) -> Orders: ...

    def quiet_until(self) -> float:
        """When time alone can next change its mind."""


@dataclass(frozen=True)
class Result:
    price: float
    cost: float
    delay: float
    preempted_per_day: float
    moved_per_day: float
    failed_per_hour: float
    # The shares of all that was paid.
    spent_on: dict[str, float]

    @property
    def unserved(self) -> float:
        return 1 - 1 / (1 + self.delay)


class World:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._offers = scenario, {offer.name: offer for offer in scenario.offers}
        self._coming, self._ids = deque(scenario.jobs), map(str, itertools.count())
        self._nodes: list[Node] = []
        self._runs: list[Run] = []
        self._news: list[tuple[News, Node]] = []
        # In GPU seconds.
        self._present = self._done = 0.0
        self._paid: dict[str, float] = dict.fromkeys(("starting", "idle", "on_demand", "spot"), 0.0)
        self._counts: Counter[str] = Counter()

    def run(self, autoscaler: Autoscaler, *, every_loop: bool = False) -> Result:
        """Loops in which nothing can happen are left out, unless `every_loop`."""
        now, duration = 0.0, self._scenario.duration
        while now < duration:
            self._follow_jobs(now)
            self._follow_machines(now)
            waiting = [run for run in self._runs if not (run.nodes or self._place(run, now))]
            news, self._news = self._news, []
            orders = autoscaler.decide(now, news, self._nodes, waiting)
            changed = self._carry_out(orders, now)
            due = now if every_loop or changed else min(autoscaler.quiet_until(), *self._coming_events(now))
            loops = max(1, math.ceil((due - now) / LOOP_SECONDS))
            self._counts["failed"] += loops * sum(kind == "failed" for kind, _ in self._news)
            self._pay(loops * LOOP_SECONDS)
            now += loops * LOOP_SECONDS
        for run in self._runs:
            self._settle(run, now)
        paid, days = sum(self._paid.values()), now / DAY
        price, delay = (paid / self._done, self._present / self._done - 1) if self._done else (math.inf, math.inf)
        rates = self._counts["preempted"] / days, self._counts["moved"] / days, self._counts["failed"] / days / 24
        shares = {name: amount / (paid or 1) for name, amount in self._paid.items()}
        return Result(price, price / self._scenario.floor(), delay, *rates, shares)

    def _coming_events(self, now: float) -> Iterator[float]:
        yield self._scenario.next_change(now)
        yield self._coming[0].arrival if self._coming else math.inf
        yield from (run.ends_at for run in self._runs)
        for node in self._nodes:
            if node.ends_at is not None:
                yield node.ends_at
            elif node.given_at is None:
                yield now
            elif node.running_since is None:
                yield node.given_at + _BOOT_SECONDS
            elif not node.runs and now < node.idle_since + 2 * IDLE_SECONDS:
                yield node.idle_since + IDLE_SECONDS

    def _follow_jobs(self, now: float) -> None:
        while self._coming and self._coming[0].arrival <= now:
            self._runs.append(Run(next(self._ids), self._coming.popleft()))
        for run in [run for run in self._runs if run.ends_at <= now]:
            self._settle(run, now)
            self._unplace(run, now)
            self._runs.remove(run)

    def _settle(self, run: Run, now: float) -> None:
        gpus = run.job.gpus * run.job.bundles
        self._present += gpus * (min(now, run.ends_at) - run.job.arrival)
        self._done += gpus * run.progress(now)

    def _follow_machines(self, now: float) -> None:
        room = {name: offer.machines(now) for name, offer in self._offers.items()}
        timed_out = set()
        # Oldest first, so that the newest are those above a pool's count.
        for node in list(self._nodes):
            if node.ends_at is not None and (now >= node.ends_at or not node.runs):
                self._end(node, now)
            elif node.given_at is None and room[node.offer.name] < 1:
                if now >= node.asked_at + _TIMEOUT_SECONDS:
                    timed_out.add(node.offer.name)
                    self._news.append(("timed_out", node))
                    self._nodes.remove(node)
            elif not node.warned:
                room[node.offer.name] -= 1
                node.given_at = now if node.given_at is None else node.given_at
                if room[node.offer.name] < 0:
                    node.warned = True
                    node.ends_at = min(now + self._scenario.warning_seconds, node.ends_at or math.inf)
                    self._news.append(("warned", node))
                elif node.running_since is None and now >= node.given_at + _BOOT_SECONDS:
                    node.running_since = node.idle_since = now
                    self._news.append(("running", node))
        self._counts["failed"] += len(timed_out)

    def _end(self, node: Node, now: float) -> None:
        self._nodes.remove(node)
        self._news.append(("ended", node))
        for run in dict.fromkeys(node.runs):
            self._counts["preempted" if node.warned else "moved"] += 1
            progress, every = run.progress(now), self._scenario.save_seconds
            run.saved = progress // every * every if every else progress
            self._unplace(run, now)

    def _unplace(self, run: Run, now: float) -> None:
        for node in run.nodes:
            node.runs.remove(run)
            node.idle_since = now
        run.nodes = []

    def _place(self, run: Run, now: float) -> bool:
        """As Ray does: on the least used machine, where all under half count as empty, and then on the oldest."""
        used = {node: node.used for node in self._nodes if node.running_since is not None and node.ends_at is None}
        chosen = []
        for _ in range(run.job.bundles):
            shares = {n: gpus / n.offer.gpus for n, gpus in used.items() if gpus + run.job.gpus <= n.offer.gpus + 1e-6}
            if not shares:
                return False
            chosen.append(min(shares, key=lambda node: shares[node] * (shares[node] >= 0.5)))
            used[chosen[-1]] += run.job.gpus
        for node in chosen:
            node.runs.append(run)
        run.resumes_at = now if run.placed_at is None else now + self._scenario.load_seconds
        run.nodes, run.placed_at, run.first_placed_at = chosen, now, run.first_placed_at or now
        return True

    def _carry_out(self, orders: Orders, now: float) -> bool:
        """Returns whether that changed anything."""
        ending = [node for node in self._nodes if node.id in orders.terminate]
        self._counts["failed"] += len({node.offer.name for node in ending if node.given_at is None})
        for node in ending:
            self._end(node, now)
        draining = [node for node in self._nodes if node.id in orders.drain and node.ends_at is None]
        for node in draining:
            node.ends_at = now + orders.drain[node.id]
        count = len(self._nodes)
        for name, wanted in orders.launch.items():
            offer = self._offers[name]
            room = offer.machines(now) - sum(n.offer is offer and n.given_at is not None for n in self._nodes)
            nodes = [Node(next(self._ids), offer, now, now if index < room else None) for index in range(wanted)]
            self._nodes += [node for node in nodes if node.given_at is not None or self._scenario.silent]
            if nodes[-1].given_at is None and not self._scenario.silent:
                self._news.append(("failed", nodes[-1]))
        return bool(ending or draining or len(self._nodes) > count)

    def _pay(self, seconds: float) -> None:
        for node in (node for node in self._nodes if node.given_at is not None):
            gpu_price, used = node.offer.gpu_price * seconds, node.used
            self._paid["starting" if node.running_since is None else "idle"] += gpu_price * (node.offer.gpus - used)
            self._paid["spot" if node.offer.pool else "on_demand"] += gpu_price * used
