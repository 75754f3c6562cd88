"""Store moves, what they save, and which nodes are under-used"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "moves",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("cloud_instance_id", sa.Text(), nullable=False),
        sa.Column("instance_id", sa.Text(), nullable=False),
        sa.Column("node_type", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("state_since", sa.Double(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("targets", sa.Text(), nullable=False),
        sa.Column("owners", sa.Text(), nullable=False),
        sa.Column("hourly_saving", sa.Double(), nullable=True),
        sa.Column("lost_work_cost", sa.Double(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("held_by", sa.Text(), nullable=True),
        sa.Column("held_until", sa.Double(), nullable=True),
        sa.Column("operation_id", sa.Text(), nullable=True),
        sa.Column("why_cancelled", sa.Text(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("cluster", "position"),
    )
    op.create_index("moves_by_state", "moves", ["cluster", "state", "position"])
    op.create_index("moves_by_end", "moves", ["cluster", "ended_at"])
    op.create_table(
        "saving_entries",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("ends_at", sa.Double(), nullable=False),
        sa.Column("move", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("figure", sa.Text(), nullable=False),
        sa.Column("starts_at", sa.Double(), nullable=False),
        sa.Column("node_type", sa.Text(), nullable=False),
        sa.Column("amount", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "ends_at", "move", "figure"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "daily_savings",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("day", sa.Double(), nullable=False),
        sa.Column("node_type", sa.Text(), nullable=False),
        sa.Column("figure", sa.Text(), nullable=False),
        sa.Column("amount", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "day", "node_type", "figure"),
        sqlite_with_rowid=False,
    )
    op.create_index("daily_savings_by_day", "daily_savings", ["day"])
    op.create_table(
        "on_demand_prices",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("node_type", sa.Text(), nullable=False),
        sa.Column("prices", sa.Text(), nullable=False),
        sa.Column("noted_on", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "node_type"),
    )
    op.create_index("on_demand_prices_by_day", "on_demand_prices", ["noted_on"])
    op.add_column("ray_nodes", sa.Column("underused_since", sa.Double(), nullable=True))
    underused = sa.text("underused_since IS NOT NULL")
    op.create_index(
        "ray_nodes_underused",
        "ray_nodes",
        ["cluster", "underused_since"],
        sqlite_where=underused,
        postgresql_where=underused,
    )
