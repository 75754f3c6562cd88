"""Record what a cloud says of its machines, and answer with what follows from it."""

from collections.abc import Iterable
from typing import Any, Literal

from sqlalchemy import select

from schemas.fields import format_time
from schemas.interruptions import NoticeOutcome, NoticeResult
from service.availability.outcomes import loss_of
from service.availability.recording import record_observations
from service.availability.rules import Observation
from service.clusters.capabilities import Capabilities
from service.database.change import Change, View
from service.instances.queries import load_instances, save_instance
from service.instances.rules import BOOTING, JOINED, InstanceRecord
from service.instances.tables import instances
from service.interruptions.notice_drains import follow_notices, make_missing_drains, undrained_instances
from service.interruptions.notices import Irrelevant, Message, Notice, Withdrawal, read_notices
from service.interruptions.records import HeadNotice, load_notices, save_notices
from service.interruptions.rules import STALE_SECONDS, NoticeRecord, already_known, is_about
from service.operations.records import OperationSet
from service.operations.rules import OperationRecord
from service.steering.advice import announce_changes

_Outcome = Literal["accepted", "duplicate", "ignored"]


class NoSuchCluster(Exception):
    """Raised to undo the write, which would create the cluster. The sender still gets its answer."""

    def __init__(self, result: NoticeResult) -> None:
        self.result = result


def receive(change: Change, body: Any, sender: str | None = None) -> NoticeResult:
    result = record_notices(change, read_notices(body, change.now, sender))
    if change.is_first:
        raise NoSuchCluster(result)
    return result


def record_notices(change: Change, messages: Iterable[Message]) -> NoticeResult:
    items: list[NoticeOutcome] = []
    for message in messages:
        if isinstance(message, Irrelevant):
            items.append(NoticeOutcome(cloud_instance_id=message.machine, outcome="ignored", reason=message.reason))
            continue
        # Score each node type once, however many of its pods the machine has.
        scored: set[str] = set()
        meant = _instances_meant(change, message)
        for instance in meant:
            with OperationSet(change) as operations:
                operations.load_live([instance.instance_id])
                if isinstance(message, Withdrawal):
                    items.append(_withdraw(operations, message, instance))
                else:
                    items.append(_announce(operations, message, instance, scored))
        if not meant:
            items.append(NoticeOutcome(cloud_instance_id=message.machine, outcome="ignored", reason=_no_match(change)))
    if any(item.outcome == "accepted" for item in items):
        announce_changes(change)
    return NoticeResult(items=items)


def _instances_meant(view: View, message: Notice | Withdrawal) -> list[InstanceRecord]:
    if message.machine is None:
        noticed = load_notices(view, [message.event_id or ""], by="event_id")
        return load_instances(view, {notice.instance_id for notice in noticed})
    found = {
        record.position: record
        for column in ("cloud_instance_id", "host_id", "host_instance_id")
        for record in load_instances(view, [message.machine], by=column)
        if record.superseded_by is None
    }
    records = [record for _, record in sorted(found.items())]
    live = [record for record in records if record.live]
    for ended in reversed([record for record in records if not record.live]):
        # Clouds reuse ids. A late notice about the previous machine must not stop the present one.
        reused = any(record.cloud_instance_id == ended.cloud_instance_id for record in live)
        if not live or (reused and message.occurred_at < ended.status_since):
            return [ended]
    return live


def _no_match(change: Change) -> str:
    if change.is_first:
        return f"There is no cluster {change.cluster!r} yet, and a notice creates none. Check its name."
    reason = "No instance of this cluster has that cloud instance id or host id."
    latest = select(instances.c.host_id, instances.c.host_instance_id).where(
        instances.c.cluster == change.cluster, instances.c.status == "RAY_RUNNING"
    )
    pod = change.db.execute(latest.order_by(instances.c.position.desc()).limit(1)).first()
    if pod and (pod.host_id or "").startswith("ip-") and pod.host_instance_id is None:
        reason += " Its pods' machines are known only by their node names; let the adapter read Kubernetes Nodes."
    return reason


def _answer(instance: InstanceRecord, outcome: _Outcome, reason: str, drain: OperationRecord | None) -> NoticeOutcome:
    return NoticeOutcome(
        cluster=instance.cluster,
        cloud_instance_id=instance.cloud_instance_id,
        instance_id=instance.instance_id,
        outcome=outcome,
        reason=reason,
        deadline=drain.deadline if drain else instance.interruption_deadline,
        operation_id=drain.id if drain else None,
    )


def _announce(operations: OperationSet, notice: Notice, instance: InstanceRecord, scored: set[str]) -> NoticeOutcome:
    change = operations.change
    earlier = [record for record in load_notices(change, [instance.instance_id]) if is_about(notice, record)]
    live = {operation.id for operation in operations.live(instance.instance_id)}
    if known := already_known(notice, earlier, change.now, live):
        return _repeat(change, known, instance, live)
    if notice.deadline is not None and instance.live and notice.deadline < change.now - STALE_SECONDS:
        reason = "Its deadline passed long ago, so it is about an earlier machine or an event that is over."
        return _answer(instance, "ignored", reason, None).model_copy(update={"deadline": notice.deadline})
    replaced = [record for record in earlier if record.holds]
    if not replaced:
        _count(change, notice, instance, scored)
    for record in replaced:
        record.state = "moved"
    fresh = _record(change, notice, instance)
    save_notices(change, [*replaced, fresh])
    drain = follow_notices(operations, instance, fresh)
    save_instance(change, instance)
    if instance.status not in (*BOOTING, *JOINED):
        return _answer(instance, "ignored", f"The instance is already {instance.status}.", None)
    if instance.node_kind == "HEAD":
        HeadNotice(cloud_instance_id=instance.cloud_instance_id, at=change.now).save(change)
        reason = "This is the head, which is never drained. It is reported under problems."
        return _answer(instance, "ignored", reason, None)
    return _answer(instance, "accepted", _effect(change, fresh, instance, drain), drain)


def _repeat(change: Change, known: NoticeRecord, instance: InstanceRecord, live: set[str]) -> NoticeOutcome:
    if known.state == "standing" and known.operation_id not in live:
        undrained = undrained_instances(change.db, change.settings, change.now).get(change.cluster, set())
        for drain in make_missing_drains(change, undrained & {instance.instance_id}):
            return _answer(instance, "accepted", _effect(change, known, instance, drain), drain)
    reasons = {
        "standing": "This is already known.",
        "waived": "This is already known, and an operator has cancelled its drain.",
        "moved": "The cloud has since given another time.",
        "withdrawn": "The cloud has since withdrawn it.",
    }
    return _answer(instance, "duplicate", reasons[known.state], None).model_copy(
        update={"operation_id": known.operation_id}
    )


def _count(change: Change, notice: Notice, instance: InstanceRecord, scored: set[str]) -> None:
    node_type = instance.instance_type
    change.tally("interruptions", node_type or "", notice.kind)
    if notice.kind == "maintenance" or not node_type or node_type in scored:
        return
    scored.add(node_type)
    # Never date it before the launch, as clouds give whole seconds, on their own clock.
    at = max(notice.occurred_at, instance.status_since if instance.live else instance.created_at)
    seen = loss_of(instance, at) if notice.kind == "preemption" else Observation("rebalance", node_type, at)
    record_observations(change, [seen])


def _record(change: Change, message: Notice | Withdrawal, instance: InstanceRecord) -> NoticeRecord:
    machine = instance.cloud_instance_id or message.machine or ""
    deadline = message.deadline if isinstance(message, Notice) else None
    data = {
        "cloud_instance_id": machine,
        "kind": message.kind,
        "source": message.source,
        "head": instance.node_kind == "HEAD",
        "deadline": None if deadline is None else format_time(deadline),
    }
    position = change.emit(
        "interruption.received" if isinstance(message, Notice) else "interruption.withdrawn",
        data,
        instance.instance_id,
        message.occurred_at,
    )
    about = (change.cluster, position, instance.instance_id, machine, message.kind, message.source)
    return NoticeRecord(*about, change.now, deadline, None, message.event_id, message.occurred_at)


def _effect(view: View, notice: NoticeRecord, instance: InstanceRecord, drain: OperationRecord | None) -> str:
    drains = view.config.drains
    if notice.kind == "rebalance" and not drains.on_rebalance:
        return "The score is lowered. Set drains.on_rebalance to drain such nodes too."
    starts_at = notice.drain_starts_at(drains)
    if instance.status not in JOINED and view.config.active:
        if starts_at > view.now:
            return f"The node has not joined yet. Its drain starts at {format_time(starts_at)}."
        return "The node has not joined yet, so Nodekeeper does not install Ray on it."
    if (obstacle := Capabilities(view).drain_obstacle) or drain is None:
        return f"Recorded only: {obstacle}. The drain is made if that changes before the deadline."
    if notice.kind == "rebalance":
        return "The score is lowered, and the node is drained within the budget."
    if not (drain.admitted or drain.call_sent):
        return f"The node's drain starts at {format_time(drain.due_at or starts_at)}."
    return f"The node is drained. If it is still up at {format_time(drain.stop_at or 0)}, it is stopped."


def _withdraw(operations: OperationSet, withdrawal: Withdrawal, instance: InstanceRecord) -> NoticeOutcome:
    change = operations.change
    earlier = [record for record in load_notices(change, [instance.instance_id]) if is_about(withdrawal, record)]
    ended = [record for record in earlier if record.holds and record.occurred_at <= withdrawal.occurred_at]
    if not ended and (earlier or withdrawal.event_id is None):
        return _answer(instance, "duplicate" if earlier else "ignored", "There is no such notice to withdraw.", None)
    # With no notice to withdraw, store the withdrawal itself, in case the notice arrives later.
    own_record = _record(change, withdrawal, instance)
    for record in (ended := ended or [own_record]):
        record.state, record.occurred_at = "withdrawn", withdrawal.occurred_at
    save_notices(change, ended)
    drains = [operation for operation in operations.live(instance.instance_id) if operation.enforces_deadline]
    drain = follow_notices(operations, instance)
    if withdrawal.kind == "rebalance":
        for operation in drains:
            if operation.voluntary and operation.origin == "interruption":
                operations.cancel(operation, "The cloud withdrew its advice.")
    save_instance(change, instance)
    if any(operation.live for operation in drains):
        reason = "The notice is withdrawn. The node's drain goes on, for another notice or because it was asked for."
    elif any(operation.call_sent for operation in drains):
        reason = "The node will not be stopped. But Ray cannot undo its drain, so it takes no new work."
    else:
        reason = "The notice is withdrawn, and the node is left alone."
    return _answer(instance, "accepted", reason, drain)
