"""One round of Ray's scheduler under a chooser, which may never make demand look less feasible than it is."""

from collections import Counter
from dataclasses import replace
from typing import Any

from nodekeeper.adapter.steering.choosing import Chooser, Tier
from nodekeeper.adapter.steering.messages import launches_of, need_of, requests_for
from nodekeeper.adapter.steering.needs import Need

_VERDICTS = (
    "infeasible_resource_requests",
    "infeasible_gang_resource_requests",
    "infeasible_cluster_resource_constraints",
)


class Passes:
    def __init__(self, scratch: Any) -> None:
        """`scratch` is a second scheduler for trial runs, which must not disturb the timers of Ray's own."""
        self._scratch = scratch
        # The last inputs for which no other order of tiers did better, so that they are not tried again.
        self._hopeless: object = None

    def run(self, scheduler: Any, request: Any, chooser: Chooser, synthetic: Counter[Need]) -> Any:
        """`synthetic` is demand that steering adds. It is never reported as infeasible."""
        request = replace(request, resource_requests=[*request.resource_requests, *requests_for(synthetic)])
        present = chooser.machines.copy()
        reply = _schedule(scheduler, request, chooser, synthetic)
        all_or_nothing = reply.infeasible_cluster_resource_constraints or reply.infeasible_gang_resource_requests
        if chooser.changes_nothing or not (all_or_nothing or (reply.infeasible_resource_requests and chooser.chosen)):
            return reply
        situation = (present, dict(chooser.tiers), request.node_type_configs, request.max_num_nodes, _verdicts(reply))
        if situation == self._hopeless:
            return reply
        # Under max_workers, a few large on-demand machines can hold what many small spot ones cannot.
        level = {name: Tier.OPEN if tier == Tier.FALLBACK else tier for name, tier in chooser.tiers.items()}
        best = reply
        if level != chooser.tiers:
            other = Chooser(level, chosen=chooser.chosen)
            best = min(best, _schedule(self._scratch, request, other, synthetic), key=_shortfall)
        if any(_shortfall(best)) and any(level.values()):
            plain = _schedule(self._scratch, request, Chooser({}), synthetic)
            if _shortfall(plain) < _shortfall(best):
                # Keep what can be launched now, and report as infeasible only what plain Ray would.
                progress = any(chooser.tiers[name].launches for name in launches_of(best))
                best = replace(best, **{name: getattr(plain, name) for name in _VERDICTS}) if progress else plain
        self._hopeless = situation if best is reply else None
        return best


def _schedule(scheduler: Any, request: Any, chooser: Chooser, synthetic: Counter[Need]) -> Any:
    with chooser.in_force():
        reply = scheduler.schedule(request)
    if synthetic:
        ours, theirs = synthetic.copy(), []
        for infeasible in reply.infeasible_resource_requests:
            if ours[need := need_of(infeasible)] > 0:
                ours[need] -= 1
            else:
                theirs.append(infeasible)
        reply.infeasible_resource_requests = theirs
    return reply


def _verdicts(reply: Any) -> list[list[Any]]:
    return [list(getattr(reply, name)) for name in _VERDICTS]


def _shortfall(reply: Any) -> tuple[int, ...]:
    return tuple(len(getattr(reply, name)) for name in reversed(_VERDICTS))
