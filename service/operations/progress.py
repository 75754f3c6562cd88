"""What a worker writes about the operations that it holds. Each write is fenced by the claim number."""

from dataclasses import replace

from nodekeeper.base.terminal import tail
from nodekeeper.protocol.claims import AttemptReport, BeginReply, ClaimLost, Done, Failed, Outcome, Retry, Ticket, Wait
from schemas import limits
from service.database.change import Change
from service.operations.attempts import close_attempt, open_attempt, update_attempt
from service.operations.gate import installs_held
from service.operations.records import OperationSet, load_operations
from service.operations.rules import OperationRecord


def still_held(stored: OperationRecord, ticket: Ticket) -> bool:
    return stored.state == "running" and stored.claims == ticket.number


def require_claim(change: Change, ticket: Ticket) -> OperationRecord:
    for stored in load_operations(change, [ticket.operation_id]):
        if still_held(stored, ticket):
            return stored
    raise ClaimLost


def begin(change: Change, ticket: Ticket, calling_ray: bool) -> BeginReply:
    with OperationSet(change) as changed:
        operation = require_claim(change, ticket)
        operation.call_sent = operation.call_sent or calling_ray
        # Clear the wait and the error. Earlier attempts keep their own errors on record.
        operation.waiting = operation.error_code = operation.error_message = None
        changed.touch(operation)
        output = open_attempt(changed, operation)
    return BeginReply(operation.attempt_count, output)


def renew(change: Change, tickets: list[Ticket], outputs: dict[str, str], seconds: float) -> list[Ticket]:
    """Extend leases and save new output. Returns the claims that the worker may go on with."""
    held, kept = {ticket.operation_id: ticket for ticket in tickets}, []
    stored = load_operations(change, held)
    no_installs = any(operation.kind == "install" for operation in stored) and installs_held(change)
    with OperationSet(change) as changed:
        for operation in stored:
            if not still_held(operation, held[operation.id]):
                continue
            if operation.id in outputs:
                update_attempt(change, operation, output=tail(outputs[operation.id]))
            operation.due_at = change.now + seconds
            changed.touch(operation)
            if not (no_installs and operation.kind == "install" and not operation.last_chance):
                kept.append(held[operation.id])
    return kept


def finish(
    change: Change, ticket: Ticket, report: AttemptReport, referred_at: float | None = None
) -> OperationRecord | None:
    """Returns None if the result came too late to count."""
    kept: dict[str, object] = {} if report.output is None else {"output": tail(report.output)}
    report = replace(report, outcome=_bounded(report.outcome))
    for operation in load_operations(change, [ticket.operation_id]):
        if still_held(operation, ticket):
            operation.referred_at = referred_at
            with OperationSet(change) as changed:
                _record_attempt(changed, operation, report, kept)
                _apply(changed, operation, ticket, report.outcome)
            change.topics.discard("cancellations")
            return operation
        if operation.claims == ticket.number and operation.lingers_until is not None:
            with OperationSet(change) as changed:
                operation.lingers_until = None
                changed.touch(operation)
            change.wake("operations")
        if kept and operation.claims == ticket.number and operation.attempt_open:
            # It was cancelled while it ran. Keep what the command printed anyway.
            update_attempt(change, operation, exit_code=report.exit_code, **kept)
    return None


def _bounded(outcome: Outcome) -> Outcome:
    """Like the output, these words may come from a head, which is not trusted to keep them short."""
    if isinstance(outcome, Wait):
        return replace(outcome, reason=outcome.reason[: limits.DETAILS_LENGTH])
    if isinstance(outcome, Retry | Failed):
        return replace(
            outcome, code=outcome.code[: limits.NAME_LENGTH], message=outcome.message[: limits.DETAILS_LENGTH]
        )
    return outcome


def _record_attempt(
    changed: OperationSet, operation: OperationRecord, report: AttemptReport, kept: dict[str, object]
) -> None:
    outcome = report.outcome
    if isinstance(outcome, Wait):
        if kept and operation.attempt_open:
            update_attempt(changed.change, operation, **kept)
        return
    if not operation.attempt_open:
        open_attempt(changed, operation)
    error = None if isinstance(outcome, Done) else outcome
    close_attempt(changed.change, operation, error, exit_code=report.exit_code, **kept)


def _apply(changed: OperationSet, operation: OperationRecord, ticket: Ticket, outcome: Outcome) -> None:
    now = changed.change.now
    match outcome:
        case Done():
            changed.succeed(operation)
        case Failed():
            changed.fail(operation, outcome)
        case Retry() if operation.last_chance:
            changed.fail(operation, Failed(outcome.code, outcome.message))
        case Retry():
            operation.failures += 1
            operation.state, operation.due_at, operation.waiting = "pending", now + outcome.seconds, None
            operation.error_code, operation.error_message = outcome.code, outcome.message
            changed.announce("operation.retrying", operation, error={"code": outcome.code, "message": outcome.message})
        case Wait():
            # A deadline that moved up while the handler ran has yet to be acted on.
            pause = outcome.seconds if operation.deadline == ticket.deadline else 0
            operation.state, operation.due_at, operation.waiting = "pending", now + pause, outcome.reason
            if outcome.announced_deadline is not None:
                # The GCS has just answered, so clear any error, even if no attempt has begun.
                operation.announced_deadline = outcome.announced_deadline
                operation.error_code = operation.error_message = None
            changed.touch(operation)
    changed.change.wake("operations")
