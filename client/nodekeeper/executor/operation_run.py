"""An operation that the executor has claimed and is running."""

from nodekeeper.executor.context import ExecutorContext
from nodekeeper.executor.runners.output import Output
from nodekeeper.protocol.claims import AttemptReport, Claim, Outcome, Progress


class OperationRun:
    def __init__(self, context: ExecutorContext, claim: Claim) -> None:
        self.context, self.claim, self.ticket = context, claim, claim.ticket
        self.cluster = claim.ticket.cluster
        # Read once, so that a reload of the config does not change it in mid-operation.
        self.access = context.access(self.cluster)
        self.output = Output()
        self.exit_code: int | None = None

    def seconds_left(self) -> float:
        deadline = self.ticket.deadline
        return float("inf") if deadline is None else deadline - self.context.clock()

    async def begin(self, calling_ray: bool = False) -> int:
        """Record an attempt before anything is done to the node. Returns its number."""
        begun = await self.context.work_api.begin(self.ticket, calling_ray)
        self.output.resume(begun.earlier_output)
        return begun.attempt

    async def note(self, progress: Progress) -> None:
        await self.context.work_api.note(self.ticket, progress)

    def report(self, outcome: Outcome) -> AttemptReport:
        return AttemptReport(outcome, self.output.text() or None, self.exit_code)
