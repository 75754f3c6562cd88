"""The replay's machines and work as Ray's own messages, and Ray's scheduler with a memory."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from benchmarks.steering.scenarios import Scenario
from benchmarks.steering.world import IDLE_SECONDS, LOOP_SECONDS, Node
from nodekeeper.adapter.steering.messages import protos
from nodekeeper.planner.work import Holding, Need

_MOST_WORKERS = 1_000


def rays(module: str) -> Any:
    return import_module(f"ray.autoscaler.v2.{module}")


def resources(gpus: int) -> dict[str, float]:
    return {"GPU": gpus, "CPU": 8 * gpus}


class Requests:
    def __init__(self, scenario: Scenario, most_workers: int = _MOST_WORKERS) -> None:
        self._gang, config = scenario.gang, rays("instance_manager.config").NodeTypeConfig
        self._node_types = {
            offer.name: config(offer.name, 0, most_workers, resources=resources(offer.gpus), priority=bool(offer.pool))
            for offer in scenario.offers
        }

    def make(self, now: float, nodes: list[Node], pending: int, scores: Any, recoveries: Any) -> Any:
        messages = protos("autoscaler")
        task = messages.ResourceRequest(resources_bundle=resources(1))
        gangs = [min(self._gang, left) for left in range(pending, 0, -self._gang)] if self._gang > 1 else []
        return rays("scheduler").SchedulingRequest(
            disable_launch_config_check=True,
            node_type_configs=self._node_types,
            idle_timeout_s=IDLE_SECONDS,
            resource_requests=[messages.ResourceRequestByCount(request=task, count=pending)] * (pending > sum(gangs)),
            gang_resource_requests=[
                messages.GangResourceRequest(requests=[task] * size, details=str(n)) for n, size in enumerate(gangs)
            ],
            current_instances=[_instance(node, now) for node in nodes],
            cloud_resource_availabilities=scores,
            recoverable_resource_availabilities=recoveries,
        )


def holdings(nodes: list[Node]) -> dict[str, list[Holding]]:
    """The job is actors of one GPU, which Ray restarts."""
    return {node.id: [Holding(node.id, "job", "actor", "", Need.of(resources(1)), "ray")] * node.used for node in nodes}


def _instance(node: Node, now: float) -> Any:
    ray_node = None
    if node.running_since is not None:
        status = "RAY_RUNNING" if node.ends_at is None else "RAY_STOPPING"
        ray_node = protos("autoscaler").NodeState(
            status="DRAINING" if node.ends_at else "RUNNING" if node.used else "IDLE",
            total_resources=resources(node.offer.gpus),
            available_resources=resources(node.offer.gpus - node.used),
            idle_duration_ms=0 if node.used else int((now - node.idle_since) * 1_000),
        )
    else:
        status = "ALLOCATED" if node.given_at is None or now <= node.given_at + LOOP_SECONDS else "RAY_INSTALLING"
    names = {"instance_id": node.id, "node_id": node.id if ray_node else "", "instance_type": node.offer.name}
    record = protos("instance_manager").Instance(status=status, node_kind="WORKER", **names)
    return rays("schema").AutoscalerInstance(cloud_instance_id=node.id, ray_node=ray_node, im_instance=record)


class Remembering:
    """Ray's scheduler, which is asked only once about a situation. It copies every node a dozen times per answer."""

    def __init__(self) -> None:
        self._scheduler = rays("scheduler").ResourceDemandScheduler()
        self._replies: dict[object, Any] = {}

    def schedule(self, request: Any) -> Any:
        situation = _situation(request)
        scores = request.cloud_resource_availabilities, request.recoverable_resource_availabilities
        # Scores only choose between launches, and only their order counts.
        ranked = situation, *(_ranks([each.get(name, 1.0) for name in request.node_type_configs]) for each in scores)
        if known := self._replies.get(situation) or self._replies.get(ranked):
            return _copy(known)
        reply = self._scheduler.schedule(request)
        if not reply.to_terminate and not any(map(_is_idle, request.current_instances)):
            self._replies[ranked if reply.to_launch else situation] = _copy(reply)
        return reply


def _copy(reply: Any) -> Any:
    return replace(reply, cluster_resources=dict(reply.cluster_resources))


def _is_idle(instance: Any) -> bool:
    return instance.ray_node is not None and instance.ray_node.idle_duration_ms >= IDLE_SECONDS * 1_000


def _situation(request: Any) -> object:
    machines = sorted(
        (
            item.im_instance.instance_type,
            item.im_instance.status,
            item.ray_node.available_resources["GPU"] if item.ray_node else -1,
            _is_idle(item),
        )
        for item in request.current_instances
    )
    work = (*request.resource_requests, *request.gang_resource_requests)
    caps = tuple((name, config.max_worker_nodes) for name, config in request.node_type_configs.items())
    return tuple(machines), tuple(item.SerializeToString(deterministic=True) for item in work), caps


def _ranks(values: list[float]) -> tuple[int, ...]:
    return tuple(sum(other < value for other in values) for value in values)
