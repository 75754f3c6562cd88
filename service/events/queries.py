"""Reading the feed."""

from typing import Any, Literal

import orjson
from sqlalchemy import bindparam, select

from schemas import limits
from schemas.errors import Code
from schemas.events import Event, EventPage
from service.database.change import Counters, View, read_counters
from service.database.paging import rows_within
from service.database.statements import select_rows
from service.database.tables import events
from service.errors import ServiceError

Cursor = int | Literal["latest"] | None

_AFTER = (
    select(events)
    .where(events.c.cluster == bindparam("cluster"), events.c.position > bindparam("after"))
    .order_by(events.c.position)
    .limit(bindparam("limit"))
)
_BACK = (
    select(events.c.position)
    .where(events.c.cluster == bindparam("cluster"), events.c.position <= bindparam("start"))
    .order_by(events.c.position.desc())
    .limit(1)
    .offset(bindparam("count"))
)
_AT = select(events.c.position).where(
    events.c.cluster == bindparam("cluster"), events.c.position == bindparam("position")
)


def _expired(cursor: int, why: str) -> ServiceError:
    detail = f"after: cursor {cursor} {why}; read the current state again and go on from after=latest."
    return ServiceError(Code.CURSOR_EXPIRED, detail)


def _was_lost(view: View, counters: Counters, cursor: int) -> bool:
    """A new epoch leaves a gap, in which are the numbers of all events that came after the backup."""
    if not counters.pruned_event < cursor < counters.epoch:
        return False
    return not select_rows(view.db, _AT, cluster=view.cluster, position=cursor)


def require_cursor(view: View, cursor: int) -> None:
    counters = read_counters(view)
    if cursor < counters.pruned_event:
        raise _expired(cursor, "is older than retention")
    if cursor > counters.last_event or _was_lost(view, counters, cursor):
        raise _expired(cursor, "is not from this database, or was lost when it was restored")


def events_after(view: View, cursor: Cursor, limit: int, most_bytes: int = limits.PAGE_BYTES) -> EventPage:
    """Positions are given out under the cluster's lock, so no earlier event can still appear."""
    counters = read_counters(view)
    after = counters.last_event if cursor == "latest" else counters.pruned_event if cursor is None else cursor
    require_cursor(view, after)
    rows = _rows(view, after, min(limit, counters.last_event - after), most_bytes)
    items = [
        Event(
            id=str(position),
            type=type_,
            at=at,
            occurred_at=occurred_at,
            actor=actor,
            instance_id=instance_id,
            data=orjson.loads(data),
        )
        for _, position, type_, at, occurred_at, actor, instance_id, data in rows
    ]
    return EventPage(items=items, next_cursor=items[-1].id if items else str(after))


def cursor_back(view: View, cursor: Cursor, count: int) -> int:
    """The cursor that lies this many events before another, or the oldest that there is."""
    start, oldest = int(events_after(view, cursor, 0).next_cursor), read_counters(view).pruned_event
    rows = select_rows(view.db, _BACK, cluster=view.cluster, start=start, count=count)
    return max([oldest, *(position for (position,) in rows)])


def has_more(view: View, page: EventPage) -> bool:
    """A page of long events ends before it is full."""
    return bool(page.items) and int(page.next_cursor) < read_counters(view).last_event


def _rows(view: View, after: int, limit: int, most_bytes: int) -> list[Any]:
    values = {"cluster": view.cluster, "after": after, "limit": limit}
    # A reader that keeps up gets a few at a time, and is spared the measuring.
    if limit * limits.DETAILS_LENGTH <= most_bytes:
        return select_rows(view.db, _AFTER, **values) if limit else []
    return rows_within(view.db, _AFTER.params(values), events.c.data, most_bytes)[0]
