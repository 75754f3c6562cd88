"""Store catalogs"""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "catalog_items",
        sa.Column("catalog", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("listings", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("catalog", "name"),
    )
