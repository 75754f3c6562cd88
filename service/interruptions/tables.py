from sqlalchemy import Index

from service.database.columns import Stored, double, integer, partial_index, string


class InterruptionRow(Stored, table=True):
    """The fields of `NoticeRecord`, in the same order."""

    __tablename__ = "interruptions"
    __table_args__ = (
        Index("interruptions_by_instance", "cluster", "instance_id"),
        Index("interruptions_by_deadline", "deadline", "received_at"),
        partial_index("interruptions_by_event", "event_id", "cluster", where="event_id IS NOT NULL"),
    )

    cluster: str = string(key=True)
    position: int = integer(key=True)
    instance_id: str = string()
    cloud_instance_id: str = string()
    kind: str = string()
    source: str = string()
    received_at: float = double()
    deadline: float | None = double()
    operation_id: str | None = string()
    event_id: str | None = string()
    occurred_at: float = double(default="0")
    state: str = string(default="standing")


interruptions = InterruptionRow.__table__
