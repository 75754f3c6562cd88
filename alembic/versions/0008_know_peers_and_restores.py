"""Notice a restore, record each process's config and clock, and let a replica pass on what it cannot do"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("clusters", sa.Column("epoch", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("operations", sa.Column("referred_at", sa.Double()))
    op.create_table(
        "lineage",
        sa.Column("id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("place", sa.Text(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "processes",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("works", sa.Boolean(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("skew", sa.Double(), nullable=False),
        sa.Column("skewed_since", sa.Double()),
        sa.Column("configured_at", sa.Double(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("outline", sa.Text(), nullable=False),
    )
