"""The HTTP bodies of an agent's calls to the service. Each side ignores fields that it does not know."""

from dataclasses import dataclass
from typing import Annotated

from nodekeeper.protocol.bounds import (
    MaybeName,
    Name,
    OutputText,
    Seconds,
    at_most,
)
from nodekeeper.protocol.claims import AttemptReport, Claim, Progress, Ticket

# Below the idle timeout of common proxies.
LONGEST_POLL_SECONDS = 40
_MOST_CLAIMS = 50_000


@dataclass(frozen=True)
class Poll:
    # The `mark` of the last reply. If it is out of date, the poll returns at once.
    mark: MaybeName
    holding: Annotated[list[Ticket], at_most(_MOST_CLAIMS)]
    lease_seconds: Seconds
    # While it waits, the service sends a space this often, as a keep-alive.
    beat_seconds: Seconds
    loop_age_seconds: Seconds


@dataclass(frozen=True)
class InstallLimits:
    max_attempts: int
    retry_interval_seconds: float
    timeout_seconds: float
    join_timeout_seconds: float


@dataclass(frozen=True)
class PollReply:
    time: float
    # Changes whenever the agent should fetch its desired state and advice again, and renew its claims.
    mark: str
    claims: list[Claim]
    # None if the cluster is direct, so that the agent has nothing to do.
    install: InstallLimits | None


@dataclass(frozen=True)
class BeginRequest:
    ticket: Ticket
    calling_ray: bool


@dataclass(frozen=True)
class NoteRequest:
    ticket: Ticket
    step: Progress


@dataclass(frozen=True)
class RenewRequest:
    tickets: Annotated[list[Ticket], at_most(_MOST_CLAIMS)]
    outputs: Annotated[dict[Name, OutputText], at_most(_MOST_CLAIMS)]
    lease_seconds: Seconds


@dataclass(frozen=True)
class FinishRequest:
    ticket: Ticket
    report: AttemptReport
