"""Give requests an owner and a priority, and keep a failed group when its name is used again"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("resource_requests", sa.Column("owner", sa.Text()))
    op.add_column("resource_requests", sa.Column("priority", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_table(
        "former_worker_groups",
        sa.Column("cluster", sa.Text(), primary_key=True),
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False),
        sa.Column("record", sa.Text(), nullable=False),
    )
