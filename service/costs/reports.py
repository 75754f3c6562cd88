"""Add up a period: whole days from their sums, part of a day from its entries, and live machines from their rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Connection, Double, Select, bindparam, case, func, select

from schemas.costs import CostItem, Costs, FleetGrouping
from schemas.fields import format_time
from service.config.model import Config
from service.costs.prices import PriceHistory
from service.costs.records import Bookmark, live_machine_rows, machine_of
from service.costs.rules import DAY, HOUR, day_of, next_hour
from service.costs.tables import AMOUNTS, daily_costs, hourly_costs, ledger
from service.database.batches import Batch
from service.database.change import View, read_counters
from service.database.statements import among_keys, select_among
from service.errors import invalid_field

_DEFAULT_DAYS = 30
# What taking entries back may leave of a sum.
_DUST_HOURS = 1e-9
_DIGITS = 8
OTHERS = "(others)"
_FIRST, _LAST = bindparam("first", type_=Double), bindparam("last", type_=Double)


@dataclass(frozen=True)
class Question:
    by: FleetGrouping
    start: float | None = None
    end: float | None = None
    daily: bool = False
    limit: int | None = None


def clusters_with_costs(db: Connection) -> list[str]:
    """Removed ones too. Each is one step through the key."""
    names: list[str] = []
    first = select(func.min(daily_costs.c.cluster))
    while name := db.execute(first.where(daily_costs.c.cluster > (names[-1] if names else ""))).scalar():
        names.append(name)
    return names


def report(db: Connection, settings: Config, now: float, stored: list[str], gone: list[str], asked: Question) -> Costs:
    """`stored` and `gone` name clusters."""
    batch = Batch(db, stored)
    views = [View(db, name, settings, now, batch=batch, remembered={}) for name in stored]
    views = [view for view in views if read_counters(view).removed_at is None]
    marks = [Bookmark.load(view) for view in views]
    exact_from = max([_next_midnight(now - settings.retention.days * DAY), *(mark.pruned_to for mark in marks)])
    start, end = _period(asked, now, exact_from)
    sums = _Sums(asked.by)
    _add_stored(sums, db, [*stored, *gone], start, end, now)
    for view, mark in zip(views, marks, strict=True):
        _add_open(sums, view, mark, start, end)
    return Costs(
        total=round(sum(row[0] for row in sums.cells.values()), _DIGITS),
        currency=settings.currency,
        start=start,
        end=end,
        items=sums.items(asked),
        unpriced_types=sorted(name for name, hours in sums.unpriced.items() if hours > _DUST_HOURS),
        catching_up=any(mark.is_behind(view) for view, mark in zip(views, marks, strict=True)),
    )


def _period(asked: Question, now: float, exact_from: float) -> tuple[float, float]:
    if asked.start is not None and asked.end is not None and asked.end < asked.start:
        raise invalid_field("to", "is before `from`")
    end = now if asked.end is None else min(asked.end, now)
    start = max(0, day_of(end) - (_DEFAULT_DAYS - 1) * DAY) if asked.start is None else min(asked.start, end)
    return start if start >= exact_from else day_of(start), end if end >= exact_from else min(now, _next_midnight(end))


def _next_midnight(time: float) -> float:
    """Or this one."""
    return -day_of(-time)


class _Sums:
    def __init__(self, by: FleetGrouping) -> None:
        self.by = by
        # By key and day: cost, node hours and GPU hours.
        self.cells: defaultdict[tuple[str, float], list[float]] = defaultdict(lambda: [0.0] * 3)
        self.unpriced: defaultdict[str, float] = defaultdict(float)

    def add(self, key: str, day: float, node_type: str, amounts: Sequence[float]) -> None:
        cell = self.cells[key if self.by != "day" else "", day]
        for index in range(3):
            cell[index] += amounts[index]
        if amounts[3]:
            self.unpriced[node_type] += amounts[3]

    def items(self, asked: Question) -> list[CostItem]:
        grouped: defaultdict[str, list[tuple[str, list[float]]]] = defaultdict(list)
        dates = {day: format_time(day)[:10] for day in {day for _, day in self.cells}}
        for (key, day), cell in self.cells.items():
            if cell[1] > _DUST_HOURS:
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
    totals, days = [0.0] * 3, defaultdict[str, float](float)
    for date, cell in cells:
        totals = [total + amount for total, amount in zip(totals, cell, strict=True)]
        days[date] += cell[0]
    cost, node_hours, gpu_hours = (round(total, _DIGITS) for total in totals)
    by_day = {date: round(amount, _DIGITS) for date, amount in sorted(days.items())} if daily else None
    return CostItem(key=key, cost=cost, node_hours=node_hours, gpu_hours=gpu_hours, days=by_day)


def _add_stored(sums: _Sums, db: Connection, clusters: list[str], start: float, end: float, now: float) -> None:
    column = "node_type" if sums.by == "day" else sums.by
    # Nothing has been entered for the rest of today.
    first, last = _next_midnight(start), day_of(now) + DAY if end >= now else day_of(end)
    for key, day, node_type, *amounts in select_among(db, _whole_days(column), clusters, first=first, last=last):
        sums.add(key, day, node_type, amounts)
    for low, high in [(start, end)] if first > last else [(start, first), (last, end)]:
        if low < high:
            day, whole = day_of(low), {"first": next_hour(low), "last": high // HOUR * HOUR}
            for key, node_type, *amounts in (
                *select_among(db, _whole_hours(column), clusters, **whole),
                *select_among(db, _corrections(column), clusters, low=low, high=high, day_ends=day + DAY, **whole),
            ):
                sums.add(key, day, node_type, amounts)


@cache
def _whole_days(column: str) -> Select[*tuple[Any, ...]]:
    row = daily_costs.c
    keys = (row[column], row.day, row.node_type)
    return (
        select(*keys, *(func.sum(row[name]) for name in AMOUNTS))
        .where(among_keys(row.cluster), row.day >= _FIRST, row.day < _LAST)
        .group_by(*keys)
    )


@cache
def _whole_hours(column: str) -> Select[*tuple[Any, ...]]:
    row = hourly_costs.c
    return (
        select(row[column], row.node_type, *(func.sum(row[name]) for name in AMOUNTS))
        .where(among_keys(row.cluster), row.ends_by > _FIRST, row.ends_by <= _LAST)
        .group_by(row[column], row.node_type)
    )


@cache
def _corrections(column: str) -> Select[*tuple[Any, ...]]:
    """For part of a day: add the entries that its whole hours lack, and take off what those have from before it."""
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
        select(row[column], row.node_type, *map(func.sum, amounts))
        .where(among_keys(row.cluster), row.ends_at > low, row.ends_at <= bindparam("day_ends"), row.starts_at < high)
        .where(~summed | (row.starts_at < low))
        .group_by(row[column], row.node_type)
    )


def _add_open(sums: _Sums, view: View, mark: Bookmark, start: float, end: float) -> None:
    history, until, seen_until = PriceHistory.load(view), mark.open_until(view), mark.seen_until(view.now)
    for machine in map(machine_of, live_machine_rows(view)):
        if machine.since >= end:
            continue
        for entry in machine.entries(until, history.of(view, machine.node_type), seen_until):
            if entry.starts_at < start or entry.ends_at > end:
                entry = entry._replace(starts_at=max(entry.starts_at, start), ends_at=min(entry.ends_at, end))
            if entry.starts_at < entry.ends_at:
                sums.add(getattr(entry, sums.by, ""), day_of(entry.starts_at), entry.node_type, entry.amounts)
