"""Which clusters a list shows. A company's RayJobs leave thousands of ended ones, and no first page may read them."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Connection, literal_column, select, tuple_

from service.database.tables import ARCHIVED, CURRENT, clusters

# So many archived clusters are listed with the others: those whose problems cost most, and then the latest.
ENDED_SHOWN = 10
_BY_CONCERN = (clusters.c.concern, clusters.c.archived_at, clusters.c.name)
_CURRENT = select(clusters.c.name).where(literal_column(CURRENT))
Wanted = Callable[[str], bool]


def listed_clusters(db: Connection, wanted: Wanted) -> list[str]:
    """By name."""
    current = filter(wanted, db.execute(_CURRENT).scalars().all())
    return sorted([*current, *archived_clusters(db, wanted, ENDED_SHOWN, by_name=False)])


def archived_clusters(db: Connection, wanted: Wanted, count: int, by_name: bool) -> list[str]:
    """The first so many: by name, or else those of most concern."""
    return list(islice(filter(wanted, _walk(db, (clusters.c.name,) if by_name else _BY_CONCERN, count)), count))


def _walk(db: Connection, key: tuple[ColumnElement[Any], ...], step: int) -> Iterator[str]:
    """In growing steps, since only the caller knows which names it may see."""
    rising = len(key) == 1
    query = select(*key).where(literal_column(ARCHIVED)).order_by(*(part if rising else part.desc() for part in key))
    page = query
    while rows := db.execute(page.limit(step)).all():
        yield from (row[-1] for row in rows)
        here, last = tuple_(*key), tuple_(*rows[-1])
        page, step = query.where(here > last if rising else here < last), step * 8
