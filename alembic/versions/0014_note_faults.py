"""Note what is wrong with an instance's node"""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("instances", sa.Column("faults", sa.Text(), nullable=True))
    where = sa.text("faults IS NOT NULL")
    op.create_index("instances_with_faults", "instances", ["cluster"], sqlite_where=where, postgresql_where=where)
