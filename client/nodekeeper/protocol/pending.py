"""Work for which Ray has found no room."""

from dataclasses import dataclass
from typing import Annotated, Literal

from nodekeeper.protocol.bounds import (
    Count,
    MaybeName,
    Time,
    at_most,
)
from nodekeeper.protocol.shapes import Shape

MOST_PENDING = 200

PendingSource = Literal["task", "actor", "task_or_actor", "placement_group"]


@dataclass(frozen=True)
class Pending:
    """One owner's bundles of one shape."""

    shape: Shape
    count: Count
    source: PendingSource
    owner: MaybeName | None = None
    # Only for a placement group.
    name: MaybeName | None = None
    placement_group_id: MaybeName | None = None
    # Where Ray records it.
    since: Time | None = None
    # Whether Ray's autoscaler says that it can launch nothing for this. It does not say why.
    infeasible: bool = False


@dataclass(frozen=True)
class Backlog:
    items: Annotated[list[Pending], at_most(MOST_PENDING)]
    # Whether there were more than `MOST_PENDING`.
    cut: bool = False
