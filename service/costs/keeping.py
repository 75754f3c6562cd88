"""Keep the ledger: enter the autoscaler's updates from the feed.

Updates are entered a little after their commit, in bulk, so that the autoscaler does not wait for the accounts. The
same code gives an upgraded database its past.
"""

import orjson
from sqlalchemy import bindparam, select

from schemas import limits
from service.clusters.state import ended_since
from service.costs.book import Book
from service.costs.prices import catch_up_on_prices
from service.costs.records import IS_LIVE
from service.costs.rules import DAY, Machine, day_of
from service.costs.tables import machines
from service.database.change import Change
from service.database.paging import rows_within
from service.database.statements import among_keys, select_in, select_rows
from service.database.tables import events
from service.instances.queries import load_instances
from service.instances.tables import instances

AT_ONCE = 2_000
_EVENTS = select(
    events.c.position, events.c.type, events.c.instance_id, events.c.at, events.c.occurred_at, events.c.data
)
_MACHINES_OF = select(instances.c.instance_id, instances.c.cloud_instance_id, instances.c.instance_type).where(
    instances.c.cluster == bindparam("cluster"), among_keys(instances.c.instance_id)
)
_UNSETTLED = (
    select(machines)
    .where(machines.c.cluster == bindparam("cluster"), IS_LIVE, machines.c.since < bindparam("midnight"))
    .limit(bindparam("limit"))
)


def keep_books(change: Change) -> bool:
    """Returns whether there is more to do."""
    book = Book(change)
    mark = book.mark
    if mark.is_heard_again(change):
        _reopen(change, book)
    if mark.closed_at is None and (closed_at := mark.due_to_close_at(change)):
        mark.closed_at, mark.closed_head = closed_at, change.counters.head
    more = mark.is_behind(change) and _enter_updates(change, book)
    if not (more or mark.ended) and mark.closed_at and (ended_at := ended_since(change)):
        book.enter_unconfirmed(ended_at)
        mark.ended = True
    book.save()
    unsettled = mark.settled_to < day_of(change.now) and mark.closed_at is None
    return more or (unsettled and _settle(change))


def close_books(change: Change) -> None:
    """Before a cluster is removed, as its costs stay."""
    while keep_books(change):
        pass
    book = Book(change)
    if book.mark.closed_at and not book.mark.ended:
        book.enter_unconfirmed(change.now)
    for machine in book.live():
        # Should the cluster come back with this machine, its past is not entered again.
        machine.records, machine.status_at = {}, max(machine.status_at, machine.since, change.now)
        book.change_phase(machine, None, machine.status_at)
    book.save()


def _reopen(change: Change, book: Book) -> None:
    mark, counters = book.mark, change.counters
    if mark.ended:
        catch_up_on_prices(change)
    if counters.head == mark.closed_head and (counters.head or not mark.ended):
        # It was only out of touch, and will tell what became of its machines.
        for machine in book.live() if mark.ended else ():
            book.take_back(machine, max(machine.since, mark.closed_at or 0))
    else:
        back_at = min(change.now, counters.stirred_at)
        if not mark.ended:
            book.enter_unconfirmed(back_at)
        for machine in book.live():
            machine.since = machine.status_at = max(machine.since, back_at)
    mark.closed_at, mark.ended = None, False


def _enter_updates(change: Change, book: Book) -> bool:
    mark, earliest = book.mark, book.mark.settled_to
    following = _EVENTS.where(events.c.cluster == change.cluster, events.c.position > mark.event)
    query = following.order_by(events.c.position).limit(AT_ONCE)
    rows, cut = rows_within(change.db, query, events.c.data, limits.PAGE_BYTES)
    more = cut or len(rows) == AT_ONCE
    news = [row for row in rows if row[1] in ("instance.updated", "instance.superseded")]
    found = select_in(change.db, _MACHINES_OF, change.cluster, {row[2] for row in news})
    known = {instance_id: (name, node_type) for instance_id, name, node_type in found if name}
    by_name = book.load({name for name, _ in known.values()})
    for _, kind, instance_id, committed_at, occurred_at, data in news:
        if instance_id not in known:
            continue
        name, node_type = known[instance_id]
        machine = by_name[name]
        if kind == "instance.superseded":
            # Its time is that of the update which caused it.
            machine.supersede(instance_id)
        elif machine.take_status(instance_id, orjson.loads(data)["status"]):
            machine.status_at = max(machine.status_at, min(occurred_at, committed_at))
            machine.node_type = node_type or machine.node_type
        else:
            continue
        if (phase := machine.next_phase()) != machine.phase:
            book.change_phase(machine, phase, machine.status_at)
            if phase and machine.since < earliest:
                earliest = machine.since
        machine.foresee_leak()
    # Earlier days may now be open again.
    mark.settled_to = day_of(earliest)
    mark.event = rows[-1][0] if rows else mark.event
    # The events of earlier writes in this commit are not in the table yet. Retention may have taken any others.
    if max(mark.event, change.counters.pruned_event) >= change.counters.last_event - len(change.events) and not more:
        mark.version = change.counters.version
    return more


def _settle(change: Change) -> bool:
    """Enter each live machine's time up to midnight, so that a report has at most a day of it to work out."""
    book, midnight = Book(change), day_of(change.now)
    rows = select_rows(change.db, _UNSETTLED, cluster=change.cluster, midnight=midnight, limit=AT_ONCE)
    days, more = 0.0, len(rows) == AT_ONCE
    _drop_moved_records(change, book, unsettled := book.take(rows))
    for machine in unsettled:
        if days > 2 * AT_ONCE:
            more = True
            break
        days += (midnight - machine.since) / DAY
        book.bill(machine, midnight)
    if not more:
        book.mark.settled_to = midnight
    book.save()
    return more


def _drop_moved_records(change: Change, book: Book, live: list[Machine]) -> None:
    """A caller may give a record another cloud instance id. No update would then ever end the first machine."""
    ids = {instance_id for machine in live for instance_id in machine.records}
    records = {record.instance_id: record for record in load_instances(change, ids)}
    for machine in live:
        for record in [records[key] for key in machine.records if key in records]:
            if record.cloud_instance_id != machine.name and machine.take_status(record.instance_id, "TERMINATED"):
                machine.status_at = max(machine.status_at, min(record.status_since, change.now))
                if (phase := machine.next_phase()) != machine.phase:
                    book.change_phase(machine, phase, machine.status_at)
