"""Mark the on-demand machines that were launched for want of spot"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("instances", sa.Column("stand_in", sa.Boolean(), nullable=False, server_default=sa.false()))
    where = sa.text("stand_in")
    op.create_index(
        "instances_standing_in", "instances", ["cluster", "status"], sqlite_where=where, postgresql_where=where
    )
