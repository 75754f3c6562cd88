"""Queue clusters by when they are due, and give each replica one lease"""

import json
import time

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

    # Each cluster's own lease becomes the offer of a replica that has gone: the record of its last watch.
    db = op.get_bind()
    for cluster, value in db.execute(sa.text("SELECT cluster, value FROM facts WHERE name = 'duty:watch'")).all():
        row = {"id": f"0003/{cluster}", "name": cluster, "until": min(json.loads(value).get("until", 0), time.time())}
        db.execute(sa.text("INSERT INTO replicas (id, until, edition) VALUES (:id, :until, 0)"), row)
        db.execute(sa.text("INSERT INTO offers (kind, name, replica) VALUES ('watch', :name, :id)"), row)
    db.execute(sa.text("DELETE FROM facts WHERE name LIKE 'duty:%'"))
