"""Claim what is due, and describe each operation so that the executor needs to look nothing up."""

import time
from collections.abc import Callable
from functools import cache, partial

from nodekeeper.base.background import Tasks, repeat
from nodekeeper.base.timing import Timers
from nodekeeper.seam.claims import Claim, Drain, Install, NodeOffer, Work
from schemas.clusters import AutoscalerReport
from service.clusters.capabilities import Capabilities
from service.clusters.facts import Heartbeat
from service.clusters.moved_head import MovedHead
from service.database.change import Change, View
from service.database.store import Store
from service.instances.rules import InstanceRecord
from service.operations.claiming import Leaves, end_overdue, lease_due, survey
from service.operations.rules import OperationRecord
from service.worker_groups.work import group_work


class Claimer:
    def __init__(self, store: Store, hand_over: Callable[[Claim, float], None], leaves: Leaves) -> None:
        """`hand_over` gets each claim, and when it was asked for on the monotonic clock."""
        self._store, self._hand_over, self._leaves = store, hand_over, leaves
        # Each cluster claims by itself, so that one whose lock is stuck delays no other.
        self._claims = Tasks()

    async def run(self) -> None:
        with self._store.signals.listen("operations") as self._due:
            await repeat("claim", self._survey, self._due)

    async def finish(self) -> None:
        """A claim that is being committed must still reach the worker, to be handed back."""
        await self._claims.wait(2)
        await self._claims.cancel()

    async def _survey(self) -> float:
        store = self._store
        next_times = await store.query(
            lambda db: survey(db, View(db, "", store.settings, store.clock()), self._leaves), "urgent"
        )
        pause, now = store.timers.poll, store.clock()
        for cluster, next_time in next_times.items():
            if next_time > now:
                pause = min(pause, next_time - now)
            elif cluster not in self._claims:
                self._claims.start(self._claim(cluster), key=cluster)
        return pause

    async def _claim(self, cluster: str) -> None:
        asked_at = time.monotonic()
        work = partial(_claim_for_service, seconds=self._store.timers.operation_lease, leaves=self._leaves)
        for claim in await self._store.write(cluster, work, priority="urgent"):
            self._hand_over(claim, asked_at)
        self._due.set()


def _claim_for_service(change: Change, seconds: float, leaves: Leaves) -> list[Claim]:
    if Capabilities(change).by_agent:
        end_overdue(change)
        return []
    return claim_due(change, seconds, leaves)


def claim_due(
    change: Change, seconds: float = Timers.operation_lease, leaves: Leaves = lambda *_: False
) -> list[Claim]:
    claims, head = [], cache(lambda: (Heartbeat.load(change).report, Capabilities(change).moved_head))
    for operation, instance in lease_due(change, seconds, leaves):
        work: Work
        if operation.worker_group is not None:
            work = group_work(change, operation)
        elif operation.kind == "install":
            assert instance is not None
            work = _install(change, operation, instance, *head())
        else:
            work = _drain(operation)
        history = (operation.created_at, operation.attempt_count, operation.failures, operation.error_message)
        claims.append(Claim(operation.ticket, work, operation.instance_id, *history))
    return claims


def _drain(operation: OperationRecord) -> Drain:
    return Drain(
        kind="stop" if operation.kind == "stop" else "drain",
        node_id=operation.ray_node_id or "",
        reason=operation.reason,
        deadline=operation.deadline if operation.enforces_deadline else None,
        stop_at=operation.stop_at,
        call_sent=bool(operation.call_sent),
        announced_deadline=operation.announced_deadline,
    )


def _install(
    change: Change,
    operation: OperationRecord,
    instance: InstanceRecord,
    head: AutoscalerReport,
    moved: MovedHead | None,
) -> Install:
    machine, node_type = instance.cloud_instance_id or instance.instance_id, instance.instance_type or ""
    reported = head.node_types.get(node_type)
    return Install(
        instance_id=instance.instance_id,
        machine=machine,
        address=instance.address,
        node_type=node_type,
        offer=NodeOffer(reported.plain_resources, reported.labels) if reported else None,
        session_name=head.session_name or "",
        lock_name=f"{change.counters.uid}/{machine}",
        turn=operation.position * 10**6 + operation.claims,
        head_moved=moved.describe(change.cluster) if moved else None,
    )
