"""What was saved. The three parts overlap, so they have no total."""

from typing import Literal

from pydantic import Field

from schemas.fields import Reply, Time

SavingsGrouping = Literal["node_type", "day", "cluster"]


class SpotSavings(Reply):
    """Spot machines, against the same machines for the same hours on demand."""

    saved: float = Field(description="`on_demand_cost` less `cost`.")
    cost: float
    on_demand_cost: float
    node_hours: float
    unpriced_hours: float = Field(description="Those that lack either price, and so are in neither cost.")


class MoveSavings(Reply):
    """Returns and merges, against leaving the work where it was. What a return saves is in `spot` too."""

    net: float = Field(description="`saved`, less both costs.")
    saved: float
    overlap_cost: float = Field(description="Of machines bought for moves, until the old one ended or the move did.")
    lost_work_cost: float
    hourly_saving: float = Field(description="At present. 0 for a period that has ended.")
    count: int = Field(description="The moves that were done in the period. Earlier ones may still be saving.")
    unpriced_count: int = Field(description="Those of them whose saving or cost is not known, and so not counted.")


class SuggestedSavings(Reply):
    """Moves that were not made, for as long as they were suggested."""

    net: float = Field(description="`saved` less `lost_work_cost`. The overlap is not known.")
    saved: float
    lost_work_cost: float = Field(description="Had each been made when it was first suggested.")
    hourly_saving: float = Field(description="At present. 0 for a period that has ended.")
    count: int = Field(description="The moves that were first suggested in the period.")
    unpriced_hours: float = Field(description="Hours of suggestions whose saving is not known, and so not counted.")


class SavingsParts(Reply):
    spot: SpotSavings
    moves: MoveSavings
    suggested: SuggestedSavings


class SavingsItem(SavingsParts):
    key: str = Field(description="A move counts for the node type of the machine that it takes away.")


class Savings(SavingsParts):
    currency: str | None
    start: Time = Field(description="`from`, or the start of its UTC day if only that day's sums are left.")
    end: Time = Field(description="`to`, or likewise the end of its day; and never later than now.")
    items: list[SavingsItem] = Field(description="They add up to each part. Days are in order.")
    unpriced_spot_types: list[str] = Field(description="Spot types that lack their own price or the on-demand one.")
    unpriced_move_types: list[str] = Field(description="The node types of moves and suggestions that lack a price.")
    catching_up: bool = Field(description="Whether stored updates are still being entered, as after an upgrade.")
