"""Our copy of the GCS's node table."""

from collections import Counter
from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy import ColumnElement, select

from service.clusters.facts import Totals
from service.clusters.tables import ray_nodes
from service.database.bulk import upsert_rows
from service.database.change import Change, View
from service.ray.gcs import ClusterState
from service.shapes import from_units, to_units


class NodeDetail(BaseModel):
    cloud_instance_id: str = ""
    is_head: bool = False
    first_seen_at: float = 0
    total: dict[str, float] = {}
    used: dict[str, float] = {}
    labels: dict[str, str] = {}
    activity: list[str] = []


@dataclass(frozen=True)
class KnownNode:
    node_id: str
    status: str
    since: float
    detail: NodeDetail


def find_nodes(view: View, *conditions: ColumnElement[bool]) -> list[KnownNode]:
    rows = view.db.execute(select(ray_nodes).where(ray_nodes.c.cluster == view.cluster, *conditions)).all()
    return [KnownNode(row.node_id, row.status, row.since, NodeDetail.model_validate_json(row.detail)) for row in rows]


class NodeTable:
    """Remembers what is stored, so that only the differences are written."""

    def __init__(self, view: View) -> None:
        self._nodes = {node.node_id: node for node in find_nodes(view)}
        self._totals = Totals.load(view)
        self._changed: list[KnownNode] = []
        self._gone: list[str] = []

    def __len__(self) -> int:
        return len(self._nodes)

    def compare(self, state: ClusterState, now: float, stored_totals: Totals) -> bool:
        """Take in a new state. Returns whether `save` has anything to write."""
        before, self._nodes = self._nodes, {}
        units: Counter[str] = Counter()
        head: dict[str, float] = {}
        for node in state.live_nodes():
            old, status, total = before.get(node.node_id), node.status, node.total
            detail = NodeDetail(
                cloud_instance_id=node.cloud_instance_id,
                is_head=node.is_head,
                first_seen_at=old.detail.first_seen_at if old else now,
                total=total,
                used=node.used,
                labels=node.labels,
                activity=node.activity,
            )
            since = now - node.idle_seconds if status == "IDLE" else now
            # A node that worked and fell idle again between two looks has been idle for less time.
            if old and old.status == status and (status != "IDLE" or since - old.since < 10):
                since = old.since
            self._nodes[node.node_id] = KnownNode(node.node_id, status, since, detail)
            units.update({name: to_units(amount) for name, amount in total.items() if not name.startswith("node:")})
            head = total if node.is_head else head
        self._changed = [node for key, node in self._nodes.items() if before.get(key) != node]
        self._gone = [key for key in before if key not in self._nodes]
        self._totals = Totals(resources={name: from_units(n) for name, n in sorted(units.items())}, head=head)
        return bool(self._changed or self._gone) or self._totals != stored_totals

    def save(self, change: Change) -> None:
        rows = [(change.cluster, n.node_id, n.status, n.since, n.detail.model_dump_json()) for n in self._changed]
        upsert_rows(change.db, ray_nodes, rows)
        for start in range(0, len(self._gone), 1_000):
            gone = ray_nodes.c.node_id.in_(self._gone[start : start + 1_000])
            change.db.execute(ray_nodes.delete().where(ray_nodes.c.cluster == change.cluster, gone))
        if self._totals != Totals.load(change):
            self._totals.save(change)
            change.emit("resources.updated", {"total": self._totals.resources})
