"""Which clusters a list shows. A company's RayJobs leave thousands of ended ones, and no first page may read them."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Select, bindparam, literal_column, select

from service.database.statements import select_rows
from service.database.tables import ARCHIVED, CURRENT, clusters

# So many archived clusters are listed with the others: those whose problems cost most, and then the latest.
ENDED_SHOWN = 10
_ARCHIVED = (
    select(clusters.c.name).where(literal_column(ARCHIVED)).limit(bindparam("limit")).offset(bindparam("offset"))
)
_BY_NAME = _ARCHIVED.order_by(clusters.c.name)
_BY_CONCERN = _ARCHIVED.order_by(clusters.c.concern.desc(), clusters.c.archived_at.desc(), clusters.c.name.desc())
_CURRENT = select(clusters.c.name).where(literal_column(CURRENT))
Wanted = Callable[[str], bool]


def listed_clusters(db: Connection, wanted: Wanted) -> list[str]:
    """By name."""
    current = filter(wanted, db.execute(_CURRENT).scalars().all())
    return sorted([*current, *archived_clusters(db, wanted, ENDED_SHOWN, by_name=False)])


def archived_clusters(db: Connection, wanted: Wanted, count: int, by_name: bool) -> list[str]:
    """The first so many: by name, or else those of most concern."""
    return list(islice(filter(wanted, _walk(db, _BY_NAME if by_name else _BY_CONCERN, count)), count))


def _walk(db: Connection, query: Select[Any], step: int) -> Iterator[str]:
    """In growing steps, since only the caller knows which names it may see."""
    offset = 0
    while rows := select_rows(db, query, limit=step, offset=offset):
        yield from (name for (name,) in rows)
        offset, step = offset + step, step * 8
