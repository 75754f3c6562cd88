"""A cloud and a job in a loop with an autoscaler. It keeps the accounts, and makes no choice of its own."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from benchmarks.steering.scenarios import DAY, Offer, Scenario

LOOP_SECONDS = 10
IDLE_SECONDS = 60
_BOOT_SECONDS = 180
_WARNING_SECONDS = 120
# How long Ray waits for a pod.
_TIMEOUT_SECONDS = 3_600

News = Literal["failed", "timed_out", "running", "warned"]


@dataclass(eq=False)
class Node:
    id: str
    offer: Offer
    asked_at: float
    # None while the cloud has given no machine.
    given_at: float | None
    running_since: float | None = None
    idle_since: float = 0
    used: int = 0
    # Set once it drains.
    ends_at: float | None = None
    warned: bool = False


@dataclass(frozen=True)
class Orders:
    launch: Mapping[str, int] = field(default_factory=dict)
    terminate: Collection[str] = ()
    # By instance id, how long its work stays.
    drain: Mapping[str, float] = field(default_factory=dict)


class Autoscaler(Protocol):
    def decide(self, now: float, news: list[tuple[News, Node]], nodes: list[Node], pending: int) -> Orders: ...

    def quiet_until(self, now: float, nodes: list[Node]) -> float:
        """When time alone can next change its mind about a cluster at rest."""


@dataclass(frozen=True)
class Result:
    unserved: float
    cost: float
    failed_per_hour: float
    moves_per_day: float


class World:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._offers = scenario, {offer.name: offer for offer in scenario.offers}
        self._nodes: list[Node] = []
        self._news: list[tuple[News, Node]] = []
        self._ids = map(str, itertools.count())
        self._wanted = self._served = self._paid = self._floor = 0.0
        self._failures = self._moves = 0

    def run(self, autoscaler: Autoscaler, *, every_loop: bool = False) -> Result:
        """Loops in which nothing can happen are left out, unless `every_loop`."""
        now, scenario = 0.0, self._scenario
        while now < scenario.duration:
            self._advance(now)
            pending = self._place_work(now)
            news, self._news = self._news, []
            orders = autoscaler.decide(now, news, self._nodes, pending)
            self._carry_out(orders, now)
            wake = now + LOOP_SECONDS
            if not (every_loop or news or pending or orders != Orders()) and all(self._rests(now)):
                due = min(scenario.next_change(now), autoscaler.quiet_until(now, self._nodes))
                wake = max(wake, math.ceil(due / LOOP_SECONDS) * LOOP_SECONDS)
            self._account(now, wake - now)
            now = wake
        if not self._served:
            return Result(1.0 if self._wanted else 0.0, 0.0, self._failures / now * 3_600, 0.0)
        cost = self._paid / self._served / (self._floor / self._wanted)
        return Result(1 - self._served / self._wanted, cost, self._failures / now * 3_600, self._moves / now * DAY)

    def _rests(self, now: float) -> list[bool]:
        """An idle machine that has long been let be is spare."""
        return [
            node.running_since is not None
            and node.ends_at is None
            and (node.used > 0 or now > node.idle_since + 3 * IDLE_SECONDS)
            for node in self._nodes
        ]

    def _advance(self, now: float) -> None:
        short = {offer.name for offer in self._scenario.offers if not offer.has_capacity(now)}
        timed_out = set()
        for node in list(self._nodes):
            if node.given_at is None:
                if node.offer.name not in short:
                    node.given_at = now
                elif now >= node.asked_at + _TIMEOUT_SECONDS:
                    timed_out.add(node.offer.name)
                    self._news.append(("timed_out", node))
                    self._nodes.remove(node)
            elif node.ends_at is not None and (now >= node.ends_at or (node.running_since and not node.used)):
                self._moves += node.used
                self._nodes.remove(node)
            elif node.offer.name in short and not node.warned:
                node.warned, node.ends_at = True, now + _WARNING_SECONDS
                self._news.append(("warned", node))
            elif node.running_since is None and now >= node.given_at + _BOOT_SECONDS:
                node.running_since = node.idle_since = now
                self._news.append(("running", node))
        self._failures += len(timed_out)

    def _place_work(self, now: float) -> int:
        """Work stays where it is until its machine ends. Returns how much has no place."""
        pending = self._scenario.wanted(now) - sum(node.used for node in self._nodes)
        for node in self._nodes if pending > 0 else reversed(self._nodes):
            room = node.offer.gpus - node.used if node.running_since is not None and node.ends_at is None else 0
            if change := max(-node.used, min(pending, room)):
                node.used, node.idle_since, pending = node.used + change, now, pending - change
        return pending

    def _carry_out(self, orders: Orders, now: float) -> None:
        self._failures += len({n.offer.name for n in self._nodes if n.given_at is None and n.id in orders.terminate})
        self._nodes[:] = [node for node in self._nodes if node.id not in orders.terminate]
        for node in self._nodes:
            if node.id in orders.drain and node.ends_at is None:
                node.ends_at = now + orders.drain[node.id]
        for name, count in orders.launch.items():
            offer = self._offers[name]
            nodes = [Node(next(self._ids), offer, now, now if offer.has_capacity(now) else None) for _ in range(count)]
            if offer.has_capacity(now) or self._scenario.silent:
                self._nodes += nodes
            else:
                self._failures += 1
                self._news.append(("failed", nodes[0]))

    def _account(self, now: float, seconds: float) -> None:
        scenario, placed = self._scenario, sum(node.used for node in self._nodes)
        self._wanted += scenario.wanted(now) * seconds
        self._floor += scenario.wanted(now) * scenario.floor(now) * seconds
        self._served += (placed - placed % scenario.gang) * seconds
        self._paid += seconds * sum(n.offer.gpus * n.offer.gpu_price for n in self._nodes if n.given_at is not None)
