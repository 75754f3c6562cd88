"""Which clusters a list shows. RayJobs leave thousands of ended clusters, which a first page must not read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Select, bindparam, false, literal_column, or_, select

from service.database.statements import select_rows
from service.database.tables import ARCHIVED, CURRENT, clusters

# So many archived clusters are listed with the others: those whose problems cost most, and then the latest.
ENDED_SHOWN = 10
_CURRENT = select(clusters.c.name).where(literal_column(CURRENT))


@dataclass(frozen=True)
class Scope:
    admits: Callable[[str], bool]
    # Every name that it admits starts with one of these, so the database can pass over the rest. None for any name.
    prefixes: tuple[str, ...] | None


def listed_clusters(db: Connection, scope: Scope) -> list[str]:
    """By name."""
    current = filter(scope.admits, db.execute(_CURRENT).scalars().all())
    return sorted([*current, *archived_clusters(db, scope, ENDED_SHOWN, by_name=False)])


def archived_clusters(db: Connection, scope: Scope, count: int, by_name: bool) -> list[str]:
    """The first `count` archived clusters: by name, or else by the cost of their problems."""
    return list(islice(filter(scope.admits, _walk(db, _archived(scope.prefixes, by_name), count)), count))


@lru_cache(maxsize=128)
def _archived(prefixes: tuple[str, ...] | None, by_name: bool) -> Select[Any]:
    row = clusters.c
    query = select(row.name).where(literal_column(ARCHIVED)).limit(bindparam("limit")).offset(bindparam("offset"))
    if prefixes is not None:
        query = query.where(or_(false(), *(row.name.startswith(prefix, autoescape=True) for prefix in prefixes)))
    return query.order_by(*([row.name] if by_name else [row.concern.desc(), row.archived_at.desc(), row.name.desc()]))


def _walk(db: Connection, query: Select[Any], step: int) -> Iterator[str]:
    """Read in growing pages, since the caller filters the names and may need many more."""
    offset = 0
    while rows := select_rows(db, query, limit=step, offset=offset):
        yield from (name for (name,) in rows)
        if len(rows) < step:
            return
        offset, step = offset + step, step * 8
