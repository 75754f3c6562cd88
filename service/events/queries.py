"""Reading the feed."""

from typing import Literal

import orjson
from sqlalchemy import bindparam, select

from schemas.errors import Code
from schemas.events import Event, EventPage
from service.database.change import View, read_counters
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


def events_after(view: View, cursor: Cursor, limit: int) -> EventPage:
    """Positions are given out under the cluster's lock, so no earlier event can still appear."""
    counters = read_counters(view)
    after = counters.last_event if cursor == "latest" else counters.pruned_event if cursor is None else cursor
    if not counters.pruned_event <= after <= counters.last_event:
        why = "is older than retention" if after < counters.pruned_event else "is not from this database"
        raise ServiceError(
            Code.CURSOR_EXPIRED,
            f"after: cursor {after} {why}; read the current state again and go on from after=latest.",
        )
    rows = select_rows(view.db, _AFTER, cluster=view.cluster, after=after, limit=limit)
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
