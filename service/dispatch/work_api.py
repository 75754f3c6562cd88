"""The service's side of the work API, for an executor in this process or on a head."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeVar

from nodekeeper.protocol.claims import AttemptReport, BeginReply, Progress, Ticket
from nodekeeper.protocol.exchange import ClusterReport, DesiredState
from schemas.errors import Code
from service.database.change import Change, View
from service.database.priorities import Priority
from service.database.store import Store
from service.demand.pusher import Pusher
from service.dispatch.exchange import exchange
from service.dispatch.referrals import Referrals
from service.errors import ServiceError
from service.operations import progress
from service.operations.records import require_operation
from service.updates.heads import require_head
from service.worker_groups.work import follow_outcome, note_progress

Result = TypeVar("Result")
Seen = TypeVar("Seen", bound=View)
_PLANS_KEPT = 4_096


class ServiceWorkApi:
    def __init__(self, store: Store, owners_had_time: Callable[[], bool], referrals: Referrals) -> None:
        self._store, self._owners_had_time, self._referrals = store, owners_had_time, referrals
        self._pusher_of = lru_cache(_PLANS_KEPT)(partial(Pusher, store))
        # The calling head. None for the service's own executor.
        self._head: str | None = None

    def for_head(self, head: str | None) -> "ServiceWorkApi":
        """A copy for an agent's calls. Tickets are easy to guess, so each call is checked to come from the head."""
        work_api = copy(self)
        work_api._head = head or ""
        return work_api

    async def begin(self, ticket: Ticket, calling_ray: bool) -> BeginReply:
        work = partial(progress.begin, ticket=ticket, calling_ray=calling_ray)
        return await self._write(ticket, work, "urgent" if calling_ray else "ordinary")

    async def note(self, ticket: Ticket, step: Progress) -> None:
        await self._write(ticket, lambda change: note_progress(change, progress.require_claim(change, ticket), step))

    async def has_joined(self, ticket: Ticket) -> bool:
        operation = await self._store.read(
            ticket.cluster, self._guarded(lambda view: require_operation(view, ticket.operation_id))
        )
        return bool(operation.last_chance)

    async def renew(self, tickets: list[Ticket], outputs: dict[str, str], seconds: float) -> list[Ticket]:
        work = partial(progress.renew, tickets=tickets, outputs=outputs, seconds=seconds)
        return await self._store.write(tickets[0].cluster, self._guarded(work), priority="urgent", reach="stored")

    async def finish(self, ticket: Ticket, report: AttemptReport) -> bool:
        def finish(change: Change) -> bool:
            outcome, referred_at = self._referrals.refer(change, ticket, report.outcome) or (report.outcome, None)
            operation = progress.finish(change, ticket, replace(report, outcome=outcome), referred_at)
            if operation and operation.worker_group is not None:
                follow_outcome(change, operation, outcome)
            return operation is not None

        return await self._write(ticket, finish)

    async def exchange(self, report: ClusterReport) -> DesiredState:
        pusher = self._pusher_of(report.cluster)
        try:
            return await exchange(self._store, pusher, report, self._owners_had_time(), self._head)
        except ServiceError as error:
            if self._head is not None or error.code not in (Code.UNKNOWN_CLUSTER, Code.CLUSTER_REMOVED):
                raise
            return DesiredState(settled=True, stored=False)

    async def _write(self, ticket: Ticket, work: Callable[[Change], Result], usual: Priority = "ordinary") -> Result:
        # This also runs in a removed cluster, where it finds that the claim is gone.
        priority: Priority = "urgent" if ticket.urgent else usual
        return await self._store.write(ticket.cluster, self._guarded(work), priority=priority, reach="stored")

    def _guarded(self, work: Callable[[Seen], Result]) -> Callable[[Seen], Result]:
        def guarded(view: Seen) -> Result:
            if self._head is not None:
                require_head(view, self._head)
            return work(view)

        return guarded
