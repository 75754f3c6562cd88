"""Keep an instance's drain in step with the notices that stand against it."""

from collections import defaultdict
from dataclasses import replace

from sqlalchemy import Connection, and_, bindparam, or_, select

from service.clusters.capabilities import Capabilities
from service.config.model import Config
from service.database.change import Change, View
from service.instances.queries import load_instances, save_instance
from service.instances.rules import JOINED, InstanceRecord
from service.instances.tables import instances
from service.interruptions.records import load_notices, save_notices
from service.interruptions.rules import NoticeRecord, plan_drain
from service.interruptions.tables import interruptions
from service.operations.deadlines import drain_by, follow_plan
from service.operations.following import may_act
from service.operations.records import OperationSet
from service.operations.rules import OperationRecord
from service.operations.tables import operations as operation_rows

_INTERRUPTED = "The cloud is taking this machine away."
# Failures that a change of config or of a token cures.
_CURABLE = ("not_configured", "gcs_unauthenticated")
_LONGEST_REBALANCE_SECONDS = 86_400
_UNDRAINED = (
    select(interruptions)
    .join(
        instances,
        and_(instances.c.cluster == interruptions.c.cluster, instances.c.instance_id == interruptions.c.instance_id),
    )
    .outerjoin(
        operation_rows,
        and_(operation_rows.c.cluster == interruptions.c.cluster, operation_rows.c.id == interruptions.c.operation_id),
    )
    .where(
        or_(
            interruptions.c.deadline > bindparam("now"),
            interruptions.c.deadline.is_(None) & (interruptions.c.received_at > bindparam("long_ago")),
        ),
        interruptions.c.state == "standing",
        instances.c.status.concat("").in_(JOINED),
        instances.c.node_kind.is_distinct_from("HEAD"),
        or_(interruptions.c.operation_id.is_(None), operation_rows.c.error_code.in_(_CURABLE)),
    )
)


def follow_notices(
    operations: OperationSet, instance: InstanceRecord, fresh: NoticeRecord | None = None
) -> OperationRecord | None:
    """Returns the drain that the notices call for. The caller saves the instance.

    A `fresh` notice counts even if its deadline has just passed, as for an event that is under way.
    """
    change = operations.change
    stored = load_notices(change, [instance.instance_id])
    live = {operation.id for operation in operations.live(instance.instance_id)}
    holding = [replace(notice) for notice in stored if notice.holds]
    current = [notice for notice in holding if notice == fresh or not notice.has_passed(change.now, live)]
    _show_on(instance, current or holding)
    standing = [notice for notice in current if notice.state == "standing"]
    rebalances = [notice for notice in standing if notice.kind == "rebalance"]
    plan = plan_drain(standing, change.config.drains)
    acting, joined = may_act(operations, instance), instance.status in JOINED
    if acting and not joined and plan and plan.start_at <= change.now:
        _cancel_install(operations, instance, _INTERRUPTED)
    asked_by_cloud = any(notice.operation_id in live for notice in rebalances)
    drain = follow_plan(operations, instance, plan, may_create=acting and joined, asked_by_cloud=asked_by_cloud)
    for notice in standing:
        if notice.deadline is not None:
            notice.operation_id = drain.id if drain else notice.operation_id
        elif acting and notice.operation_id is None and _wants_rebalance(change, notice):
            rebalance = _rebalance(operations, instance)
            notice.operation_id, drain = rebalance.id if rebalance else None, drain or rebalance
    save_notices(change, [notice for notice in standing if notice not in stored])
    return drain


def _show_on(instance: InstanceRecord, notices: list[NoticeRecord]) -> None:
    kinds = {notice.kind for notice in notices}
    instance.interruption_kind = next((k for k in ("preemption", "maintenance", "rebalance") if k in kinds), None)
    instance.interruption_deadline = min((n.deadline for n in notices if n.deadline is not None), default=None)


def _wants_rebalance(view: View, notice: NoticeRecord) -> bool:
    drains = view.config.drains
    return drains.on_rebalance and view.now < notice.received_at + drains.rebalance_deadline_seconds


def _rebalance(operations: OperationSet, instance: InstanceRecord) -> OperationRecord | None:
    if instance.status not in JOINED:
        _cancel_install(operations, instance, "The cloud advised a rebalance away from this machine.")
        return None
    deadline = operations.change.now + operations.change.config.drains.rebalance_deadline_seconds
    return drain_by(operations, instance, "interruption", "The cloud advised a rebalance.", deadline)


def _cancel_install(operations: OperationSet, instance: InstanceRecord, why: str) -> None:
    for operation in operations.live(instance.instance_id):
        if operation.kind == "install":
            operations.cancel(operation, why)


def hand_over_notices(change: Change, notices: list[NoticeRecord], heir: InstanceRecord) -> None:
    for notice in notices:
        notice.instance_id = heir.instance_id
    save_notices(change, notices)


def waive_notices(operations: OperationSet, instance: InstanceRecord, cancelled: OperationRecord) -> None:
    """An operator has cancelled a drain, so it is not made again. A notice for a later date still gets its own."""
    change, drains = operations.change, operations.change.config.drains
    served = [n for n in load_notices(change, [instance.instance_id]) if n.operation_id == cancelled.id and n.holds]
    begun_by = max(change.now, min((notice.drain_starts_at(drains) for notice in served), default=0))
    save_notices(change, [replace(n, state="waived") for n in served if n.drain_starts_at(drains) <= begun_by])
    if served:
        _tell_watches(change)
        follow_notices(operations, instance)


def restore_notices(
    operations: OperationSet, instance: InstanceRecord, ended: OperationRecord
) -> OperationRecord | None:
    """An operator retries a notice's drain, even past its deadline."""
    change = operations.change
    served = [n for n in load_notices(change, [instance.instance_id]) if n.operation_id == ended.id and n.holds]
    save_notices(change, served := [replace(notice, state="standing") for notice in served])
    _tell_watches(change)
    return follow_notices(operations, instance, fresh=next((n for n in served if n.deadline is not None), None))


def _tell_watches(change: Change) -> None:
    """Wake the GCS poller, whose desired state includes the rules for the workers' watches."""
    change.wake("demand")


def undrained_instances(db: Connection, settings: Config, now: float) -> dict[str, set[str]]:
    """By cluster, the nodes whose drain could not be made earlier, and can be now."""
    notices: defaultdict[str, list[NoticeRecord]] = defaultdict(list)
    for row in db.execute(_UNDRAINED, {"now": now, "long_ago": now - _LONGEST_REBALANCE_SECONDS}):
        notices[row.cluster].append(NoticeRecord(*row))
    found = {}
    for cluster, waiting in notices.items():
        view = View(db, cluster, settings, now)
        ids = {n.instance_id for n in waiting if n.deadline is not None or _wants_rebalance(view, n)}
        if ids and settings.serves(cluster) and not Capabilities(view).drain_obstacle:
            found[cluster] = ids
    return found


def make_missing_drains(change: Change, instance_ids: set[str]) -> list[OperationRecord]:
    with OperationSet(change) as operations:
        operations.load_live(instance_ids)
        live = {operation.id for key in instance_ids for operation in operations.live(key)}
        ended = [n for n in load_notices(change, instance_ids) if n.state == "standing" and n.operation_id not in live]
        save_notices(change, [replace(notice, operation_id=None) for notice in ended if notice.deadline is None])
        drains = []
        for instance in load_instances(change, instance_ids):
            if drain := follow_notices(operations, instance):
                drains.append(drain)
            save_instance(change, instance)
    return drains
