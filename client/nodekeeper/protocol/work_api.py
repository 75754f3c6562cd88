"""The work API: every call that the executor can make to the service."""

from typing import Protocol

from nodekeeper.protocol.claims import AttemptReport, BeginReply, Progress, Ticket
from nodekeeper.protocol.exchange import ClusterReport, DesiredState


class WorkApi(Protocol):
    """Any call may raise `TryLater`."""

    async def begin(self, ticket: Ticket, calling_ray: bool) -> BeginReply:
        """Record an attempt before anything is done to the node. Raises `ClaimLost`."""

    async def note(self, ticket: Ticket, step: Progress) -> None:
        """Raises `ClaimLost`."""

    async def has_joined(self, ticket: Ticket) -> bool:
        """Whether the autoscaler has reported an install's node as joined."""

    async def renew(self, tickets: list[Ticket], outputs: dict[str, str], seconds: float) -> list[Ticket]:
        """Extend the leases of one cluster's claims, and save their new output. Returns those that may go on."""

    async def finish(self, ticket: Ticket, report: AttemptReport) -> bool:
        """Returns False if the result came too late to count."""

    async def exchange(self, report: ClusterReport) -> DesiredState: ...
