"""All that the executor can ask of the service."""

from typing import Protocol

from nodekeeper.seam.claims import Begun, Progress, Report, Ticket
from nodekeeper.seam.exchange import Orders, Sighting


class Desk(Protocol):
    """Any call may raise `TryLater`."""

    async def begin(self, ticket: Ticket, calling_ray: bool) -> Begun:
        """Record an attempt before anything is done to the node. Raises `ClaimLost`."""

    async def note(self, ticket: Ticket, step: Progress) -> None:
        """Raises `ClaimLost`."""

    async def has_joined(self, ticket: Ticket) -> bool:
        """Whether the autoscaler has reported an install's node as joined."""

    async def renew(self, tickets: list[Ticket], outputs: dict[str, str], seconds: float) -> list[Ticket]:
        """Extend the leases of one cluster's claims, and save their new output. Returns those that may go on."""

    async def finish(self, ticket: Ticket, report: Report) -> bool:
        """Returns False if the result came too late to count."""

    async def exchange(self, sighting: Sighting) -> Orders: ...
