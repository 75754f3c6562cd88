"""Queue clusters by when they are due, and give each replica one lease"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for name in ("due_at", "stirred_at", "pruned_at"):
        op.add_column("clusters", sa.Column(name, sa.Double(), nullable=False, server_default="0"))
    op.create_index("clusters_by_due_time", "clusters", ["due_at"])
    op.create_index("resource_requests_due", "resource_requests", ["expires_at"])

    where = sa.text("cloud_instance_id IS NOT NULL")
    op.drop_index("instances_by_machine", "instances")
    op.create_index(
        "instances_by_machine",
        "instances",
        ["cluster", "cloud_instance_id", "position"],
        sqlite_where=where,
        postgresql_where=where,
    )

    op.create_table(
        "replicas",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("until", sa.Double(), nullable=False),
        sa.Column("edition", sa.BigInteger(), nullable=False),
    )
    op.create_table("offers", *(sa.Column(name, sa.Text(), primary_key=True) for name in ("kind", "name", "replica")))
    op.create_index("offers_by_replica", "offers", ["replica"])
