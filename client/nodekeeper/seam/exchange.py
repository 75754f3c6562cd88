"""The one exchange about a cluster as a whole: what its GCS shows goes in, and what to do about it comes out."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated

from nodekeeper.seam.bounds import (
    Amounts,
    Count,
    MaybeName,
    Name,
    Seconds,
    Share,
    Text,
    Time,
    at_most,
)
from nodekeeper.seam.claims import Failed
from nodekeeper.seam.groups import GroupParts, SeatedWorker
from nodekeeper.seam.pending import Backlog
from nodekeeper.seam.shapes import Shape
from nodekeeper.seam.watches import WatchReport, WatchRules

# Two readings of when a node fell idle that are closer than this are of the same moment.
IDLE_SLACK_SECONDS = 10
# Ray shows that a node is at work before it shows for whom. Owners found within this time were there from the start.
OWNER_LAG_SECONDS = 15
# The service notes to within this when it was last shown the nodes.
SEEN_GRAIN_SECONDS = 60

# Sorted, so that equal ones compare equal.
Bundles = Annotated[list[tuple[Shape, Count]], at_most(100_000)]
Owners = Annotated[dict[Name, Share], at_most(64)]
MOST_PAST_USES, MOST_LEFT_OUT = 2_000, 10


def bundles_of(counts: Counter[Shape]) -> Bundles:
    return sorted(counts.items())


@dataclass(frozen=True)
class Slot:
    """Ray's one resource constraint, which anyone may write."""

    bundles: Bundles
    # False on a new head. A job that clears its request leaves it true.
    written: bool
    # Whether it carries our signature, without which a job's equal request would pass for ours.
    signed: bool

    @property
    def counts(self) -> Counter[Shape]:
        return Counter(dict(self.bundles))


@dataclass(frozen=True)
class SeenNode:
    node_id: Name
    status: Name
    cloud_instance_id: MaybeName
    is_head: bool
    total: Amounts
    used: Amounts
    labels: Annotated[dict[Name, Text], at_most(1_000)]
    activity: Annotated[list[Text], at_most(100)]
    idle_seconds: Seconds = field(compare=False)
    # Each one's share of the node. What they leave is nobody's.
    owners: Owners = field(default_factory=dict)
    # None if no `nodekeeper-watch` is reporting for it.
    watch: WatchReport | None = None


@dataclass(frozen=True)
class NodeChanges:
    changed: Annotated[list[SeenNode], at_most(50_000)]
    # None if `changed` holds every live node.
    gone: Annotated[list[Name], at_most(50_000)] | None


@dataclass(frozen=True)
class PastUse:
    """What a machine did while the service could not be told. The times are on the service's clock."""

    cloud_instance_id: Name
    start: Time
    end: Time
    status: Name
    owners: Owners


@dataclass(frozen=True)
class Verdict:
    """What Ray's autoscaler makes of the constraint."""

    infeasible: Bundles
    # Whether it has seen the one that is in the slot now.
    current: bool


@dataclass(frozen=True)
class Head:
    """What a GCS that answers says, apart from its nodes."""

    session_name: MaybeName
    slot: Slot
    # Of all live nodes, and of the head's own.
    resources: Amounts
    own_resources: Amounts


@dataclass(frozen=True)
class Sighting:
    cluster: Name
    head: Head | Failed
    nodes: NodeChanges | None = None
    verdict: Verdict | None = None
    # The JSON that Ray Data's coordinator leaves when it has written the slot in our absence.
    fallback_note: Annotated[str, at_most(2**22)] | None = None
    # By group id, why each has lost a part; and the stray parts that were removed.
    lost: Annotated[dict[Name, Failed], at_most(10_000)] = field(default_factory=dict)
    swept: Annotated[list[Text], at_most(50_000)] = field(default_factory=list)
    # What `nodekeeper-watch` has left in the GCS, by key: notices in the neutral form, as JSON.
    notices: Annotated[dict[Name, Text], at_most(1_000)] = field(default_factory=dict)
    # None if it is as the service was last told.
    backlog: Backlog | None = None
    past_uses: Annotated[list[PastUse], at_most(MOST_PAST_USES)] = field(default_factory=list)
    # The values that did not fit these bounds.
    left_out: Annotated[list[Text], at_most(MOST_LEFT_OUT)] = field(default_factory=list)


@dataclass(frozen=True)
class Rewrite:
    bundles: Bundles
    signed: bool = True


@dataclass(frozen=True)
class SlotOrders:
    rewrite: Rewrite | None = None
    remove_note: bool = False
    wants_verdict: bool = False


@dataclass(frozen=True)
class LiveGroup:
    parts: GroupParts
    running: bool
    workers: list[SeatedWorker]
    actor_ids: dict[str, str]
    # Who pays for it: this owner, else that of this job.
    owner: str | None = None
    job_id: str | None = None


@dataclass(frozen=True)
class Orders:
    # None if the service has not looked at the slot, as just after an outage of its own.
    slot: SlotOrders | None = None
    # None if the parts of worker groups are to be left alone.
    groups: list[LiveGroup] | None = None
    # Whether the service has nothing in Ray to keep an eye on, and will say when that changes.
    settled: bool = False
    # The keys of the notices that can be removed from the GCS.
    notices_taken: list[str] = field(default_factory=list)
    # False if the service did not store the sighting, as for a cluster that was removed.
    stored: bool = True
    # It changes when the service may have lost what it was told, as after a restore.
    record: str = ""
    # To be left in the GCS for each worker's `nodekeeper-watch`. None leaves what is there.
    watch_rules: WatchRules | None = None
