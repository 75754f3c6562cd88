"""An operator retries or cancels an operation."""

from schemas.errors import Code
from schemas.operations import Operation
from service.database.change import Change
from service.errors import ServiceError
from service.instances.queries import require_instance, save_instance
from service.instances.rules import JOINED
from service.interruptions.standing import restore_notices, waive_notices
from service.operations.deadlines import drain_by
from service.operations.following import ask_for
from service.operations.queries import present
from service.operations.records import OperationSet, require_operation
from service.operations.rules import OperationRecord


def cancel_operation(change: Change, operation_id: str) -> Operation:
    stored = _node_operation(change, operation_id)
    if not stored.live:
        raise ServiceError(Code.WRONG_STATE, f"{stored.id} has already ended: it is {stored.state}.")
    instance = require_instance(change, stored.instance_id or "")
    with OperationSet(change) as operations:
        operations.load_live([instance.instance_id])
        (operation,) = [live for live in operations.live(instance.instance_id) if live.id == stored.id]
        operations.cancel(operation, f"Cancelled by {change.actor or 'an operator'}.")
        waive_notices(operations, instance, operation)
    return present(operation)


def retry_operation(change: Change, operation_id: str) -> Operation:
    """Make a new operation, so that each one ends exactly once and keeps its record."""
    change.require_active()
    old = _node_operation(change, operation_id)
    if old.state not in ("failed", "cancelled"):
        raise ServiceError(Code.WRONG_STATE, f"{old.id} is {old.state}; only a failed or cancelled one is retried.")
    instance = require_instance(change, old.instance_id or "")
    needed = JOINED if old.enforces_deadline else ("RAY_INSTALLING" if old.kind == "install" else "RAY_STOP_REQUESTED",)
    if instance.status not in needed or instance.superseded_by:
        now_is = "superseded" if instance.superseded_by else instance.status
        raise ServiceError(Code.WRONG_STATE, f"The instance is {now_is}, so it no longer needs this {old.kind}.")
    with OperationSet(change) as operations:
        operations.load_live([instance.instance_id])
        for other in operations.live(instance.instance_id):
            if other.enforces_deadline == old.enforces_deadline:
                raise ServiceError(Code.WRONG_STATE, f"{other.id} is already under way for this instance.")
        if old.lane == "forced":
            new = restore_notices(operations, instance, old)
            if new is None:
                raise ServiceError(Code.WRONG_STATE, "The cloud's notice no longer applies to this instance.")
        elif old.enforces_deadline:
            # The time to finish work starts afresh.
            deadline = change.now + (old.deadline or old.created_at) - old.created_at
            new = drain_by(operations, instance, old.origin, old.reason, deadline)
        else:
            new = ask_for(operations, instance, old.kind, old.reason, change.now)
            new.ray_node_id, instance.operation_id = old.ray_node_id, new.id
            save_instance(change, instance)
        new.retry_of = old.id
    return present(new)


def _node_operation(change: Change, operation_id: str) -> OperationRecord:
    operation = require_operation(change, operation_id)
    if operation.worker_group is not None:
        raise ServiceError(
            Code.WRONG_STATE, f"{operation.id} belongs to a worker group; PUT or DELETE the group instead."
        )
    return operation
