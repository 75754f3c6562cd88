"""What machines have cost, and for whom."""

from typing import Literal

from pydantic import Field

from schemas.fields import Page, Reply, Time

MachineState = Literal["starting", "busy", "idle", "draining", "leaked", "unknown"]
Grouping = Literal["node_type", "market", "state", "owner", "day"]
FleetGrouping = Literal["node_type", "market", "state", "owner", "day", "cluster"]
UNATTRIBUTED = "unattributed"


class CostItem(Reply):
    key: str
    cost: float
    node_hours: float
    gpu_hours: float
    days: dict[str, float] | None = Field(None, description="The cost on each UTC day, with `?daily=true`.")


class Costs(Reply):
    total: float
    currency: str | None = Field(description="The label in the config.")
    start: Time = Field(description="`from`, or the start of its UTC day if only that day's sums are left.")
    end: Time = Field(description="`to`, or likewise the end of its day; and never later than now.")
    items: list[CostItem] = Field(description="They add up to the total. The dearest is first; days are in order.")
    unpriced_types: list[str] = Field(description="Node types with hours at no known price, which count as free.")
    catching_up: bool = Field(description="Whether stored updates are still being entered, as after an upgrade.")


class WastedMachine(Reply):
    cloud_instance_id: str
    instance_id: str
    node_type: str
    state: Literal["idle", "leaked"]
    since: Time = Field(description="When it stopped being useful.")
    hourly_cost: float | None
    cost: float | None = Field(description="Since then.")


class Waste(Page[WastedMachine]):
    total: float = Field(description="Of all pages.")
    currency: str | None
