"""Keep a ledger of what machines cost. The service fills it from the history that is already stored"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def _required(kind: type, names: str, key: bool = False) -> list[sa.Column]:
    return [sa.Column(name, kind(), nullable=False, primary_key=key) for name in names.split()]


def _optional(kind: type, names: str) -> list[sa.Column]:
    return [sa.Column(name, kind()) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "machines",
        *_required(sa.Text, "cluster name", key=True),
        *_required(sa.Double, "since status_at"),
        *_optional(sa.Text, "phase"),
        *_required(sa.Text, "node_type market"),
        *_required(sa.Double, "gpus"),
        *_optional(sa.Double, "leak_at unused_since idle_since"),
        *_optional(sa.Text, "activity"),
        *_required(sa.Double, "activity_since"),
        *_required(sa.Text, "node_id records owners"),
    )
    op.create_index("machines_by_phase", "machines", ["cluster", "phase", "since"])
    op.create_table(
        "ledger",
        *_required(sa.Text, "cluster", key=True),
        *_required(sa.Double, "ends_at", key=True),
        *_required(sa.Text, "machine owner", key=True),
        *_required(sa.Double, "starts_at"),
        *_required(sa.Text, "node_type market state"),
        *_required(sa.Double, "share gpus"),
        *_optional(sa.Double, "price"),
        sqlite_with_rowid=False,
    )
    for table, time in (("hourly_costs", "ends_by"), ("daily_costs", "day")):
        op.create_table(
            table,
            *_required(sa.Text, "cluster", key=True),
            *_required(sa.Double, time, key=True),
            *_required(sa.Text, "node_type market state owner", key=True),
            *_required(sa.Double, "cost node_hours gpu_hours unpriced_hours"),
            sqlite_with_rowid=False,
        )
    op.create_index("daily_costs_by_day", "daily_costs", ["day"])
