"""Hand due operations to a worker. Counting and claiming happen under the cluster's lock, so caps hold."""

from sqlalchemy import Connection, and_, bindparam, case, func, or_, select

from service.clusters.facts import cluster_limits
from service.database.change import Change, View
from service.instances.queries import load_instances
from service.instances.rules import InstanceRecord
from service.operations.gate import Gate
from service.operations.records import OperationSet
from service.operations.rules import LANE_CAPS, Lane, OperationRecord, give_up
from service.operations.tables import operations

# One claim stays short, and leaves work for other replicas.
_CLAIM_SIZE = 250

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
_LINGERING = select(func.count()).where(operations.c.cluster == bindparam("cluster"), operations.c.lingers_until > _now)
_LIVE_HERE = select(operations).where(operations.c.cluster == bindparam("cluster"), _live)
_OVERDUE = _LIVE_HERE.where(
    operations.c.give_up_at <= _now, or_(operations.c.state == "pending", operations.c.due_at <= _now)
)
_DUE = (
    _LIVE_HERE.where(operations.c.lane == bindparam("lane"), operations.c.due_at <= _now)
    .order_by(operations.c.state != "running", operations.c.deadline, operations.c.position)
    .limit(bindparam("room"))
)


def lane_cap(view: View, lane: Lane) -> int:
    # Groups made before a switch to observe mode must still be cleaned up.
    if not view.config.active and lane != "stop_group":
        return 0
    if lane != "install":
        return LANE_CAPS[lane]
    config = view.config
    cap = config.install.max_concurrent or config.max_workers or cluster_limits(view).max_workers or LANE_CAPS[lane]
    return cap - int(view.db.execute(_LINGERING, {"cluster": view.cluster, "now": view.now}).scalar_one())


def survey(db: Connection, like: View) -> dict[tuple[str, bool], float]:
    """For each cluster, with its forced drains apart, when a claim could next do something."""
    next_times: dict[tuple[str, bool], float] = {}
    for row in db.execute(_LANES, {"now": like.now}).all():
        # Another replica may have a newer config. Here its operations would only fail as not configured.
        if not like.settings.serves(row.cluster):
            continue
        key, times = (row.cluster, row.lane == "forced"), [row.give_up_at]
        if row.running < lane_cap(View(db, row.cluster, like.settings, like.now), row.lane):
            times.append(row.due_at)
        if known := [time for time in (*times, next_times.get(key)) if time is not None]:
            next_times[key] = min(known)
    return next_times


def lease_due(change: Change, seconds: float) -> list[tuple[OperationRecord, InstanceRecord | None]]:
    here = {"cluster": change.cluster, "now": change.now}
    lanes = {row.lane: row for row in change.db.execute(_CLUSTER_LANES, here).all()}
    claims: list[tuple[OperationRecord, InstanceRecord | None]] = []
    with OperationSet(change) as changed:
        gate = Gate(changed)
        if any(row.give_up_at is not None and row.give_up_at <= change.now for row in lanes.values()):
            for row in change.db.execute(_OVERDUE, here).all():
                changed.fail(overdue := OperationRecord(*row), give_up(overdue))
            changed.save()
        for lane in LANE_CAPS:
            if lane not in lanes or lanes[lane].due_at > change.now:
                continue
            room = min(lane_cap(change, lane) - lanes[lane].running, _CLAIM_SIZE - len(claims))
            rows = change.db.execute(_DUE, {**here, "lane": lane, "room": max(room, 0)}).all()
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
    operation.claims += 1
    changed.touch(operation)
