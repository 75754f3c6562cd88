"""Plain Ray, and Ray under the shipped rule and steerer. Only the database and HTTP are left out."""

import math
from collections import Counter
from types import SimpleNamespace
from typing import Any, cast
from unittest.mock import patch

from benchmarks.spot_replay import START
from benchmarks.steering.requests import Remembering, Requests, holdings, rays, resources
from benchmarks.steering.scenarios import Scenario
from benchmarks.steering.world import News, Node, Orders
from nodekeeper import types
from nodekeeper.adapter.scores import Scores
from nodekeeper.adapter.steering.advice import AdviceCache
from nodekeeper.adapter.steering.messages import launches_of
from nodekeeper.adapter.steering.steerer import Steerer, SteererContext
from service.availability.estimator import PRIOR
from service.availability.failures import FailureCause
from service.availability.rules import Observation, PoolState, TypeState, assess
from service.config.model import SteeringSettings
from service.steering.rules import MOST_RETURNS_AT_ONCE, Candidate, advise, plan_settings, stands_in

SOLD_OUT = FailureCause("capacity", "")


def _orders(reply: Any, drain: dict[str, float]) -> Orders:
    return Orders(dict(launches_of(reply)), tuple(ending.instance_id for ending in reply.to_terminate), drain)


class PlainRay:
    def __init__(self, scenario: Scenario) -> None:
        self._requests, self._scheduler = Requests(scenario), Remembering()
        self._module = rays("instance_manager.subscribers.cloud_resource_monitor")
        self._monitor = self._module.CloudResourceMonitor()
        self._module.logger.disabled = True

    def decide(self, now: float, news: list[tuple[News, Node]], nodes: list[Node], pending: int) -> Orders:
        with patch.object(self._module, "time", SimpleNamespace(time=lambda: START + now)):
            for kind, node in news:
                if kind == "timed_out":
                    self._monitor.allocation_timeout(SimpleNamespace(instance_type=node.offer.name))
                elif kind == "running":
                    self._monitor.allocation_succeeded(SimpleNamespace(instance_type=node.offer.name))
            scores = self._monitor.get_resource_availabilities()
            recoveries = self._monitor.get_recoverable_resource_availabilities()
        return _orders(self._scheduler.schedule(self._requests.make(now, nodes, pending, scores, recoveries)), {})

    def quiet_until(self, now: float, nodes: list[Node]) -> float:
        return math.inf


class Service:
    """The service's rule over states in memory."""

    def __init__(self, scenario: Scenario, settings: SteeringSettings) -> None:
        self._settings = settings
        self._candidates = {
            offer.name: Candidate(
                offer.name,
                PoolState(),
                TypeState(),
                market="spot" if offer.pool else "on_demand",
                priority=bool(offer.pool),
                resources=resources(offer.gpus),
                hourly_cost=offer.gpu_price * offer.gpus,
            )
            for offer in scenario.offers
        }
        self._stand_ins: set[str] = set()
        self.next_opening = math.inf

    def observe(self, seen: Observation) -> None:
        self._candidates[seen.node_type].pool.observe(seen)
        self._candidates[seen.node_type].own.observe(seen)

    def note_launches(self, nodes: list[Node], asked_at: float) -> None:
        candidates = list(self._candidates.values())
        advice = advise(candidates, self._settings, START + asked_at)
        self._stand_ins.update(n.id for n in nodes if stands_in(self._candidates[n.offer.name], candidates, advice))

    def returns(self, nodes: list[Node]) -> dict[str, float]:
        """When each running stand-in is due to go."""
        return {
            node.id: node.running_since + self._settings.return_after_seconds
            for node in nodes
            if self._settings.return_to_spot and node.id in self._stand_ins and node.running_since and not node.ends_at
        }

    def availability(self, now: float, nodes: list[Node]) -> types.Availability:
        advice = advise(list(self._candidates.values()), self._settings, START + now)
        self.next_opening = min((item.until - START for item in advice.values() if item.until), default=math.inf)
        items = [
            {
                **assess(name, None, candidate.pool, candidate.own, 0, START + now).model_dump(),
                "market": candidate.market,
                "hourly_cost": candidate.hourly_cost,
                "steering": advice[name].model_dump(),
            }
            for name, candidate in self._candidates.items()
        ]
        due = [{"cloud_instance_id": key, "held_by": None} for key, at in self.returns(nodes).items() if at <= now]
        plan = {"acting": True, "stand_ins": due, "moves": [], "return_at_once": MOST_RETURNS_AT_ONCE}
        plan |= {"max_workers": None, "max_workers_by_type": {}}
        reply = {"prior": PRIOR, "items": items, "steering": plan_settings(self._settings) | plan}
        return cast(types.Availability, reply)


class SteeredRay:
    def __init__(self, scenario: Scenario, settings: SteeringSettings, work_stays_seconds: float = 0) -> None:
        """`work_stays_seconds` is how much of its grace a stand-in's work uses."""
        self._settings, self._work_stays_seconds = settings, work_stays_seconds
        self._requests, self._service = Requests(scenario), Service(scenario, settings)
        self._names = [offer.name for offer in scenario.offers]
        self._now = self._last_loop = 0.0
        self._nodes: list[Node] = []
        self._counted: set[str] = set()
        self._advice = AdviceCache(60, self._clock)
        self._scores = Scores(self._advice.setbacks, self._clock)
        self.decisions: Counter[str] = Counter()
        sources = self._seconds_left, self._unschedulable, self._catch_up, self._clock, lambda _: holdings(self._nodes)
        context = SteererContext(self._note, *sources)
        self._steerer = Steerer(Remembering(), self._advice, context)

    def decide(self, now: float, news: list[tuple[News, Node]], nodes: list[Node], pending: int) -> Orders:
        self._now, self._nodes = now, nodes
        if launched := [node for node in nodes if node.asked_at == self._last_loop]:
            self._service.note_launches(launched, self._last_loop)
        # As on a head, this loop's news reaches the service only after the scheduler has run.
        self._catch_up()
        self._hear(news)
        scores = self._scores.scores(self._names), self._scores.recoveries()
        reply = self._steerer.schedule(self._requests.make(now, nodes, pending, *scores))
        self._last_loop = now
        ready = [m["cloud_instance_id"] for m in self._steerer.moves or () if m["kind"] == "return" and m["ready"]]
        return _orders(reply, dict.fromkeys(ready, self._work_stays_seconds))

    def quiet_until(self, now: float, nodes: list[Node]) -> float:
        returns = self._service.returns(nodes).values()
        return min(self._service.next_opening, *(at for at in returns if at > now), math.inf) if returns else math.inf

    def _hear(self, news: list[tuple[News, Node]]) -> None:
        at, stuck = START + self._now, self._unschedulable()
        overdue: list[tuple[News, Node]] = [("failed", node) for node in self._nodes if node.id in stuck]
        for kind, node in (*news, *overdue):
            name, request = node.offer.name, f"{node.offer.name} {node.asked_at}"
            if kind == "running":
                self._service.observe(Observation("launched", name, at, requested_at=START + (node.given_at or 0)))
            elif kind == "warned":
                self._service.observe(Observation("preempted", name, at))
            elif request not in self._counted:
                self._counted.add(request)
                self._service.observe(Observation("launch_failed", name, at, cause=SOLD_OUT))
                self._advice.note_setback(name)

    def _catch_up(self) -> None:
        availability = self._service.availability(self._now, self._nodes)
        self._advice.replace(availability, math.inf)
        self._scores.replace(availability)

    def _clock(self) -> float:
        return self._now

    def _note(self, decision: dict[str, Any]) -> None:
        self.decisions[decision["kind"]] += decision["count"]

    def _seconds_left(self) -> dict[str, float]:
        return {node.id: node.ends_at - self._now for node in self._nodes if node.ends_at is not None}

    def _unschedulable(self) -> set[str]:
        latest = self._now - self._settings.unschedulable_seconds
        return {node.id for node in self._nodes if node.given_at is None and node.asked_at <= latest}
