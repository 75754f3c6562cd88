"""Work for which Ray has found no room."""

from dataclasses import dataclass
from typing import Literal

from nodekeeper.seam.shapes import Shape

MOST_PENDING = 200

PendingSource = Literal["task", "actor", "task_or_actor", "placement_group"]


@dataclass(frozen=True)
class Pending:
    """One owner's bundles of one shape."""

    shape: Shape
    count: int
    source: PendingSource
    owner: str | None = None
    # Only for a placement group.
    name: str | None = None
    placement_group_id: str | None = None
    # Where Ray records it.
    since: float | None = None
    # Whether Ray's autoscaler says that it can launch nothing for this. It does not say why.
    infeasible: bool = False


@dataclass(frozen=True)
class Backlog:
    items: list[Pending]
    # Whether there were more than `MOST_PENDING`.
    cut: bool = False
