"""Keyset paging: a page costs the same however far into the list it is, and is bounded in bytes as well as in rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func

from schemas import limits


def text_size(db: Connection, column: ColumnElement[Any]) -> ColumnElement[int]:
    """PostgreSQL knows a text's bytes without reading it."""
    return func.coalesce((func.length if db.dialect.name == "sqlite" else func.octet_length)(column), 0)


def rows_within(
    db: Connection, query: Select[*tuple[Any, ...]], text: ColumnElement[Any], most_bytes: int
) -> tuple[list[Any], bool]:
    """The rows up to the one whose `text` fills `most_bytes`, and whether any were left out. The rest is not loaded."""
    if db.dialect.name == "sqlite":
        place = query.selected_columns.keys().index(str(text.key))
        with db.execute(query) as result:
            rows = list(_until_full(((row, len(row[place] or "")) for row in result), most_bytes))
            return rows, result.fetchone() is not None
    # PostgreSQL's driver would load every row before it gave the first.
    sizes = db.execute(query.with_only_columns(text_size(db, text), maintain_column_froms=True)).scalars().all()
    count = len(list(_until_full(enumerate(sizes), most_bytes)))
    return list(db.execute(query.limit(count))) if count else [], count < len(sizes)


def runs_within(sized: Iterable[Any], most_bytes: int) -> Iterator[list[Any]]:
    """Split pairs of an item and its size into runs of items."""
    rest = iter(sized)
    while run := list(_until_full(rest, most_bytes)):
        yield run


def _until_full(sized: Iterable[tuple[Any, int]], room: int) -> Iterator[Any]:
    for item, size in sized:
        yield item
        if (room := room - size) <= 0:
            return


@dataclass(frozen=True)
class Paging:
    limit: int = 100
    cursor: int | None = None
    newest_first: bool = False

    def _windowed(self, query: Select[Any], position: ColumnElement[Any]) -> Select[Any]:
        if self.cursor is not None:
            query = query.where(position < self.cursor if self.newest_first else position > self.cursor)
        return query.order_by(position.desc() if self.newest_first else position).limit(self.limit + 1)

    def window(self, db: Connection, query: Select[Any], position: ColumnElement[Any]) -> list[Any]:
        """The rows of this page, and one more if there is one."""
        return list(db.execute(self._windowed(query, position)))

    def narrow(
        self,
        db: Connection,
        query: Select[Any],
        position: ColumnElement[Any],
        column: ColumnElement[Any],
        values: Iterable[str],
    ) -> Select[Any]:
        """Filter to rows with any of these values, by merging the next page of each from its index."""
        if len(wanted := set(values)) == 1:
            return query.where(column == wanted.pop())
        places = query.with_only_columns(position)
        found = [place for value in wanted for (place,) in self.window(db, places.where(column == value), position)]
        return query.where(position.in_(sorted(found, reverse=self.newest_first)[: self.limit + 1]))

    def fetch(
        self,
        db: Connection,
        query: Select[Any],
        position: ColumnElement[Any],
        text: ColumnElement[Any] | None = None,
        most_bytes: int = limits.PAGE_BYTES,
    ) -> tuple[list[Any], str | None]:
        """Name the column of `text`, if the rows have one that can be long."""
        if text is None:
            rows, more = self.window(db, query, position), False
        else:
            rows, more = rows_within(db, self._windowed(query, position), text, most_bytes)
        page = rows[: self.limit]
        return page, str(page[-1]._mapping[position]) if more or len(rows) > self.limit else None

    def cut(self, items: list[Any]) -> tuple[list[Any], str | None]:
        """Page through a list that is computed whole."""
        start = self.cursor or 0
        end = start + self.limit
        return items[start:end], str(end) if end < len(items) else None
