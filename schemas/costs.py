"""What machines have cost, and for whom."""

from typing import Annotated, Literal

from pydantic import Field

from schemas.fields import NOT_BOOLEAN, Name, Page, Reply, Request, Time, TimeInput, example
from schemas.steering import HeldBy, MoveState

MachineState = Literal["starting", "busy", "idle", "draining", "leaked", "unknown"]
Grouping = Literal["node_type", "market", "state", "owner", "day"]
FleetGrouping = Literal["node_type", "market", "state", "owner", "day", "cluster"]
UNATTRIBUTED = "unattributed"


class Uncertain(Reply):
    unpriced_hours: float = Field(description="Node hours that have no price, and so add nothing to the cost.")
    unconfirmed_hours: float = Field(description="Node hours since a cluster was last heard. They are in no other sum.")
    unconfirmed_cost: float = Field(description="What those would cost, if the machines did run on.")


class CostItem(Uncertain):
    key: str
    cost: float
    node_hours: float
    gpu_hours: float
    days: dict[str, float] | None = Field(None, description="The cost on each UTC day, with `?daily=true`.")


class Costs(Uncertain):
    total: float
    currency: str | None = Field(description="The label in the config.")
    start: Time = Field(description="`from`, or the start of its UTC day if only that day's sums are left.")
    end: Time = Field(description="`to`, or likewise the end of its day; and never later than now.")
    items: list[CostItem] = Field(description="They add up to the total. The dearest is first; days are in order.")
    unpriced_types: list[str] = Field(description="Node types that have hours with no price.")
    catching_up: bool = Field(description="Whether stored updates are still being entered, as after an upgrade.")


class PriceCorrection(Request):
    model_config = example(
        {"cluster_pattern": "team-a-*", "node_type": "gpu-spot", "hourly_cost": 0.42, "from": "2026-01-01T00:00:00Z"}
    )

    cluster_pattern: Name = Field(description="A cluster's name, or a pattern; `*` is all that the token may see.")
    node_type: Name
    hourly_cost: Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False), NOT_BOOLEAN]
    start: TimeInput = Field(alias="from")
    end: TimeInput | None = Field(None, alias="to", description="Not included. Default: now.")


class Corrected(Reply):
    start: Time = Field(description="`from`, or the start of its UTC day if only that day's sums are left.")
    end: Time = Field(description="`to`, or likewise the end of its day; and never later than now.")
    clusters: int = Field(description="How many had such machines.")


class WastedMachine(Reply):
    cloud_instance_id: str
    instance_id: str
    node_type: str
    state: Literal["idle", "leaked"]
    since: Time = Field(description="When it stopped being useful.")
    hourly_cost: float | None
    cost: float | None = Field(description="Since then.")


class UnderusedMachine(Reply):
    cloud_instance_id: str
    instance_id: str
    node_type: str
    owners: list[str]
    used: dict[str, float] = Field(description="What its work has asked Ray for.")
    total: dict[str, float]
    unused_share: float = Field(description="1, less the largest share that is used of any resource.")
    since: Time
    hourly_cost: float | None = Field(description="Of the whole machine.")
    unused_hourly_cost: float | None
    cost: float | None = Field(description="Of the part that is unused now, since `since`.")
    move_state: MoveState | None = Field(description="Null if the machine has no open move.")
    held_by: HeldBy | None


class Waste(Page[WastedMachine]):
    total: float = Field(description="Of the idle and leaked `items` of all pages.")
    underused: list[UnderusedMachine] = Field(description="Workers that are at work, but mostly unused.")
    underused_total: float = Field(description="Of all pages.")
    currency: str | None
