from sqlalchemy import Index

from service.database.columns import Stored, double, integer, string


class MoveRow(Stored, table=True):
    """The fields of `MoveRecord`, in the same order."""

    __tablename__ = "moves"
    __table_args__ = (
        Index("moves_by_state", "cluster", "state", "position"),
        Index("moves_by_end", "cluster", "ended_at"),
    )

    cluster: str = string(key=True)
    position: int = integer(key=True)
    kind: str = string()
    cloud_instance_id: str = string()
    instance_id: str = string()
    node_type: str | None = string()
    created_at: float = double()
    state_since: float = double()
    state: str = string()
    targets: str = string()
    owners: str = string()
    hourly_saving: float | None = double()
    lost_work_cost: float | None = double()
    reason: str = string()
    held_by: str | None = string()
    held_until: float | None = double()
    operation_id: str | None = string()
    why_cancelled: str | None = string()
    started_at: float | None = double()
    ended_at: float | None = double()


moves = MoveRow.__table__
