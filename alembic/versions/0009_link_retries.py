"""Record who asked for an operation, and which one retries it"""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("operations", sa.Column("asked_by", sa.Text(), nullable=True))
    op.add_column("operations", sa.Column("retried_as", sa.Text(), nullable=True))
    db = op.get_bind()
    retries = sa.text("SELECT cluster, id, retry_of FROM operations WHERE retry_of IS NOT NULL ORDER BY position")
    link = sa.text("UPDATE operations SET retried_as = :id WHERE cluster = :cluster AND id = :retry_of")
    for retry in db.execute(retries).mappings().all():
        db.execute(link, dict(retry))
