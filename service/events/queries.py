"""Reading the feed."""

from typing import Any, Literal

import orjson
from sqlalchemy import bindparam, select

from schemas import limits
from schemas.errors import Code
from schemas.events import Event, EventPage
from service.database.change import Counters, View, read_counters
from service.database.paging import rows_within
from service.database.statements import among_keys, select_in, select_rows
from service.database.tables import events
from service.errors import ServiceError
from service.instances.tables import instances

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
_TYPES = select(instances.c.instance_id, instances.c.position, instances.c.instance_type).where(
    instances.c.cluster == bindparam("cluster"), among_keys(instances.c.instance_id)
)


def _expired(cursor: int, why: str) -> ServiceError:
    detail = f"after: cursor {cursor} {why}; read the current state again and go on from after=latest."
    return ServiceError(Code.CURSOR_EXPIRED, detail)


def _was_lost(view: View, counters: Counters, cursor: int) -> bool:
    """Whether the cursor's event was lost in a restore: its number lies in the gap before the new epoch."""
    if not counters.pruned_event < cursor < counters.epoch:
        return False
    return not select_rows(view.db, _AT, cluster=view.cluster, position=cursor)


def require_cursor(view: View, cursor: int) -> None:
    counters = read_counters(view)
    if cursor < counters.pruned_event:
        raise _expired(cursor, "is older than retention")
    if cursor > counters.last_event or _was_lost(view, counters, cursor):
        raise _expired(cursor, "is not from this database, or was lost when it was restored")


def resolve_cursor(view: View, cursor: Cursor) -> int:
    counters = read_counters(view)
    position = counters.last_event if cursor == "latest" else counters.pruned_event if cursor is None else cursor
    require_cursor(view, position)
    return position


def events_after(view: View, cursor: Cursor, limit: int, most_bytes: int = limits.PAGE_BYTES) -> EventPage:
    """Positions are given out under the cluster's lock, so no earlier event can still appear."""
    after = resolve_cursor(view, cursor)
    items = _as_events(view, _rows(view, after, min(limit, read_counters(view).last_event - after), most_bytes))
    return EventPage(items=items, next_cursor=items[-1].id if items else str(after))


def events_at(view: View, positions: list[int], cursor: int) -> EventPage:
    """The page of these events. It ends at `cursor`, unless they are too long for one."""
    require_cursor(view, cursor)
    query = select(events).where(events.c.cluster == view.cluster, events.c.position.in_(positions))
    rows, cut = rows_within(view.db, query.order_by(events.c.position), events.c.data, limits.PAGE_BYTES)
    items = _as_events(view, rows)
    return EventPage(items=items, next_cursor=items[-1].id if cut else str(cursor))


def cursor_back(view: View, cursor: Cursor, count: int) -> int:
    """The cursor that lies this many events before another, or the oldest that there is."""
    rows = select_rows(view.db, _BACK, cluster=view.cluster, start=resolve_cursor(view, cursor), count=count)
    return max([read_counters(view).pruned_event, *(position for (position,) in rows)])


def has_more(view: View, page: EventPage) -> bool:
    """A page of long events ends before it is full."""
    return bool(page.items) and int(page.next_cursor) < read_counters(view).last_event


def _rows(view: View, after: int, limit: int, most_bytes: int) -> list[Any]:
    values = {"cluster": view.cluster, "after": after, "limit": limit}
    # Skip measuring sizes when even the longest events would fit, as for a reader that keeps up.
    if limit * limits.DETAILS_LENGTH <= most_bytes:
        return select_rows(view.db, _AFTER, **values) if limit else []
    return rows_within(view.db, _AFTER.params(values), events.c.data, most_bytes)[0]


def _as_events(view: View, rows: list[Any]) -> list[Event]:
    items = [
        Event(
            id=str(position),
            type=type_,
            at=at,
            occurred_at=occurred_at,
            actor=actor,
            instance_id=instance_id,
            data=(data := orjson.loads(text)),
            node_type=data.get("instance_type") or data.get("node_type"),
        )
        for _, position, type_, at, occurred_at, actor, instance_id, text in rows
    ]
    _add_types_of_instances(view, items)
    return items


def _add_types_of_instances(view: View, items: list[Event]) -> None:
    """Looked up as they are read, which costs a write nothing."""
    untyped = [(event.instance_id, event) for event in items if event.instance_id and not event.node_type]
    rows = select_in(view.db, _TYPES, view.cluster, {key for key, _ in untyped})
    known = {key: (first_event, node_type) for key, first_event, node_type in rows}
    for key, event in untyped:
        first_event, node_type = known.get(key, (0, None))
        # Retention may have removed an earlier instance with this id before its events.
        if int(event.id) >= first_event:
            event.node_type = node_type
