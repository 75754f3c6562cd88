"""Add up a period: whole days from their sums, part of a day from its entries, and live machines from their rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Connection, Double, Select, bindparam, case, func, select

from schemas.costs import CostItem, Costs, FleetGrouping
from schemas.fields import format_time
from service.clusters.state import ended_since
from service.config.model import Config
from service.costs.periods import exact_period, next_midnight
from service.costs.prices import PriceHistory
from service.costs.records import LedgerCursor, live_machine_rows, machine_of
from service.costs.rules import DAY, HOUR, UNCONFIRMED, day_of, next_hour
from service.costs.tables import AMOUNTS, daily_costs, hourly_costs, ledger
from service.database.batches import Batch
from service.database.change import View, read_counters
from service.database.statements import among_keys, select_among, select_rows

# Smaller sums are rounding error, left by subtracting entries.
_DUST_HOURS = 1e-9
_DIGITS = 8
OTHERS = "(others)"
_FIRST, _LAST = bindparam("first", type_=Double), bindparam("last", type_=Double)
_WITH_COSTS = select(daily_costs.c.cluster).where(daily_costs.c.day >= _FIRST, daily_costs.c.day < _LAST).distinct()
_FIGURES = (*AMOUNTS, "unconfirmed_cost", "unconfirmed_hours")
Others = Callable[[str], bool]


@dataclass(frozen=True)
class CostQuery:
    by: FleetGrouping
    start: float | None = None
    end: float | None = None
    daily: bool = False
    limit: int | None = None


def report(
    db: Connection, settings: Config, now: float, current: list[str], asked: CostQuery, others: Others | None = None
) -> Costs:
    """Report on the `current` clusters, including time not yet in the ledger, and on those that `others` accepts."""
    batch = Batch(db, current)
    views = [View(db, name, settings, now, batch=batch, remembered={}) for name in current]
    views = [view for view in views if read_counters(view).removed_at is None]
    cursors = [LedgerCursor.load(view) for view in views]
    start, end = exact_period(asked.start, asked.end, now, settings, max((m.pruned_to for m in cursors), default=0))
    clusters, sums = current, _Sums(asked.by)
    if others:
        clusters = [name for (name,) in select_rows(db, _WITH_COSTS, first=day_of(start), last=end) if others(name)]
    _add_stored(sums, db, clusters, start, end, now)
    for view, cursor in zip(views, cursors, strict=True):
        _add_open(sums, view, cursor, start, end)
    totals = _item("", (("", cell) for cell in sums.cells.values()), daily=False)
    return Costs(
        total=totals.cost,
        unpriced_hours=totals.unpriced_hours,
        unconfirmed_cost=totals.unconfirmed_cost,
        unconfirmed_hours=totals.unconfirmed_hours,
        currency=settings.currency,
        start=start,
        end=end,
        items=sums.items(asked),
        unpriced_types=sorted(name for name, hours in sums.unpriced.items() if hours > _DUST_HOURS),
        catching_up=any(cursor.is_behind(view) for view, cursor in zip(views, cursors, strict=True)),
    )


class _Sums:
    def __init__(self, by: FleetGrouping) -> None:
        self.by = by
        # The `_FIGURES`, by key and day.
        self.cells: defaultdict[tuple[str, float], list[float]] = defaultdict(lambda: [0.0] * len(_FIGURES))
        self.unpriced: defaultdict[str, float] = defaultdict(float)

    def add(self, key: str, day: float, node_type: str, state: str, amounts: Sequence[float]) -> None:
        cell = self.cells[key if self.by != "day" else "", day]
        for index, amount in enumerate(amounts[:2], len(AMOUNTS)) if state == UNCONFIRMED else enumerate(amounts):
            cell[index] += amount
        if amounts[3]:
            self.unpriced[node_type] += amounts[3]

    def items(self, asked: CostQuery) -> list[CostItem]:
        grouped: defaultdict[str, list[tuple[str, list[float]]]] = defaultdict(list)
        dates = {day: format_time(day)[:10] for day in {day for _, day in self.cells}}
        for (key, day), cell in self.cells.items():
            if cell[1] + cell[-1] > _DUST_HOURS:
                grouped[dates[day] if self.by == "day" else key or "unknown"].append((dates[day], cell))
        items = [_item(key, cells, asked.daily) for key, cells in sorted(grouped.items())]
        if self.by == "day":
            return items
        items.sort(key=lambda item: (-item.cost, -item.node_hours))
        if asked.limit is not None and items[asked.limit + 1 :]:
            rest = [cell for item in items[asked.limit :] for cell in grouped[item.key]]
            items[asked.limit :] = [_item(OTHERS, rest, asked.daily)]
        return items


def _item(key: str, cells: Iterable[tuple[str, list[float]]], daily: bool) -> CostItem:
    totals, days = [0.0] * len(_FIGURES), defaultdict[str, float](float)
    for date, cell in cells:
        totals = [total + amount for total, amount in zip(totals, cell, strict=True)]
        days[date] += cell[0]
    figures = {name: round(total, _DIGITS) for name, total in zip(_FIGURES, totals, strict=True)}
    by_day = {date: round(amount, _DIGITS) for date, amount in sorted(days.items())} if daily else None
    return CostItem(key=key, days=by_day, **figures)


def _add_stored(sums: _Sums, db: Connection, clusters: list[str], start: float, end: float, now: float) -> None:
    column = "node_type" if sums.by == "day" else sums.by
    # Nothing has been entered for the rest of today.
    first, last = next_midnight(start), day_of(now) + DAY if end >= now else day_of(end)
    for key, day, kind, state, *amounts in select_among(db, _whole_days(column), clusters, first=first, last=last):
        sums.add(key, day, kind, state, amounts)
    for low, high in [(start, end)] if first > last else [(start, first), (last, end)]:
        if low < high:
            day, whole = day_of(low), {"first": next_hour(low), "last": high // HOUR * HOUR}
            for key, kind, state, *amounts in (
                *select_among(db, _whole_hours(column), clusters, **whole),
                *select_among(db, _corrections(column), clusters, low=low, high=high, day_ends=day + DAY, **whole),
            ):
                sums.add(key, day, kind, state, amounts)


@cache
def _whole_days(column: str) -> Select[*tuple[Any, ...]]:
    row = daily_costs.c
    keys = (row[column], row.day, row.node_type, row.state)
    return (
        select(*keys, *(func.sum(row[name]) for name in AMOUNTS))
        .where(among_keys(row.cluster), row.day >= _FIRST, row.day < _LAST)
        .group_by(*keys)
    )


@cache
def _whole_hours(column: str) -> Select[*tuple[Any, ...]]:
    row = hourly_costs.c
    return (
        select(row[column], row.node_type, row.state, *(func.sum(row[name]) for name in AMOUNTS))
        .where(among_keys(row.cluster), row.ends_by > _FIRST, row.ends_by <= _LAST)
        .group_by(row[column], row.node_type, row.state)
    )


@cache
def _corrections(column: str) -> Select[*tuple[Any, ...]]:
    """Correct the hourly sums for part of a day: add the entries that they miss, and subtract time before `low`."""
    row, low, high = ledger.c, bindparam("low", type_=Double), bindparam("high", type_=Double)
    summed = (row.ends_at > _FIRST) & (row.ends_at <= _LAST)
    starts = case((row.starts_at > low, row.starts_at), else_=low)
    ends = case((summed, row.starts_at), (row.ends_at < high, row.ends_at), else_=high)
    hours = row.share * (ends - starts) / float(HOUR)
    amounts = (
        hours * func.coalesce(row.price, 0.0),
        hours,
        hours * row.gpus,
        case((row.price.is_(None), hours), else_=0.0),
    )
    return (
        select(row[column], row.node_type, row.state, *map(func.sum, amounts))
        .where(among_keys(row.cluster), row.ends_at > low, row.ends_at <= bindparam("day_ends"), row.starts_at < high)
        .where(~summed | (row.starts_at < low))
        .group_by(row[column], row.node_type, row.state)
    )


def _add_open(sums: _Sums, view: View, cursor: LedgerCursor, start: float, end: float) -> None:
    history, until, seen_until = PriceHistory.load(view), cursor.open_until(view), cursor.seen_until(view.now)
    unconfirmed_until = until if cursor.ended else ended_since(view) or view.now
    for machine in map(machine_of, live_machine_rows(view)):
        if machine.since >= end:
            continue
        entries = list(machine.entries(until, prices := history.of(view, machine.node_type), seen_until))
        if until < unconfirmed_until:
            entries += machine.unconfirmed(until, unconfirmed_until, prices)
        for entry in entries:
            if entry.starts_at < start or entry.ends_at > end:
                entry = entry._replace(starts_at=max(entry.starts_at, start), ends_at=min(entry.ends_at, end))
            if entry.starts_at < entry.ends_at:
                key, day = getattr(entry, sums.by, ""), day_of(entry.starts_at)
                sums.add(key, day, entry.node_type, entry.state, entry.amounts)
