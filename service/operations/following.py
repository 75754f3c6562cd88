"""Keep an instance's operations in step with its status."""

from schemas.instances import InstanceUpdate
from schemas.operations import Kind
from service.instances.rules import InstanceRecord
from service.operations.records import OperationSet
from service.operations.rules import INSTALL_SECONDS, STOP_SECONDS, TAKEN_OVER, OperationRecord, react


def follow_status(operations: OperationSet, instance: InstanceRecord, update: InstanceUpdate) -> None:
    for operation in operations.live(instance.instance_id):
        match react(operation, instance.status):
            case "go_on" if operation.enforces_deadline and instance.status == "RAY_RUNNING":
                if instance.ray_node_id != operation.ray_node_id:
                    # The drain came with a superseded record, and the machine has another raylet now.
                    operation.ray_node_id, operation.announced_deadline = instance.ray_node_id, None
                    operation.state, operation.call_sent = "pending", False
                    operations.touch(operation)
            case "last_chance":
                operation.last_chance = True
                operations.touch(operation)
            case "succeed":
                operations.succeed(operation)
            case "cancel":
                operations.cancel(operation, f"The instance became {instance.status}.")
    provide_operation(operations, instance, update)


def provide_operation(operations: OperationSet, instance: InstanceRecord, update: InstanceUpdate) -> bool:
    """Create the operation that the status needs, if it has none. Returns whether anything changed."""
    if instance.status not in ("RAY_INSTALLING", "RAY_STOP_REQUESTED"):
        return False
    installing = instance.status == "RAY_INSTALLING"
    existing = [
        operation
        for operation in operations.live(instance.instance_id)
        if operation.origin == "autoscaler" and (operation.kind == "install") == installing
    ]
    if update.handled:
        for operation in existing:
            operations.cancel(operation, TAKEN_OVER)
        return bool(existing)
    if instance.operation_id is not None or not may_act(operations, instance):
        return False
    since = min(instance.status_since, operations.change.now)
    if existing:
        operation = existing[0]
    elif installing:
        operation = ask_for(operations, instance, "install", "The instance is RAY_INSTALLING.", since)
    else:
        request = update.termination_request
        # With no request at all the cause is unknown, and only a drain is sure to lose no work.
        cause = (request.cause or "UNKNOWN") if request else "IDLE"
        kind: Kind = "drain" if cause == "IDLE" else "stop"
        operation = ask_for(operations, instance, kind, f"The autoscaler's cause is {cause}.", since)
        operation.ray_node_id = (request.ray_node_id if request else None) or instance.ray_node_id
    instance.operation_id = operation.id
    return True


def may_act(operations: OperationSet, instance: InstanceRecord) -> bool:
    return operations.change.config.active and instance.node_kind != "HEAD" and instance.superseded_by is None


def ask_for(
    operations: OperationSet, instance: InstanceRecord, kind: Kind, reason: str, since: float
) -> OperationRecord:
    """Create an operation on the autoscaler's behalf, which ends before Ray's own timeout."""
    deadline = since + (INSTALL_SECONDS if kind == "install" else STOP_SECONDS)
    return operations.create(
        kind,
        "autoscaler",
        kind,
        reason,
        instance_id=instance.instance_id,
        deadline=deadline,
        give_up_at=deadline,
    )


def follow_supersession(operations: OperationSet, older: InstanceRecord, newer: InstanceRecord) -> None:
    for operation in operations.live(older.instance_id):
        if operation.kind == "install" or operation.enforces_deadline:
            operations.move(operation, newer.instance_id)
        else:
            operations.cancel(operation, f"The instance was superseded by {newer.instance_id}.")
