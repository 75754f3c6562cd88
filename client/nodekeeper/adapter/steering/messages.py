"""Ray's scheduling request, read as plain data, and its messages made from plain data."""

import re
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from nodekeeper.adapter.steering.needs import Need, Room

WAITING = ("QUEUED", "REQUESTED", "ALLOCATED")
COMING = (*WAITING, "RAY_INSTALLING")
# These belong to one node or one placement group. No other machine could offer them.
_IMMOVABLE = re.compile(r"^node:|^object_store_memory$|_group_(?:\d+_)?[0-9a-f]{36}$")


@cache
def protos(name: str) -> Any:
    return import_module(f"ray.core.generated.{name}_pb2")


@cache
def _status_names() -> dict[int, str]:
    return {number: name for name, number in protos("instance_manager").Instance.InstanceStatus.items()}


@dataclass
class Machine:
    id: str
    node_type: str
    status: str
    # Ray's own `AutoscalerInstance`.
    source: Any

    @property
    def counts(self) -> bool:
        """Whether Ray's scheduler counts it toward its type's number."""
        return self.status in (*COMING, "RAY_STOP_REQUESTED") or self.running

    @property
    def running(self) -> bool:
        return self.status == "RAY_RUNNING" and self.source.ray_node is not None

    @property
    def busy(self) -> bool:
        return self.running and self.source.ray_node.status == protos("autoscaler").NodeStatus.RUNNING

    @property
    def idle_seconds(self) -> float:
        return float(self.source.ray_node.idle_duration_ms / 1_000) if self.running else 0

    @property
    def draining(self) -> bool:
        """Still true after the machine is gone, as its work restarts only when the GCS marks the node dead."""
        node = self.source.ray_node
        return node is not None and node.status == protos("autoscaler").NodeStatus.DRAINING

    @property
    def node_id(self) -> str:
        return str(self.source.im_instance.node_id)

    @property
    def labels(self) -> Mapping[str, str]:
        return dict(self.source.ray_node.labels)

    @property
    def used(self) -> dict[str, float]:
        node = self.source.ray_node
        return {name: n - node.available_resources.get(name, 0) for name, n in _movable(node.total_resources).items()}

    def room(self, node_types: Mapping[str, Any], *, empty: bool = False) -> Room:
        """Its free resources or, with `empty`, all of them, which is what a constraint counts."""
        if not self.running:
            return empty_room(node_types[self.node_type]) if self.node_type in node_types else Room({}, {})
        node = self.source.ray_node
        return Room(dict(node.total_resources if empty else node.available_resources), self.labels)


def machines_of(request: Any) -> list[Machine]:
    names = _status_names()
    records = ((item.im_instance, item) for item in request.current_instances if item.im_instance is not None)
    return [Machine(own.instance_id, own.instance_type, names.get(own.status, ""), item) for own, item in records]


def empty_room(node_type: Any) -> Room:
    return Room(dict(node_type.resources), node_type.labels)


def _movable(resources: Mapping[str, float]) -> dict[str, float]:
    return {name: amount for name, amount in resources.items() if not _IMMOVABLE.search(name)}


def need_of(request: Any) -> Need:
    not_in = protos("common").LABEL_OPERATOR_NOT_IN
    selectors = tuple(
        tuple((rule.label_key, rule.operator == not_in, tuple(rule.label_values)) for rule in choice.label_constraints)
        for choice in request.label_selectors
    )
    return Need.of(_movable(request.resources_bundle), selectors if any(selectors) else ())


def counted_needs(entries: Iterable[Any]) -> Counter[Need]:
    needs: Counter[Need] = Counter()
    for entry in entries:
        needs[need_of(entry.request)] += entry.count
    del needs[Need(())]
    return +needs


def bundles_of(gang: Any) -> list[Any]:
    """A placement group's bundles. Those that must share a node are merged into one."""
    choices, util = (
        getattr(gang, "bundle_selectors", None),
        import_module("ray.autoscaler.v2.utils").ResourceRequestUtil,
    )
    return list(util.combine_requests_with_affinity(choices[0].resource_requests if choices else gang.requests))


def pending_needs(request: Any) -> Counter[Need]:
    """What pending tasks, actors and placement groups need."""
    needs = counted_needs(request.resource_requests)
    needs.update(need_of(bundle) for gang in request.gang_resource_requests for bundle in bundles_of(gang))
    return needs


def constraint_needs(request: Any) -> Counter[Need]:
    return counted_needs(entry for item in request.cluster_resource_constraints for entry in item.resource_requests)


def requests_for(needs: Counter[Need]) -> list[Any]:
    def message(need: Need) -> dict[str, Any]:
        operators = {False: "LABEL_OPERATOR_IN", True: "LABEL_OPERATOR_NOT_IN"}
        selectors = [
            {"label_constraints": [{"label_key": k, "operator": operators[n], "label_values": v} for k, n, v in rules]}
            for rules in need.selectors
        ]
        return {"resources_bundle": dict(need.resources), "label_selectors": selectors}

    by_count = protos("autoscaler").ResourceRequestByCount
    return [by_count(request=message(need), count=count) for need, count in needs.items()]


def constraints_for(needs: Counter[Need]) -> list[Any]:
    return [protos("autoscaler").ClusterResourceConstraint(resource_requests=requests_for(needs))] if needs else []


def launches_of(reply: Any) -> Counter[str]:
    launches: Counter[str] = Counter()
    for launch in reply.to_launch:
        launches[launch.instance_type] += launch.count
    return launches


def launch_requests(launches: Counter[str]) -> list[Any]:
    launch = protos("instance_manager").LaunchRequest
    return [
        launch(instance_type=name, count=count, id=str(uuid.uuid4()), request_ts_ms=time.time_ns() // 10**6)
        for name, count in launches.items()
    ]


def is_for_idleness(termination: Any) -> bool:
    return bool(termination.cause == protos("instance_manager").TerminationRequest.Cause.IDLE)


def cancellation(machine: Machine, details: str) -> Any:
    """The request that cancels a launch which has no Ray node yet."""
    termination = protos("instance_manager").TerminationRequest
    about = {"instance_id": machine.id, "instance_type": machine.node_type, "instance_status": machine.status}
    return termination(id=str(uuid.uuid4()), cause="IDLE", details=details, **about)
