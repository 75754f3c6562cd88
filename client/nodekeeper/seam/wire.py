"""The bodies that carry the seam between the service and an agent. Each side ignores fields that it does not know."""

from dataclasses import dataclass
from typing import Annotated

from nodekeeper.seam.bounds import (
    MaybeName,
    Name,
    Output,
    Seconds,
    at_most,
)
from nodekeeper.seam.claims import Claim, Progress, Report, Ticket

# No proxy's usual limit on an idle connection is shorter.
LONGEST_POLL_SECONDS = 40
_MOST_CLAIMS = 50_000


@dataclass(frozen=True)
class Poll:
    # That of the last reply. The poll ends at once if it is out of date.
    mark: MaybeName
    holding: Annotated[list[Ticket], at_most(_MOST_CLAIMS)]
    lease_seconds: Seconds
    # While there is nothing to say, a blank is sent this often, by which the agent knows that its replica lives.
    beat_seconds: Seconds
    loop_age_seconds: Seconds


@dataclass(frozen=True)
class InstallLimits:
    max_attempts: int
    retry_interval_seconds: float
    timeout_seconds: float
    join_timeout_seconds: float


@dataclass(frozen=True)
class Parcel:
    """The reply to a poll."""

    time: float
    # It changes whenever the agent should ask again for its orders, its advice and the fate of its claims.
    mark: str
    claims: list[Claim]
    # None if the cluster is direct, so that the agent has nothing to do.
    install: InstallLimits | None


@dataclass(frozen=True)
class Beginning:
    ticket: Ticket
    calling_ray: bool


@dataclass(frozen=True)
class Noting:
    ticket: Ticket
    step: Progress


@dataclass(frozen=True)
class Renewal:
    tickets: Annotated[list[Ticket], at_most(_MOST_CLAIMS)]
    outputs: Annotated[dict[Name, Output], at_most(_MOST_CLAIMS)]
    lease_seconds: Seconds


@dataclass(frozen=True)
class Finishing:
    ticket: Ticket
    report: Report
