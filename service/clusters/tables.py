from sqlalchemy import Index

from service.database.columns import Stored, double, integer, partial_index, string


class FactRow(Stored, table=True):
    """A small JSON document about a cluster, kept out of its much-written row."""

    __tablename__ = "facts"

    cluster: str = string(key=True)
    name: str = string(key=True)
    value: str = string()


class RayNodeRow(Stored, table=True):
    """A live node as the GCS last showed it, so that no request has to wait for a GCS."""

    __tablename__ = "ray_nodes"
    __table_args__ = (
        Index("ray_nodes_by_status", "cluster", "status", "since"),
        partial_index("ray_nodes_underused", "cluster", "underused_since", where="underused_since IS NOT NULL"),
    )

    cluster: str = string(key=True)
    node_id: str = string(key=True)
    status: str = string()
    since: float = double()
    detail: str = string()
    underused_since: float | None = double()


class SampleRow(Stored, table=True):
    __tablename__ = "samples"

    cluster: str = string(key=True)
    at: float = double(key=True)
    value: str = string()


class ReplicaRow(Stored, table=True):
    """A process that runs workers. Its one lease covers all of its duties."""

    __tablename__ = "replicas"

    id: str = string(key=True)
    until: float = double()
    # It goes up whenever the replica's offers change.
    edition: int = integer()


class OfferRow(Stored, table=True):
    """A duty that a replica's config lets it take."""

    __tablename__ = "offers"
    __table_args__ = (Index("offers_by_replica", "replica"),)

    kind: str = string(key=True)
    name: str = string(key=True)
    replica: str = string(key=True)


class ProcessRow(Stored, table=True):
    """The fields of `Peer`, and its `ConfigDigests` in `outline`. Unlike a replica, it need not run workers."""

    __tablename__ = "processes"

    id: str = string(key=True)
    label: str = string()
    works: bool
    seen_at: float = double()
    skew: float = double()
    skewed_since: float | None = double()
    configured_at: float = double()
    digest: str = string()
    outline: str = string()


processes = ProcessRow.__table__
replicas = ReplicaRow.__table__
offers = OfferRow.__table__
facts = FactRow.__table__
ray_nodes = RayNodeRow.__table__
samples = SampleRow.__table__
