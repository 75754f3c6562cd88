"""The tables that every commit may touch. Each feature has its own besides."""

from sqlalchemy import Index, false
from sqlmodel import Field

from service.database.columns import Stored, double, integer, partial_index, string

# A query must spell these as the indexes do, or SQLite would not use them.
CURRENT = "archived_at IS NULL AND removed_at IS NULL"
ARCHIVED = "archived_at IS NOT NULL AND removed_at IS NULL"


class ClusterRow(Stored, table=True):
    """The columns of `Counters`, in the same order."""

    __tablename__ = "clusters"
    __table_args__ = (
        Index("clusters_by_due_time", "due_at"),
        partial_index("clusters_current", "name", where=CURRENT),
        partial_index("clusters_archived", "concern", "archived_at", "name", where=ARCHIVED),
    )

    name: str = string(key=True)
    uid: str = string()
    created_at: float = double()
    version: int = integer()
    last_event: int = integer()
    pruned_event: int = integer()
    last_operation: int = integer()
    stored_requests: int = integer()
    stored_shapes: int = integer()
    updated_at: float | None = double()
    due_at: float = double(default="0")
    stirred_at: float = double(default="0")
    pruned_at: float = double(default="0")
    head: str | None = string()
    agent: bool = Field(sa_column_kwargs={"server_default": false()})
    polls: int = integer(default="0")
    nudges: int = integer(default="0")
    ended_at: float | None = double()
    removed_at: float | None = double()
    epoch: int = integer(default="0")
    archived_at: float | None = double()
    concern: float = double(default="0")


class LineageRow(Stored, table=True):
    """One row: where the database was when it was last written, and its epoch."""

    __tablename__ = "lineage"

    id: int = integer(key=True)
    place: str = string()
    epoch: int = integer()


class TallyRow(Stored, table=True):
    __tablename__ = "tallies"

    cluster: str = string(key=True)
    name: str = string(key=True)
    label: str = string(key=True)
    detail: str = string(key=True)
    value: float = double()


class IdempotencyKeyRow(Stored, table=True):
    __tablename__ = "idempotency_keys"
    __table_args__ = (Index("idempotency_keys_by_age", "cluster", "created_at"),)

    cluster: str = string(key=True)
    key: str = string(key=True)
    fingerprint: str = string()
    reply: str = string()
    created_at: float = double()


class EventRow(Stored, table=True):
    """The feed. An instance's `instance.updated` events are also its history."""

    __tablename__ = "events"
    __table_args__ = (
        Index("events_by_instance", "cluster", "instance_id", "position"),
        {"sqlite_with_rowid": False},
    )

    cluster: str = string(key=True)
    position: int = integer(key=True)
    type: str = string()
    at: float = double()
    occurred_at: float = double()
    actor: str | None = string()
    instance_id: str | None = string()
    data: str = string()


clusters = ClusterRow.__table__
lineage = LineageRow.__table__
tallies = TallyRow.__table__
idempotency_keys = IdempotencyKeyRow.__table__
events = EventRow.__table__
