"""The advice for Ray's scheduler: the service's latest, plus failures that it has not heard of yet."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from nodekeeper import types


@dataclass(frozen=True)
class TypeAdvice:
    state: str = "open"
    reason: str = ""
    market: str | None = None
    pool: str | None = None
    too_dear: bool = False
    hourly_cost: float | None = None
    preemptions_per_hour: float = 0
    # Its latest outcome was a failure or a preemption, though its rest may be over.
    doubtful: bool = False
    # Its last launch failed on a quota, a permission or a setting, so frequent retries will not help.
    refused: bool = False
    # Its nodes keep arriving sick.
    sickly: bool = False


@dataclass(frozen=True)
class Guidance:
    plan: types.SteeringPlan
    node_types: Mapping[str, TypeAdvice]

    def __getitem__(self, node_type: str) -> TypeAdvice:
        return self.node_types.get(node_type, _UNSEEN)

    def resting_too(self, names: Collection[str], reason: str, *, with_pools: bool = False) -> "Guidance":
        pools = {self[name].pool for name in names if with_pools} - {None}
        affected = {*names, *(name for name, advice in self.node_types.items() if advice.pool in pools)}
        resting = {
            name: replace(self[name], state="resting", reason=reason)
            for name in affected
            if self[name].state in ("open", "fallback")
        }
        return Guidance(self.plan, {**self.node_types, **resting}) if resting else self


_UNSEEN = TypeAdvice()


class AdviceCache:
    """The advice expires, so that steering stops during an outage of the service."""

    def __init__(self, lifetime_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._lifetime_seconds, self._clock = lifetime_seconds, clock
        self._known: tuple[Guidance, float] | None = None
        # By node type, the time of its latest setback that the service has not heard of.
        self.setbacks: dict[str, float] = {}

    def note_setback(self, node_type: str) -> None:
        """Noted locally, as the scheduler chooses again in the same loop, before the service could reply."""
        self.setbacks[node_type] = self._clock()

    def replace(self, availability: types.Availability, complete_as_of: float) -> None:
        """`complete_as_of` is a time by which the service had been sent every update."""
        if not (plan := availability["steering"])["enabled"]:
            self._known = None
        else:
            self._known = (
                Guidance(plan, {item["node_type"]: _read(item) for item in availability["items"]}),
                self._clock(),
            )
        for name, at in list(self.setbacks.items()):
            if at < complete_as_of:
                del self.setbacks[name]

    def confirm(self, at: float) -> None:
        """Note that the advice was still current at this time, as the service had announced no change."""
        if (known := self._known) is not None:
            self._known = known[0], max(known[1], at)

    def current(self) -> Guidance | None:
        if (known := self._known) is None or self._clock() > known[1] + self._lifetime_seconds:
            return None
        return known[0].resting_too(list(self.setbacks), "It has just had a setback.", with_pools=True)


def _read(item: types.NodeTypeAvailability) -> TypeAdvice:
    steering, failure = item["steering"], item["last_failure"]
    refused = failure is not None and failure["kind"] not in ("capacity", "unknown") and item["cause"] == "launch"
    about = item["market"], item["pool"], steering["too_dear"], item["hourly_cost"], item["preemptions_per_hour"]
    signs = bool(item["cause"]), refused, item["cause"] == "health"
    return TypeAdvice(steering["state"], steering["reason"], *about, *signs)
