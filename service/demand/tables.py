from sqlalchemy import Index

from service.database.columns import Stored, double, integer, string


class ResourceRequestRow(Stored, table=True):
    __tablename__ = "resource_requests"
    __table_args__ = (
        Index("resource_requests_in_order", "cluster", "position"),
        Index("resource_requests_by_expiry", "cluster", "expires_at"),
        Index("resource_requests_due", "expires_at"),
    )

    cluster: str = string(key=True)
    execution_id: str = string(key=True)
    position: int = integer()
    created_at: float = double()
    updated_at: float = double()
    expires_at: float = double()
    pad: bool
    # JSON: bundles by the text of their shape.
    shapes: str = string()
    owner: str | None = string()
    priority: int = integer(default="0")


class DemandShapeRow(Stored, table=True):
    """The sum of all stored requests, kept up by each write, so that no read has to add them."""

    __tablename__ = "demand_shapes"

    cluster: str = string(key=True)
    digest: str = string(key=True)
    shape: str = string()
    bundles: int = integer()
    # How many of the bundles belong to requests with `pad`.
    padded_bundles: int = integer()


resource_requests = ResourceRequestRow.__table__
demand_shapes = DemandShapeRow.__table__
