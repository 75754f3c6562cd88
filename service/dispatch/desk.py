"""The desk of an executor that runs in this process: each of its calls is a read or a write."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from nodekeeper.seam.claims import Begun, Progress, Report, Ticket
from nodekeeper.seam.exchange import Orders, Sighting
from service.database.change import Change
from service.database.store import Store
from service.demand.pusher import Pusher
from service.dispatch.exchange import exchange
from service.operations import progress
from service.operations.records import require_operation
from service.worker_groups.work import follow_outcome, note_progress

Result = TypeVar("Result")


class DirectDesk:
    def __init__(self, store: Store, owners_had_time: Callable[[], bool]) -> None:
        self._store, self._owners_had_time = store, owners_had_time
        self._pushers: dict[str, Pusher] = {}

    async def begin(self, ticket: Ticket, calling_ray: bool) -> Begun:
        return await self._write(ticket, lambda change: progress.begin(change, ticket, calling_ray))

    async def note(self, ticket: Ticket, step: Progress) -> None:
        await self._write(ticket, lambda change: note_progress(change, progress.require_claim(change, ticket), step))

    async def has_joined(self, ticket: Ticket) -> bool:
        operation = await self._store.read(ticket.cluster, lambda view: require_operation(view, ticket.operation_id))
        return bool(operation.last_chance)

    async def renew(self, tickets: list[Ticket], outputs: dict[str, str]) -> list[Ticket]:
        work = partial(progress.renew, tickets=tickets, outputs=outputs, seconds=self._store.timers.operation_lease)
        return await self._store.write(tickets[0].cluster, work, priority="urgent")

    async def finish(self, ticket: Ticket, report: Report) -> bool:
        def finish(change: Change) -> bool:
            operation = progress.finish(change, ticket, report)
            if operation and operation.worker_group is not None:
                follow_outcome(change, operation, report.outcome)
            return operation is not None

        return await self._write(ticket, finish)

    async def exchange(self, sighting: Sighting) -> Orders:
        pusher = self._pushers.setdefault(sighting.cluster, Pusher(self._store, sighting.cluster))
        return await exchange(self._store, pusher, sighting, self._owners_had_time())

    async def _write(self, ticket: Ticket, work: Callable[[Change], Result]) -> Result:
        return await self._store.write(ticket.cluster, work, priority="preemption" if ticket.urgent else "ordinary")
