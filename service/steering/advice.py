"""The rule's advice for a cluster as it is stored, and the events for each change in it."""

from collections import defaultdict
from functools import cached_property

from sqlalchemy import or_, select

from schemas.availability import NodeTypeAvailability, Score
from schemas.clusters import NodeTypeLimits
from schemas.fields import format_time
from schemas.steering import Steering
from service.availability.scores import read_states, scores_of
from service.clusters.facts import Fact, cluster_limits, market_of
from service.clusters.machines import machine_of
from service.costs.prices import price_of
from service.costs.quotes import hourly_cost
from service.database.batches import PerCluster
from service.database.change import Change, View
from service.instances.tables import instances
from service.steering.rules import Candidate, advise, preferred_to

_UNKNOWN_TYPE = NodeTypeLimits()
_JOINED = PerCluster(
    select(instances.c.instance_type, instances.c.created_at).where(
        or_(instances.c.status == "RAY_RUNNING", instances.c.status == "RAY_STOPPING"),
        instances.c.superseded_by.is_(None),
    ),
    instances.c.cluster,
)


class Advice:
    def __init__(self, view: View, at: float | None = None) -> None:
        self._view, self._at = view, view.now if at is None else at
        self.states, self.limits = read_states(view), cluster_limits(view)
        self.candidates = {name: self._candidate(name) for name in sorted(self.states)}

    def _candidate(self, name: str) -> Candidate:
        config, limits = self._view.config, self.limits.node_types.get(name, _UNKNOWN_TYPE)
        retired = bool(self.limits.node_types) and name not in self.limits.node_types
        return Candidate(
            name,
            *self.states[name],
            market=market_of(config, self.limits, name),
            priority=limits.priority,
            resources=limits.resources,
            hourly_cost=hourly_cost(self._view, name),
            launchable=limits.max_workers != 0 and not retired,
        )

    @cached_property
    def steering(self) -> dict[str, Steering]:
        return advise(list(self.candidates.values()), self._view.config.steering, self._at)

    def items(self) -> list[NodeTypeAvailability]:
        """Best first."""
        return [self._present(score) for score in scores_of(self._view, self.states, self._at)]

    def _present(self, score: Score) -> NodeTypeAvailability:
        candidate = self.candidates[score.node_type]
        machine = machine_of(self._view.config, self.limits, score.node_type)
        return NodeTypeAvailability(
            **dict(score),
            market=candidate.market,
            steering=self.steering[score.node_type],
            resources=dict(candidate.resources or {}),
            hourly_cost=candidate.hourly_cost,
            price=price_of(self._view, score.node_type),
            instance_type=machine.instance_type,
            region=machine.region,
            preemptions_per_hour=self._preemptions_per_hour(candidate),
            launchable=candidate.launchable,
        )

    def _preemptions_per_hour(self, candidate: Candidate) -> float:
        lifetimes = candidate.pool.lifetimes
        return lifetimes.preemptions and lifetimes.preemptions_per_hour(self._at, self._ages[candidate.name])

    @cached_property
    def _ages(self) -> dict[str, list[float]]:
        ages = defaultdict(list)
        for node_type, created_at in self._view.rows(_JOINED):
            ages[node_type].append(self._at - created_at)
        return ages

    def item(self, node_type: str) -> NodeTypeAvailability:
        return next(item for item in self.items() if item.node_type == node_type)


class Announced(Fact):
    key = "steering"

    # The state of each node type that is not open.
    states: dict[str, str] = {}
    # The types that can stand in for spot. Launches of any other type can skip computing the advice.
    on_demand: list[str] = []

    @classmethod
    def of(cls, advice: Advice) -> "Announced":
        candidates = list(advice.candidates.values())
        return cls(
            states={name: item.state for name, item in advice.steering.items() if item.state != "open"},
            on_demand=[candidate.name for candidate in candidates if preferred_to(candidate, candidates)],
        )


def announce_changes(change: Change) -> Advice:
    advice, before = Advice(change), Announced.load(change)
    if (now := Announced.of(advice)) != before:
        now.save(change)
    for name, item in advice.steering.items():
        if item.state != (previous := before.states.get(name, "open")):
            until = None if item.until is None else format_time(item.until)
            data = {"node_type": name, "state": item.state, "previous": previous, "reason": item.reason, "until": until}
            change.emit("steering.changed", data)
            change.wake("agent")
    return advice
