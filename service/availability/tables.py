from sqlalchemy import Index

from service.database.columns import Stored, double, string


class PoolRow(Stored, table=True):
    __tablename__ = "pools"

    # Empty for a pool that clusters share. Otherwise `name` is a node type of this cluster.
    cluster: str = string(key=True)
    name: str = string(key=True)
    state: str = string()


class NodeTypeRow(Stored, table=True):
    __tablename__ = "node_types"

    cluster: str = string(key=True)
    name: str = string(key=True)
    state: str = string()


class FailedLaunchRow(Stored, table=True):
    """A failed launch request, or a lost machine, that has been counted."""

    __tablename__ = "failed_launches"
    __table_args__ = (Index("failed_launches_by_age", "cluster", "at"),)

    cluster: str = string(key=True)
    digest: str = string(key=True)
    at: float = double()


pools = PoolRow.__table__
node_types = NodeTypeRow.__table__
failed_launches = FailedLaunchRow.__table__
