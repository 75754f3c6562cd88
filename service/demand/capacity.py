"""What is known not to fit a cluster. Every bound here errs toward "it may fit"."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from nodekeeper.protocol.shapes import UNITS, Shape, parse_selector, to_units
from schemas.clusters import AutoscalerReport
from schemas.limits import AMOUNT

# A node gets these when it starts, whatever its type declares.
_UNDECLARED = ("memory", "object_store_memory", "node:", "accelerator_type:")


@dataclass(frozen=True)
class NodeSize:
    # None when unknown: anything may fit.
    units: Mapping[str, int] | None
    labels: Mapping[str, str] | None
    # True for a node type, false for a node as it runs.
    declared: bool = True

    @classmethod
    def of(cls, resources: Mapping[str, float], labels: Mapping[str, str] | None, declared: bool = True) -> "NodeSize":
        return cls({name: to_units(amount) for name, amount in resources.items()} or None, labels, declared)

    def amount(self, name: str) -> float:
        if self.units is None or (self.declared and name not in self.units and name.startswith(_UNDECLARED)):
            return math.inf
        return self.units.get(name, 0)

    def room_for(self, shape: Shape) -> float:
        if not all(self._may_match(key, text) for key, text in shape.selector):
            return 0
        amounts = ((self.amount(name), units) for name, units in shape.resources)
        return min((have // units for have, units in amounts if have != math.inf), default=math.inf)

    def is_in_doubt(self, shape: Shape) -> bool:
        """Whether the shape's fit depends on a label or a resource amount that is not known."""
        unknown_label = any(key not in (self.labels or {}) for key, _ in shape.selector)
        return unknown_label or any(self.amount(name) == math.inf for name, _ in shape.resources)

    def _may_match(self, key: str, text: str) -> bool:
        if self.labels is None or (self.declared and key not in self.labels and key.startswith("ray.io/")):
            return True
        negated, values = parse_selector(text)
        return (self.labels.get(key) in values) != negated


class Capacity:
    def __init__(self, limits: AutoscalerReport, head_resources: Mapping[str, float]) -> None:
        self._known = bool(limits.node_types)
        self._max_workers = math.inf if limits.max_workers is None else limits.max_workers
        self._workers: list[tuple[NodeSize, float]] = []
        self._head = NodeSize.of(head_resources, None) if head_resources else None
        for name, node_type in limits.node_types.items():
            # A type that says nothing of its resources may say nothing of its labels either.
            machine = NodeSize.of(node_type.resources, node_type.labels if node_type.resources else None)
            self._workers.append((machine, math.inf if node_type.max_workers is None else node_type.max_workers))
            if name == limits.head_node_type and self._head is None:
                self._head = machine
        self.most_bundles = cache(self._most_bundles)
        self.most_units = cache(lambda name: self._most(lambda machine: machine.amount(name)))

    def _most_bundles(self, shape: Shape) -> float:
        # A job's request may exceed the largest amount that a Ray node can have.
        if any(units > AMOUNT * UNITS for _, units in shape.resources):
            return 0
        return self._most(lambda machine: machine.room_for(shape))

    def _most(self, per_node: Callable[[NodeSize], float]) -> float:
        """The largest total that the head and `max_workers` nodes could have."""
        if not self._known:
            return math.inf
        total = per_node(self._head) if self._head else 0
        nodes_left = self._max_workers
        for value, most_nodes in sorted(((per_node(m), most) for m, most in self._workers), reverse=True):
            nodes = min(most_nodes, nodes_left)
            if value and nodes:
                total += value * nodes
                if total == math.inf:
                    break
                nodes_left -= nodes
        return total
