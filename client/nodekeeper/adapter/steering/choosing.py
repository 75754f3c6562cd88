"""The order in which Ray's scheduler is offered node types.

Ray picks one node at a time, the best fit among all types. We show it the types in tiers, and it picks the best fit
of the first tier that can take any work. Every type is in some tier, so a gang or a constraint can span tiers, and no
cap is lowered. Launches that then fall to a closed type are dropped afterwards.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from importlib import import_module
from itertools import chain
from typing import Any

from nodekeeper.adapter.steering.messages import need_of, protos
from nodekeeper.adapter.steering.needs import Need

_Pick = Callable[..., tuple[Any, list[Any], list[Any]]]


class Tier(IntEnum):
    OPEN = 0
    FALLBACK = 1
    # Resting, but due for a retry: it is launched if no earlier tier can take the work.
    DUE = 2
    RESTING = 3
    BLOCKED = 4
    # On-demand that may not stand in yet, or not at its price. It gets only what no other type could hold.
    HELD = 5

    @property
    def launches(self) -> bool:
        return self not in (Tier.RESTING, Tier.BLOCKED)


@dataclass
class Chooser:
    tiers: Mapping[str, Tier]
    on_demand: frozenset[str] = frozenset()
    # The group of each type that takes turns with equal types, and each type's number of machines.
    turns: Mapping[str, object] = field(default_factory=dict)
    machines: Counter[str] = field(default_factory=Counter)
    # When each DUE type was last tried, so that retries rotate and do not all go to the best fit.
    tried_at: Mapping[str, float] = field(default_factory=dict)
    # By node type, the work for which it was chosen.
    chosen: defaultdict[str, set[Need]] = field(default_factory=lambda: defaultdict(set))

    @property
    def changes_nothing(self) -> bool:
        return not self.turns and not any(self.tiers.values())

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Patch the class, since Ray's scheduler calls this static method by its class's name."""
        scheduler = import_module("ray.autoscaler.v2.scheduler").ResourceDemandScheduler
        original = scheduler._sched_best_node
        scheduler._sched_best_node = staticmethod(lambda *arguments: self._pick(original, *arguments))
        try:
            yield
        finally:
            scheduler._sched_best_node = staticmethod(original)

    def _pick(self, pick: _Pick, requests: list[Any], nodes: list[Any], *more: Any) -> tuple[Any, list[Any], list[Any]]:
        buying = not any(node.im_instance_id or any(node.sched_requests.values()) for node in nodes)
        groups, unreal = (self._offers(nodes), []) if buying else self._homes(nodes)
        last_resort = None
        for index, group in enumerate(groups):
            best, unplaced, others = pick(requests, list(group), *more)
            if best is None:
                continue
            choice = best, unplaced, list(chain(*groups[:index], others, *groups[index + 1 :], unreal))
            if not buying:
                return choice
            if not _wastes_gpus(best):
                return self._buy(choice)
            last_resort = last_resort or choice
        return self._buy(last_resort) if last_resort else (None, requests, nodes)

    def _offers(self, nodes: list[Any]) -> list[list[Any]]:
        tiers: defaultdict[tuple[Tier, float, bool], list[Any]] = defaultdict(list)
        fewest: dict[object, int] = {}
        for node in nodes:
            if (group := self.turns.get(node.node_type)) is not None:
                fewest[group] = min(fewest.get(group, 2**31), self.machines[node.node_type])
        for node in nodes:
            group = self.turns.get(node.node_type)
            out_of_turn = group is not None and self.machines[node.node_type] > fewest[group]
            tiers[self.tiers.get(node.node_type, Tier.OPEN), self.tried_at.get(node.node_type, 0), out_of_turn].append(
                node
            )
        return [tiers[key] for key in sorted(tiers)]

    def _homes(self, nodes: list[Any]) -> tuple[list[list[Any]], list[Any]]:
        """Group the machines that may take work by preference. Also returns planned ones of closed types."""
        running = protos("instance_manager").Instance.RAY_RUNNING
        groups: list[list[Any]] = [[], [], []]
        unreal = []
        for node in nodes:
            if not (node.im_instance_id or self.tiers.get(node.node_type, Tier.OPEN).launches):
                unreal.append(node)
            elif not self.on_demand:
                groups[0].append(node)
            else:
                # Fill running spot machines first, then running on-demand ones, then the rest, so on-demand goes idle.
                groups[2 if node.im_instance_status != running else node.node_type in self.on_demand].append(node)
        return [group for group in groups if group], unreal

    def _buy(self, choice: tuple[Any, list[Any], list[Any]]) -> tuple[Any, list[Any], list[Any]]:
        node = choice[0]
        self.machines[node.node_type] += 1
        self.chosen[node.node_type].update(need_of(work[0]) for work in node.sched_requests.values() if work)
        return choice


def _wastes_gpus(node: Any) -> bool:
    work = (request for requests in node.sched_requests.values() for request in requests)
    return node.total_resources.get("GPU", 0) > 0 and not any("GPU" in request.resources_bundle for request in work)
