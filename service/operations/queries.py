"""Operations as callers see them."""

from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import bindparam, case, func, select

from schemas.operations import Attempt, Failure, Kind, Operation, OperationDetail, OperationPage, Origin, State
from service.database.batches import PerCluster
from service.database.change import View, once_per_read
from service.database.paging import Paging
from service.operations.records import require_operation
from service.operations.rules import OperationRecord, attempt_state
from service.operations.tables import attempts, operations

_ATTEMPTS_SHOWN = 100
_QUEUES = PerCluster(
    select(
        operations.c.kind,
        operations.c.state,
        func.count(),
        # A running operation is due when its lease has lapsed.
        func.min(case((operations.c.due_at <= bindparam("now"), operations.c.due_at))),
    )
    .where(operations.c.due_at.is_not(None))
    .group_by(operations.c.kind, operations.c.state),
    operations.c.cluster,
    grouped=True,
)
_COPIED = [name for name in Operation.model_fields if name != "error"]


@dataclass(frozen=True)
class OperationFilter:
    """An operation must have one of the values of each filter that has any."""

    instance_id: list[str] = field(default_factory=list)
    kind: list[Kind] = field(default_factory=list)
    state: list[State] = field(default_factory=list)
    origin: list[Origin] = field(default_factory=list)


@dataclass(frozen=True)
class Queue:
    kind: str
    state: str
    size: int
    oldest_due_at: float | None


def _failure(row: Any) -> Failure | None:
    return Failure(code=row.error_code, message=row.error_message or "") if row.error_code else None


def present(record: OperationRecord) -> Operation:
    return Operation(error=_failure(record), **{name: getattr(record, name) for name in _COPIED})


def list_operations(view: View, wanted: OperationFilter, paging: Paging) -> OperationPage:
    query = select(operations).where(operations.c.cluster == view.cluster)
    for column in ("instance_id", "kind", "origin"):
        if values := getattr(wanted, column):
            query = query.where(operations.c[column].in_(values))
    if wanted.state and wanted.instance_id:
        # An expression keeps the planner on the index by instance, which is the narrower one.
        query = query.where(operations.c.state.concat("").in_(wanted.state))
    elif wanted.state:
        query = paging.narrow(view.db, query, operations.c.position, operations.c.state, wanted.state)
    rows, cursor = paging.fetch(view.db, query, operations.c.position, operations.c.error_message)
    return OperationPage(items=[present(OperationRecord(*row)) for row in rows], next_cursor=cursor)


def describe_operation(view: View, operation_id: str) -> OperationDetail:
    record = require_operation(view, operation_id)
    query = select(attempts).where(
        attempts.c.cluster == view.cluster,
        attempts.c.operation_id == operation_id,
        attempts.c.number > record.attempt_count - _ATTEMPTS_SHOWN,
    )
    shown = [_attempt(row, record) for row in view.db.execute(query.order_by(attempts.c.number))]
    return OperationDetail(**dict(present(record)), attempts=shown)


def _attempt(row: Any, operation: OperationRecord) -> Attempt:
    # One that is still open ends with its operation, if something other than its worker has ended that.
    ending = operation if row.ended_at is None and not operation.live else row
    return Attempt(
        number=row.number,
        state=attempt_state(ending.ended_at, ending.error_code),
        started_at=row.started_at,
        ended_at=ending.ended_at,
        exit_code=row.exit_code,
        output=row.output,
        error=_failure(ending),
    )


@once_per_read
def live_queues(view: View) -> list[Queue]:
    return [Queue(*row) for row in view.rows(_QUEUES, now=view.now)]
