"""Let notices stand, move and be withdrawn, and count launches that never come"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("interruptions", sa.Column("event_id", sa.Text()))
    op.add_column("interruptions", sa.Column("occurred_at", sa.Double(), nullable=False, server_default="0"))
    op.add_column("interruptions", sa.Column("state", sa.Text(), nullable=False, server_default="standing"))
    op.add_column("instances", sa.Column("host_instance_id", sa.Text()))
    op.add_column("instances", sa.Column("overdue_at", sa.Double()))
    op.add_column("operations", sa.Column("stop_at", sa.Double()))
    op.add_column("operations", sa.Column("asked_deadline", sa.Double()))
    op.create_index("interruptions_by_deadline", "interruptions", ["deadline", "received_at"])
    for name, table, column in (
        ("interruptions_by_event", "interruptions", "event_id"),
        ("instances_by_host_instance", "instances", "host_instance_id"),
    ):
        where = sa.text(f"{column} IS NOT NULL")
        op.create_index(name, table, ["cluster", column], sqlite_where=where, postgresql_where=where)

    # A notice's drain may have been made only when its node joined, or again by a retry.
    op.execute("""
        UPDATE interruptions SET operation_id = COALESCE((
            SELECT o.id FROM operations o
            WHERE o.cluster = interruptions.cluster AND o.instance_id = interruptions.instance_id AND o.lane = 'forced'
            ORDER BY o.position DESC LIMIT 1
        ), operation_id) WHERE deadline IS NOT NULL
    """)
    op.execute("""
        UPDATE interruptions SET state = 'waived' WHERE EXISTS (
            SELECT 1 FROM operations o
            WHERE o.cluster = interruptions.cluster AND o.id = interruptions.operation_id
            AND o.state = 'cancelled' AND o.error_message LIKE 'Cancelled by %'
        )
    """)
    op.execute("""
        UPDATE interruptions SET state = 'moved' WHERE EXISTS (
            SELECT 1 FROM interruptions later
            WHERE later.cluster = interruptions.cluster AND later.instance_id = interruptions.instance_id
            AND later.kind = interruptions.kind AND later.position > interruptions.position
        )
    """)
    op.execute("""
        UPDATE operations SET
            stop_at = deadline + CASE WHEN ended_at IS NULL AND reason LIKE '%of preemption.' THEN 120 ELSE 0 END,
            asked_deadline = CASE WHEN lane = 'drain' OR origin = 'operator' THEN deadline END
        WHERE kind = 'drain' AND origin <> 'autoscaler'
    """)
