"""One round of the autoscaler, as steering sees it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nodekeeper import types
from nodekeeper.adapter.steering import messages
from nodekeeper.adapter.steering.advice import Guidance
from nodekeeper.adapter.steering.choosing import Chooser, Tier
from nodekeeper.adapter.steering.messages import Machine
from nodekeeper.adapter.steering.needs import Need


def within_limits(request: Any, plan: types.SteeringPlan, machines: list[Machine]) -> Any:
    """Apply the config's `max_workers`, but never below the present count, or Ray would end running machines."""
    present = Counter(machine.node_type for machine in machines if machine.counts)
    node_types, total = dict(request.node_type_configs), request.max_num_nodes
    for name, most in plan["max_workers_by_type"].items():
        if config := node_types.get(name):
            most = min(config.max_worker_nodes, max(most, present[name]))
            least = min(config.min_worker_nodes, most)
            node_types[name] = replace(config, min_worker_nodes=least, max_worker_nodes=most)
    if (workers := plan["max_workers"]) is not None:
        # Ray counts the head too.
        most = max(workers + 1, present.total())
        total = most if total is None else min(total, most)
    return replace(request, node_type_configs=node_types, max_num_nodes=total)


@dataclass
class Round:
    request: Any
    guidance: Guidance
    now: float
    # All machines but the launches that hang.
    machines: list[Machine]
    present: Counter[str]
    hanging: Counter[str]
    pending: Counter[Need]
    warned: Counter[Need]
    spare: Counter[Need]
    launches: Counter[str] = field(default_factory=Counter)

    @property
    def room(self) -> int:
        """How many more machines `max_workers` allows. A launch that hangs may yet land."""
        most: int | None = self.request.max_num_nodes
        return 2**31 if most is None else max(0, most - self.present.total() - self.hanging.total())

    @property
    def node_types(self) -> Mapping[str, Any]:
        configs: Mapping[str, Any] = self.request.node_type_configs
        return configs

    def as_ray_is_to_see(self, chooser: Chooser) -> Any:
        """Lower `min_workers` of closed types, or Ray would place demand on machines that will never be launched."""
        node_types = {
            name: config
            if chooser.tiers[name].launches and chooser.tiers[name] != Tier.DUE
            else replace(config, min_worker_nodes=min(config.min_worker_nodes, self.present[name]))
            for name, config in self.node_types.items()
        }
        instances = [machine.source for machine in self.machines] if self.hanging else self.request.current_instances
        return replace(self.request, node_type_configs=node_types, current_instances=instances)

    def is_crowded_out(self, reply: Any) -> bool:
        """Whether work that some type could hold has found `max_workers` used up."""
        if messages.launches_of(reply).total() < self.room:
            return False
        gangs = (bundle for gang in reply.infeasible_gang_resource_requests for bundle in messages.bundles_of(gang))
        needs = {*map(messages.need_of, (*reply.infeasible_resource_requests, *gangs))}
        needs.update(messages.constraint_needs(self.request) if reply.infeasible_cluster_resource_constraints else ())
        return any(messages.empty_room(config).holds(need) for config in self.node_types.values() for need in needs)
