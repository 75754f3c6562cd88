"""Store the entries of moves' savings with their daily sums, and add them up for a period."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sqlalchemy import Connection, Double, bindparam, case, func, select

from service.costs.periods import split_period
from service.costs.rules import DAY, day_of
from service.database.bulk import add_to_rows
from service.database.change import Change
from service.database.statements import among_keys, select_among
from service.savings.rules import Figure, SavingEntry
from service.savings.tables import daily_savings, saving_entries

_LOW, _HIGH = bindparam("low", type_=Double), bindparam("high", type_=Double)
_day, _entry = daily_savings.c, saving_entries.c
_WHOLE_DAYS = select(daily_savings).where(among_keys(_day.cluster), _day.day >= _LOW, _day.day < _HIGH)
_STARTS = case((_entry.starts_at > _LOW, _entry.starts_at), else_=_LOW)
_ENDS = case((_entry.ends_at < _HIGH, _entry.ends_at), else_=_HIGH)
_KEYS = (_entry.cluster, _entry.node_type, _entry.figure)
_PART_OF_A_DAY = (
    select(*_KEYS, func.sum(_entry.amount * ((_ENDS - _STARTS) / (_entry.ends_at - _entry.starts_at))))
    .where(among_keys(_entry.cluster), _entry.ends_at > _LOW, _entry.ends_at <= bindparam("day_ends", type_=Double))
    .where(_entry.starts_at < _HIGH)
    .group_by(*_KEYS)
)


def store_entries(change: Change, entries: Iterable[SavingEntry]) -> None:
    rows, days = [], defaultdict[tuple[float, str, str], float](float)
    for entry in entries:
        rows.append((change.cluster, *entry))
        days[day_of(entry.starts_at), entry.node_type, entry.figure] += entry.amount
    add_to_rows(change.db, saving_entries, rows, "amount")
    add_to_rows(change.db, daily_savings, [(change.cluster, *key, amount) for key, amount in days.items()], "amount")


def stored_amounts(
    db: Connection, clusters: list[str], start: float, end: float, now: float
) -> Iterator[tuple[str, float, str, Figure, float]]:
    """Each with its cluster, day and node type."""
    (first, last), edges = split_period(start, end, now)
    yield from select_among(db, _WHOLE_DAYS, clusters, low=first, high=last)
    for low, high in edges:
        rows = select_among(db, _PART_OF_A_DAY, clusters, low=low, high=high, day_ends=day_of(low) + DAY)
        yield from ((cluster, day_of(low), kind, figure, amount) for cluster, kind, figure, amount in rows)
