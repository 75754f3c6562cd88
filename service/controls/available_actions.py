"""Operations as an operator reads them: with whether each can be retried, and what a cancel would do."""

from schemas.operations import Operation, OperationDetail, OperationPage
from service.controls.retries import RETRIED_STATES, RetryRule, has_adapter
from service.database.change import View
from service.database.paging import Paging
from service.operations.queries import OperationFilter, find_operations, list_attempts, present
from service.operations.records import require_operation
from service.operations.rules import OperationRecord

_MACHINE_IS_LOST = (
    "The machine will be lost: Ray takes this for a failed install and terminates it. "
    "Ray launches another if it still needs one."
)
_RAY_ASKS_AGAIN = "Ray's autoscaler will ask again if it still wants this node gone. To keep the node, protect it."


def list_operations(view: View, wanted: OperationFilter, paging: Paging) -> OperationPage:
    records, cursor = find_operations(view, wanted, paging)
    return OperationPage(items=with_actions(view, records), next_cursor=cursor)


def describe_operation(view: View, operation_id: str) -> OperationDetail:
    record = require_operation(view, operation_id)
    (operation,) = with_actions(view, [record])
    return OperationDetail(**dict(operation), attempts=list_attempts(view, record))


def with_actions(view: View, records: list[OperationRecord]) -> list[Operation]:
    rule = RetryRule(view, [record for record in records if record.state in RETRIED_STATES])
    return [_with_actions_of(view, rule, record) for record in records]


def _with_actions_of(view: View, rule: RetryRule, record: OperationRecord) -> Operation:
    operation = present(record)
    operation.command_ending = (record.lingers_until or 0) > view.now
    if record.state in RETRIED_STATES:
        operation.retry_obstacle = rule.obstacle(record)
        operation.can_retry = operation.retry_obstacle is None
    # No warning for an install whose node has joined, as cancelling that loses nothing.
    elif record.live and record.origin == "autoscaler" and not record.last_chance and has_adapter(view):
        operation.cancel_warning = _MACHINE_IS_LOST if record.kind == "install" else _RAY_ASKS_AGAIN
    return operation
