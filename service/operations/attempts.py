"""The record of each attempt at an operation."""

from sqlalchemy import and_, bindparam, select

from nodekeeper.protocol.claims import Failed, Retry
from service.database.bulk import insert_rows
from service.database.change import Change
from service.operations.records import OperationSet
from service.operations.rules import OperationRecord
from service.operations.tables import attempts

_THIS = and_(
    attempts.c.cluster == bindparam("of_cluster"),
    attempts.c.operation_id == bindparam("of_operation"),
    attempts.c.number == bindparam("of_number"),
)
_UPDATE = attempts.update().where(_THIS)
_OUTPUT = select(attempts.c.output).where(_THIS)


def _key(operation: OperationRecord) -> dict[str, object]:
    return {
        "of_cluster": operation.cluster,
        "of_operation": operation.id,
        "of_number": operation.attempt_count,
    }


def open_attempt(changed: OperationSet, operation: OperationRecord) -> str:
    """Begin an attempt, or resume one that was handed back. Returns its output so far."""
    change = changed.change
    if operation.attempt_open:
        return str(change.db.execute(_OUTPUT, _key(operation)).scalar_one())
    operation.attempt_count += 1
    operation.attempt_open, operation.waiting = True, None
    operation.started_at = operation.started_at or change.now
    row = (change.cluster, operation.id, operation.attempt_count, change.now, None, None, "", None, None)
    insert_rows(change.db, attempts, [row])
    changed.announce("operation.started", operation, attempt=operation.attempt_count)
    return ""


def update_attempt(change: Change, operation: OperationRecord, **values: object) -> None:
    change.db.execute(_UPDATE, {**_key(operation), **values})


def close_attempt(change: Change, operation: OperationRecord, error: Failed | Retry | None, **values: object) -> None:
    operation.attempt_open = False
    code, message = (error.code, error.message) if error else (None, None)
    update_attempt(change, operation, ended_at=change.now, error_code=code, error_message=message, **values)
