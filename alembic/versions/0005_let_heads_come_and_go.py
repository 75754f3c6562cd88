"""Record which head holds a cluster and whether it has ended, and find a machine in any cluster"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_INDEXES = (
    ("instances_by_machine", "instances", ["cloud_instance_id", "cluster", "position"]),
    ("instances_by_host", "instances", ["host_id", "cluster"]),
    ("instances_by_host_instance", "instances", ["host_instance_id", "cluster"]),
    ("interruptions_by_event", "interruptions", ["event_id", "cluster"]),
)


def upgrade() -> None:
    op.add_column("clusters", sa.Column("head", sa.Text()))
    op.add_column("clusters", sa.Column("agent", sa.Boolean(), nullable=False, server_default=sa.false()))
    for name in ("polls", "nudges"):
        op.add_column("clusters", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
    for name in ("ended_at", "removed_at"):
        op.add_column("clusters", sa.Column(name, sa.Double()))

    for name, table, columns in _INDEXES:
        where = sa.text(f"{columns[0]} IS NOT NULL")
        op.drop_index(name, table)
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)
