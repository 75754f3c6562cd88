"""The messages by which an operation is claimed, begun, renewed and finished."""

from dataclasses import dataclass
from typing import Annotated, Literal

from nodekeeper.seam.bounds import (
    Details,
    Name,
    Number,
    Output,
    Rank,
    Seconds,
    Serial,
    Text,
    Time,
    at_most,
)
from nodekeeper.seam.groups import GroupParts, SeatedWorker

MOST_WORKERS = 10_000
# The service could not get at the node or the GCS, which says nothing against Ray's own parts. The adapter
# hands work that ends with one of these codes to them.
NOT_REACHED = (
    "not_configured",
    "left_to_ray",
    "head_moved",
    "address_not_allowed",
    "ssh_unreachable",
    "ssh_login_refused",
    "ssh_failed",
    "gcs_unauthenticated",
)


class ClaimLost(Exception):
    """The operation was cancelled, or another worker has taken it over."""


@dataclass(frozen=True)
class Ticket:
    """Every message about a claim carries this. One with an earlier claim's number is refused."""

    cluster: Name
    operation_id: Name
    number: Serial
    # As it was at the claim.
    deadline: Time | None
    # A cloud's notice is behind it, so its messages go ahead of other writes.
    urgent: bool


@dataclass(frozen=True)
class Drain:
    kind: Literal["drain", "stop"]
    node_id: str
    reason: str
    # Without these the node may refuse, and is never stopped.
    deadline: float | None
    stop_at: float | None
    # What earlier claims have told the GCS.
    call_sent: bool
    announced_deadline: float | None


@dataclass(frozen=True)
class NodeOffer:
    """What the head says that a node of some type has."""

    resources: dict[str, int | float]
    labels: dict[str, str]


@dataclass(frozen=True)
class Install:
    instance_id: str
    machine: str
    address: str | None
    node_type: str
    offer: NodeOffer | None
    # The head's, as its adapter last reported. Empty without an adapter.
    session_name: str
    # Of the attempts that share a lock, only the one with the highest turn goes on.
    lock_name: str
    turn: int
    # Set if the config leads to an earlier head.
    head_moved: str | None
    kind: Literal["install"] = "install"


@dataclass(frozen=True)
class StartGroup:
    parts: GroupParts
    resources_per_worker: dict[str, float]
    strategy: str
    label_selector: dict[str, str]
    timeout_seconds: float
    # The job's runtime_env, which may hold secrets, is read on the head.
    job_id: str | None = None
    hook_lead_seconds: float = 30
    kind: Literal["start_group"] = "start_group"


@dataclass(frozen=True)
class StopGroup:
    parts: GroupParts
    has_placement_group: bool
    hooks_called: bool
    patience_seconds: float
    kind: Literal["stop_group"] = "stop_group"


Work = Drain | Install | StartGroup | StopGroup


@dataclass(frozen=True)
class Claim:
    ticket: Ticket
    work: Work
    instance_id: str | None
    created_at: float
    attempts: int
    failures: int
    last_error: str | None


@dataclass(frozen=True)
class Begun:
    attempt: int
    # Of an attempt that was handed back, and is now resumed.
    earlier_output: str


@dataclass(frozen=True)
class GroupPlaced:
    placement_group_id: Name


@dataclass(frozen=True)
class HooksCalled:
    killed_ranks: Annotated[list[Rank], at_most(MOST_WORKERS)]
    errors: Annotated[dict[Name, Text], at_most(MOST_WORKERS)]


Progress = GroupPlaced | HooksCalled


@dataclass(frozen=True)
class GroupStarted:
    workers: Annotated[list[SeatedWorker], at_most(MOST_WORKERS)]
    # By actor name.
    actor_ids: Annotated[dict[Name, Name], at_most(MOST_WORKERS + 1)]


@dataclass(frozen=True)
class Done:
    started: GroupStarted | None = None
    kind: Literal["done"] = "done"
    # The GCS does not have the node at all. Either the head has restarted, or it is another head's GCS.
    node_unknown: bool = False


@dataclass(frozen=True)
class Wait:
    """Look again later. Spends no attempt, and leaves open one that has begun."""

    seconds: Seconds
    reason: Details
    announced_deadline: Time | None = None
    kind: Literal["wait"] = "wait"


@dataclass(frozen=True)
class Retry:
    seconds: Seconds
    code: Name
    message: Details
    kind: Literal["retry"] = "retry"


@dataclass(frozen=True)
class Failed:
    code: Name
    message: Details
    kind: Literal["failed", "refused"] = "failed"


Outcome = Done | Wait | Retry | Failed


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    # None leaves the stored output as it is.
    output: Output | None = None
    exit_code: Number | None = None


def refused(code: str, message: str) -> Failed:
    """Nothing went wrong: the node, or a rule, said no."""
    return Failed(code, message, "refused")
