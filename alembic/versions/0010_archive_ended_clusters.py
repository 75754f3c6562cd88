"""Archive ended clusters, find unpriced hours, and drop pending work that is past the bounds"""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("clusters", sa.Column("archived_at", sa.Double(), nullable=True))
    op.add_column("clusters", sa.Column("concern", sa.Double(), nullable=False, server_default="0"))
    op.add_column("machines", sa.Column("last_owners", sa.Text(), nullable=False, server_default="[]"))
    # Their problems are old news, and must not all become alerts. The next visit gives each its `concern`.
    op.execute("UPDATE clusters SET archived_at = ended_at")
    _index("clusters_current", "clusters", ["name"], "archived_at IS NULL AND removed_at IS NULL")
    archived = "archived_at IS NOT NULL AND removed_at IS NULL"
    _index("clusters_archived", "clusters", ["concern", "archived_at", "name"], archived)
    _index("daily_costs_unpriced", "daily_costs", ["node_type"], "unpriced_hours > 0.000000001")
    db = op.get_bind()
    _archive_the_long_silent(db)
    store = sa.text("UPDATE facts SET value = :value WHERE cluster = :cluster AND name = 'backlog'")
    for cluster, text in db.execute(sa.text("SELECT cluster, value FROM facts WHERE name = 'backlog'")).all():
        items = (backlog := json.loads(text)).get("items", [])
        if (kept := list(filter(_is_within_bounds, items))[:200]) != items:
            db.execute(store, {"cluster": cluster, "value": json.dumps({**backlog, "items": kept})})


def _archive_the_long_silent(db: sa.Connection) -> None:
    """Those that had ended by a day of silence when the database was last in use."""
    last_used = db.execute(sa.text("SELECT max(pruned_at) FROM clusters")).scalar()
    query = "SELECT c.name, c.updated_at, f.value FROM clusters c JOIN facts f ON f.cluster = c.name AND f.name = :name"
    archive = sa.text("UPDATE clusters SET archived_at = :at WHERE name = :name AND archived_at IS NULL")
    for name, updated_at, heartbeat in db.execute(sa.text(query), {"name": "autoscaler"}).all():
        beat_at = json.loads(heartbeat).get("at")
        if beat_at and (ended_at := max(beat_at, updated_at or 0) + 86_400) < last_used:
            db.execute(archive, {"name": name, "at": ended_at})


def _index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def _is_within_bounds(item: dict[str, Any]) -> bool:
    """One such as an amount of 0 made its cluster unreadable."""
    (resources, selector), since = item["shape"], item.get("since") or 0
    names = [item.get(key) or "" for key in ("owner", "name", "placement_group_id")] + [key for key, _ in selector]
    return (
        max(len(resources), len(selector)) <= 1_000
        and all(0 < len(name) <= 255 and 0 < units <= 10**22 for name, units in resources)
        and all(len(name) <= 255 for name in names)
        and all(len(value) <= 4_096 for _, value in selector)
        and 0 < item["count"] <= 2**31
        and 0 <= since <= 7_258_118_400
    )
