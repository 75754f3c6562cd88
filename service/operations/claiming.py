"""Hand due operations to a worker. Counting and claiming happen under the cluster's lock, so caps hold."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from sqlalchemy import Connection, and_, bindparam, case, func, or_, select

from nodekeeper.protocol.claims import Ticket
from service.clusters.capabilities import is_direct
from service.clusters.facts import cluster_limits
from service.database.change import Change, View
from service.database.statements import select_rows
from service.database.tables import clusters
from service.instances.queries import load_instances
from service.instances.rules import InstanceRecord
from service.operations.gate import StartGate
from service.operations.records import OperationSet
from service.operations.rules import LANE_CAPS, Lane, OperationRecord, give_up
from service.operations.tables import operations

# Limits one claim, so that its transaction is short and other replicas get some of the work.
_CLAIM_SIZE = 250
# Whether a lane of a cluster is left to other replicas.
LeftToPeers = Callable[[str, Lane], bool]

_now = bindparam("now", type_=operations.c.due_at.type)
_live = operations.c.due_at.is_not(None)
_leased = and_(operations.c.state == "running", operations.c.due_at > _now)
_LANES = (
    select(
        operations.c.cluster,
        operations.c.lane,
        func.count(case((_leased, 1))).label("running"),
        func.min(operations.c.due_at).label("due_at"),
        func.min(case((operations.c.state == "pending", operations.c.give_up_at))).label("give_up_at"),
    )
    .where(_live)
    .group_by(operations.c.cluster, operations.c.lane)
)
_CLUSTER_LANES = _LANES.where(operations.c.cluster == bindparam("cluster"))
_ALL_LANES = (
    _LANES.add_columns(
        func.min(case((operations.c.due_at <= _now, operations.c.give_up_at))).label("abandoned_at"),
        clusters.c.agent,
    )
    .join(clusters, clusters.c.name == operations.c.cluster)
    .group_by(clusters.c.agent)
)
_WITH_WORK_DUE = select(operations.c.cluster).where(operations.c.due_at <= _now).distinct()
_LINGERING = select(func.count()).where(operations.c.cluster == bindparam("cluster"), operations.c.lingers_until > _now)
_LIVE_HERE = select(operations).where(operations.c.cluster == bindparam("cluster"), _live)
_RUNNING = _LIVE_HERE.where(operations.c.state == "running")
_OVERDUE = _LIVE_HERE.where(
    operations.c.give_up_at <= _now, or_(operations.c.state == "pending", operations.c.due_at <= _now)
)
_DUE = (
    _LIVE_HERE.where(operations.c.lane == bindparam("lane"), operations.c.due_at <= _now)
    .order_by(operations.c.state != "running", operations.c.deadline, operations.c.position)
    .limit(bindparam("room"))
)


class _LaneLoad(NamedTuple):
    running: int
    due_at: float
    give_up_at: float | None


def lane_cap(view: View, lane: Lane) -> int:
    # Groups made before a switch to observe mode must still be cleaned up.
    if not view.config.active and lane != "stop_group":
        return 0
    if lane != "install":
        return LANE_CAPS[lane]
    config = view.config
    cap = config.install.max_concurrent or config.max_workers or cluster_limits(view).max_workers or LANE_CAPS[lane]
    return cap - int(select_rows(view.db, _LINGERING, cluster=view.cluster, now=view.now)[0][0])


def next_claim_times(db: Connection, like: View, left_to_peers: LeftToPeers) -> dict[str, float]:
    """For each cluster, when a claim by the service could next do something."""
    next_times: dict[str, float] = {}
    for row in select_rows(db, _ALL_LANES, now=like.now):
        cluster, lane, running, due_at, give_up_at, abandoned_at, agent = row
        # Another replica may have a newer config. Here its operations would only fail as not configured.
        if not like.settings.serves(cluster):
            continue
        times = [give_up_at]
        if agent and not is_direct(like.settings.cluster(cluster)):
            # An agent that died with a claim leaves it `running`, so the service must end it at its deadline.
            times.append(abandoned_at)
        elif not left_to_peers(cluster, lane) and running < lane_cap(View(db, cluster, like.settings, like.now), lane):
            times.append(due_at)
        if known := [time for time in (*times, next_times.get(cluster)) if time is not None]:
            next_times[cluster] = min(known)
    return next_times


def clusters_with_work_due(db: Connection, now: float) -> set[str]:
    return {cluster for (cluster,) in select_rows(db, _WITH_WORK_DUE, now=now)}


def end_overdue(change: Change) -> None:
    with OperationSet(change) as changed:
        for row in change.db.execute(_OVERDUE, {"cluster": change.cluster, "now": change.now}).all():
            overdue = OperationRecord(*row)
            if change.counters.ended_at is None:
                changed.fail(overdue, give_up(overdue))
            else:
                changed.cancel(overdue, "The cluster has ended.")


def match_leases(change: Change, held: Collection[Ticket], seconds: float) -> None:
    """Make the leases match the claims that the agent says it holds. A cluster has only one agent."""
    numbers = {(ticket.operation_id, ticket.number) for ticket in held}
    with OperationSet(change) as changed:
        for row in select_rows(change.db, _RUNNING, cluster=change.cluster):
            operation = OperationRecord(*row)
            holds, leased = (operation.id, operation.claims) in numbers, (operation.due_at or 0) > change.now
            if leased and not holds:
                # The claim was lost in transit, or in a restart of the agent, so make it due again.
                operation.due_at = change.now
                changed.touch(operation)
            elif holds and not leased and operation.kind == "install":
                # The lease lapsed in an outage. Extend it so that the result still counts: an install cannot be redone.
                operation.due_at = change.now + seconds
                changed.touch(operation)


def lease_due(
    change: Change, seconds: float, left_to_peers: LeftToPeers
) -> list[tuple[OperationRecord, InstanceRecord | None]]:
    here = {"cluster": change.cluster, "now": change.now}
    lanes = {row[1]: _LaneLoad(*row[2:]) for row in select_rows(change.db, _CLUSTER_LANES, **here)}
    claims: list[tuple[OperationRecord, InstanceRecord | None]] = []
    if any(lane.give_up_at is not None and lane.give_up_at <= change.now for lane in lanes.values()):
        end_overdue(change)
    with OperationSet(change) as changed:
        gate = StartGate(changed)
        for lane in LANE_CAPS:
            if lane not in lanes or lanes[lane].due_at > change.now or left_to_peers(change.cluster, lane):
                continue
            room = min(lane_cap(change, lane) - lanes[lane].running, _CLAIM_SIZE - len(claims))
            rows = select_rows(change.db, _DUE, **here, lane=lane, room=max(room, 0))
            due = [OperationRecord(*row) for row in rows]
            ids = {operation.instance_id for operation in due if operation.instance_id}
            instances = {instance.instance_id: instance for instance in load_instances(change, ids)}
            for operation in due:
                instance = instances.get(operation.instance_id or "")
                if gate.passes(operation, instance):
                    _lease(changed, operation, seconds)
                    claims.append((operation, instance))
    return claims


def _lease(changed: OperationSet, operation: OperationRecord, seconds: float) -> None:
    operation.state, operation.due_at = "running", changed.change.now + seconds
    # A worker may still hold a claim that was lost in a restore, on another operation of this id.
    operation.claims = max(operation.claims, changed.change.counters.epoch) + 1
    changed.touch(operation)
