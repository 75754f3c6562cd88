"""One claim on an operation, as its handler sees it."""

from nodekeeper.executor.kit import Kit
from nodekeeper.executor.runners.output import Output
from nodekeeper.seam.claims import Claim, Outcome, Progress, Report


class Job:
    def __init__(self, kit: Kit, claim: Claim) -> None:
        self.kit, self.claim, self.ticket = kit, claim, claim.ticket
        self.cluster = claim.ticket.cluster
        # It is kept through a reload of the config.
        self.access = kit.access(self.cluster)
        self.output = Output()
        self.exit_code: int | None = None

    def seconds_left(self) -> float:
        deadline = self.ticket.deadline
        return float("inf") if deadline is None else deadline - self.kit.clock()

    async def begin(self, calling_ray: bool = False) -> int:
        """Record an attempt before anything is done to the node. Returns its number."""
        begun = await self.kit.desk.begin(self.ticket, calling_ray)
        self.output.resume(begun.earlier_output)
        return begun.attempt

    async def note(self, progress: Progress) -> None:
        await self.kit.desk.note(self.ticket, progress)

    def report(self, outcome: Outcome) -> Report:
        return Report(outcome, self.output.text() or None, self.exit_code)
