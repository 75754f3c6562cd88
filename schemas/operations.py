"""Operations: the work that Nodekeeper does on nodes."""

from typing import Literal

from pydantic import Field

from schemas.fields import Page, Reply, Time

Kind = Literal["install", "drain", "stop", "start_group", "stop_group"]
State = Literal["pending", "running", "succeeded", "failed", "cancelled"]
Origin = Literal["autoscaler", "interruption", "operator", "worker_group", "steering"]


class Failure(Reply):
    code: str
    message: str


class Operation(Reply):
    id: str = Field(description="Unique within the cluster.")
    kind: Kind
    state: State
    origin: Origin = Field(description="Who asked for it.")
    instance_id: str | None
    worker_group: str | None
    reason: str
    waiting: str | None = Field(description="What a pending operation is waiting for.")
    attempt_count: int
    created_at: Time
    started_at: Time | None
    ended_at: Time | None
    next_attempt_at: Time | None
    deadline: Time | None = Field(
        description="For the drain of a notice or an operator, the time that Ray is given; else when it fails."
    )
    stop_at: Time | None = Field(description="For such a drain, when the node is stopped if it is still up.")
    error: Failure | None = Field(description="Why it ended badly or, while it lives, its latest failure.")
    retry_of: str | None


class Attempt(Reply):
    number: int
    started_at: Time
    ended_at: Time | None
    exit_code: int | None
    output: str = Field(description="The last 64 KiB, with secrets masked.")
    error: Failure | None


class OperationDetail(Operation):
    attempts: list[Attempt]


class OperationPage(Page[Operation]):
    pass
