"""The machines that a cluster has, those that it could buy, and the user's wishes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from nodekeeper.planner.work import Need
from nodekeeper.protocol.quotas import Amounts


@dataclass(frozen=True)
class Machine:
    # Empty for one that is yet to be bought.
    id: str
    node_type: str
    # "hanging" is a launch that has not come in time, but still may.
    phase: Literal["coming", "hanging", "running", "draining"]
    total: Mapping[str, float]
    free: Mapping[str, float]
    labels: Mapping[str, str]
    cloud_id: str = ""
    node_id: str = ""
    busy: bool = False
    is_head: bool = False
    # Ray would end it now, as idle.
    ending: bool = False
    can_cancel: bool = False


class State(IntEnum):
    """Best first."""

    OPEN = 0
    # It rests, but is tried now for work that nothing else can serve.
    DUE = 1
    RESTING = 2
    BLOCKED = 3


@dataclass(frozen=True)
class Offer:
    """A node type."""

    name: str
    resources: Mapping[str, float]
    labels: Mapping[str, str]
    min_workers: int
    max_workers: int
    # Of one machine for an hour. None if it is not known.
    price: float | None = None
    market: str | None = None
    state: State = State.OPEN
    reason: str = ""
    # It may not stand in for a closed type, for its price or because the user would wait for spot.
    no_stand_in: bool = False
    # Machines come only in whole replicas of this many.
    hosts: int = 1
    priority: int = 0
    # How far it is past its last failure, and how likely a launch is to work.
    recovery: float = 1
    score: float = 1
    preemptions_per_hour: float = 0
    tried_at: float = 0
    # Whether its latest outcome was bad, whether it has just given a machine, and whether one is being waited for.
    doubtful: bool = False
    proven: bool = False
    awaited: bool = False
    # What one machine counts for under the cluster's quotas.
    charge: Amounts = field(default_factory=dict)


@dataclass(frozen=True)
class Unplaced:
    pending: Counter[Need] = field(default_factory=Counter)
    gangs: frozenset[str] = frozenset()
    reserved: bool = False

    def __le__(self, other: "Unplaced") -> bool:
        return self.pending <= other.pending and self.gangs <= other.gangs and self.reserved <= other.reserved


@dataclass(frozen=True)
class Proposal:
    """What Ray's own scheduler would do."""

    launches: Counter[str]
    unplaced: Unplaced


@dataclass(frozen=True)
class QuotaRoom:
    """What more the cluster's quotas allow. It is empty under none."""

    free: Amounts = field(default_factory=dict)
    # For a reservation that no quota could ever hold. Any other gets all of its room, or none.
    reserves_in_part: bool = False


@dataclass(frozen=True)
class Fleet:
    machines: list[Machine]
    # With the head. None for no limit.
    max_machines: int | None = None
    rays_proposal: Proposal | None = None
    quota: QuotaRoom = field(default_factory=QuotaRoom)


@dataclass(frozen=True)
class Policy:
    # Unix seconds.
    now: float
    spare: Mapping[str, float] = field(default_factory=dict)
    spread: bool = False
    # The ids of the draining machines whose work is to get a place now, and of those that drain for a move of ours.
    warned: frozenset[str] = frozenset()
    leaving: frozenset[str] = frozenset()
    # By cloud id, each with whatever holds it back besides its work: the stand-ins that are due to return, and the
    # machines whose work has been unchanged for long enough to be consolidated.
    stand_ins: Mapping[str, str | None] = field(default_factory=dict)
    settled: Mapping[str, str | None] = field(default_factory=dict)
    # Likewise those that are too old.
    expired: Mapping[str, str | None] = field(default_factory=dict)
    # By cloud id, the machines that are to be repaired, and whether their fault is certain.
    sick: Mapping[str, bool] = field(default_factory=dict)
    # The cloud ids of the machines for whose move others have been bought.
    under_way: frozenset[str] = frozenset()
    # The cloud ids of the protected machines, and the placement groups of the Train runs that have a worker on one.
    protected: frozenset[str] = frozenset()
    protected_runs: frozenset[str] = frozenset()
    moves_at_once: int = 0
    return_at_any_age: bool = False
    max_lost_seconds: float = 3_600
    grace_seconds: float = 600
