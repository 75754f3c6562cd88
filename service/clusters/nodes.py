"""Our copy of the GCS's node table."""

from collections.abc import Collection
from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy import bindparam, select

from nodekeeper.protocol.exchange import IDLE_SLACK_SECONDS, NodeChanges, SeenNode, SeenWork
from nodekeeper.protocol.faults import Fault
from nodekeeper.protocol.watches import WatchReport
from service.clusters.tables import ray_nodes
from service.clusters.use import is_underused
from service.database.batches import PerCluster
from service.database.bulk import upsert_rows
from service.database.change import Change, View
from service.database.statements import among_keys, select_in

_NODES = select(
    ray_nodes.c.node_id, ray_nodes.c.status, ray_nodes.c.since, ray_nodes.c.detail, ray_nodes.c.underused_since
)
_BY_ID = _NODES.where(ray_nodes.c.cluster == bindparam("cluster"), among_keys(ray_nodes.c.node_id))
_STATUSES = _BY_ID.with_only_columns(ray_nodes.c.node_id, ray_nodes.c.status, ray_nodes.c.since)
_IDS = PerCluster(select(ray_nodes.c.node_id), ray_nodes.c.cluster)
_ALL = PerCluster(_NODES, ray_nodes.c.cluster)
# Matches the JSON key only: inside a JSON string, these quotes would be escaped.
_BLIND = PerCluster(_NODES.where(ray_nodes.c.detail.like('%"blind":{%')), ray_nodes.c.cluster)
_IDLE = PerCluster(
    _NODES.where(ray_nodes.c.status == "IDLE", ray_nodes.c.since < bindparam("before")), ray_nodes.c.cluster
)
_UNDERUSED = PerCluster(_NODES.where(ray_nodes.c.underused_since <= bindparam("before")), ray_nodes.c.cluster)


class NodeDetail(BaseModel):
    cloud_instance_id: str = ""
    is_head: bool = False
    first_seen_at: float = 0
    total: dict[str, float] = {}
    used: dict[str, float] = {}
    labels: dict[str, str] = {}
    activity: list[str] = []
    watch: WatchReport | None = None
    # When its watch last changed between watching, blind and silent. None if it has never reported.
    watch_since: float | None = None
    work: SeenWork | None = None
    faults: list[Fault] = []


@dataclass(frozen=True)
class KnownNode:
    node_id: str
    status: str
    since: float
    detail: NodeDetail
    # Only for a worker that is at work.
    underused_since: float | None


def _known(node_id: str, status: str, since: float, detail: str, underused_since: float | None) -> KnownNode:
    return KnownNode(node_id, status, since, NodeDetail.model_validate_json(detail), underused_since)


def load_nodes(view: View, node_ids: Collection[str]) -> list[KnownNode]:
    return [_known(*row) for row in select_in(view.db, _BY_ID, view.cluster, node_ids)]


def node_statuses(view: View, node_ids: Collection[str]) -> dict[str, tuple[str, float]]:
    """Each with the time since which the node has had it."""
    return {key: (status, since) for key, status, since in select_in(view.db, _STATUSES, view.cluster, node_ids)}


def idle_nodes(view: View, before: float) -> list[KnownNode]:
    return [_known(*row) for row in view.rows(_IDLE, before=before)]


def underused_nodes(view: View, before: float) -> list[KnownNode]:
    return [_known(*row) for row in view.rows(_UNDERUSED, before=before)]


def all_nodes(view: View) -> list[KnownNode]:
    return [_known(*row) for row in view.rows(_ALL)]


def blind_nodes(view: View) -> list[KnownNode]:
    """Those whose watch cannot read the cloud's notices."""
    return [_known(*row) for row in view.rows(_BLIND)]


def record_nodes(change: Change, changes: NodeChanges) -> list[KnownNode]:
    """Returns the nodes that have gone."""
    ids, gone = {node.node_id for node in changes.changed}, changes.gone
    if gone is None:
        gone = [key for (key,) in change.rows(_IDS) if key not in ids]
    stored, rows = {node.node_id: node for node in load_nodes(change, [*ids, *gone])}, []
    for seen in changes.changed:
        old = stored.get(seen.node_id)
        if (node := _updated(old, seen, change.now)) != old:
            detail = node.detail.model_dump_json()
            rows.append((change.cluster, node.node_id, node.status, node.since, detail, node.underused_since))
    upsert_rows(change.db, ray_nodes, rows)
    for start in range(0, len(gone), 1_000):
        some = ray_nodes.c.node_id.in_(gone[start : start + 1_000])
        change.db.execute(ray_nodes.delete().where(ray_nodes.c.cluster == change.cluster, some))
    return [stored[key] for key in gone if key in stored]


def _updated(old: KnownNode | None, seen: SeenNode, now: float) -> KnownNode:
    since = now - seen.idle_seconds if seen.status == "IDLE" else now
    # A node that worked and fell idle again between two looks has been idle for less time.
    if old and old.status == seen.status and (seen.status != "IDLE" or since - old.since < IDLE_SLACK_SECONDS):
        since = old.since
    watch, before = seen.watch and seen.watch.bounded(), old.detail if old else NodeDetail()
    detail = NodeDetail(
        cloud_instance_id=seen.cloud_instance_id,
        is_head=seen.is_head,
        first_seen_at=old.detail.first_seen_at if old else now,
        total=seen.total,
        used=seen.used,
        labels=seen.labels,
        activity=seen.activity,
        watch=watch,
        watch_since=before.watch_since if _sees(watch) == _sees(before.watch) else now,
        work=seen.work,
        faults=seen.faults,
    )
    underused = seen.status == "RUNNING" and not seen.is_head and is_underused(seen.total, seen.used)
    underused_since = ((old and old.underused_since) or now) if underused else None
    return KnownNode(seen.node_id, seen.status, since, detail, underused_since)


def _sees(watch: WatchReport | None) -> bool | None:
    return None if watch is None else watch.blind is None
