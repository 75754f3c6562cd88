"""The messages by which an operation is claimed, begun, renewed and finished."""

from dataclasses import dataclass
from typing import Annotated, Literal

from nodekeeper.protocol.bounds import (
    Details,
    Name,
    Number,
    OutputText,
    Rank,
    Seconds,
    Serial,
    Text,
    Time,
    at_most,
)
from nodekeeper.protocol.groups import GroupParts, RankedWorker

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
    # The operation's deadline at the time of the claim.
    deadline: Time | None
    # True for a drain on a cloud's notice, whose writes go ahead of others.
    urgent: bool


@dataclass(frozen=True)
class Drain:
    kind: Literal["drain", "stop"]
    node_id: str
    reason: str
    # Both are None for the autoscaler's drain of an idle node, which the node may refuse.
    deadline: float | None
    stop_at: float | None
    # What earlier claims have told the GCS.
    call_sent: bool
    announced_deadline: float | None


@dataclass(frozen=True)
class NodeResources:
    """The resources and labels of a node type, as the head reported them."""

    resources: dict[str, int | float]
    labels: dict[str, str]


@dataclass(frozen=True)
class Install:
    instance_id: str
    machine: str
    address: str | None
    node_type: str
    offer: NodeResources | None
    # Ray's session, as the adapter last reported it. Empty without an adapter.
    session_name: str
    # Of the attempts that share a lock, only the one with the highest turn goes on.
    lock_name: str
    turn: int
    # An error message, set if the config still points to an earlier head.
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
class BeginReply:
    attempt: int
    # The output so far, if this resumes an attempt that was handed back.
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
    workers: Annotated[list[RankedWorker], at_most(MOST_WORKERS)]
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
class AttemptReport:
    outcome: Outcome
    # None leaves the stored output as it is.
    output: OutputText | None = None
    exit_code: Number | None = None


def refused(code: str, message: str) -> Failed:
    """Nothing went wrong: the node, or a rule, said no."""
    return Failed(code, message, "refused")
