"""Add up a period: whole days from their sums, part of a day from its entries, and live machines from their rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from sqlalchemy import Connection, Double, Select, bindparam, case, func, select

from schemas.costs import CostItem, Costs, FleetGrouping
from schemas.fields import format_time
from service.clusters.state import ended_since
from service.config.model import Config
from service.costs.periods import exact_period, split_period
from service.costs.prices import PriceHistory
from service.costs.records import LedgerCursor, live_machine_rows, machine_of
from service.costs.rules import DAY, HOUR, UNCONFIRMED, day_of, next_hour
from service.costs.tables import AMOUNTS, daily_costs, hourly_costs, ledger
from service.database.batches import Batch
from service.database.change import View, read_counters
from service.database.statements import among_keys, select_among, select_rows

# Smaller sums are rounding error, left by subtracting entries.
DUST_HOURS = 1e-9
DIGITS = 8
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


class Sums(Protocol):
    @property
    def by(self) -> str: ...

    def add(self, key: str, day: float, node_type: str, market: str, state: str, amounts: Sequence[float]) -> None: ...


class ReportScope:
    """The `current` clusters, including time not yet in the ledger, and those that `others` accepts, for a period."""

    def __init__(
        self,
        db: Connection,
        settings: Config,
        now: float,
        current: list[str],
        start: float | None,
        end: float | None,
        others: Others | None,
    ) -> None:
        self._db, self._now, batch = db, now, Batch(db, current)
        views = [View(db, name, settings, now, batch=batch, remembered={}) for name in current]
        self.views = [view for view in views if read_counters(view).removed_at is None]
        pruned_to = max((LedgerCursor.load(view).pruned_to for view in self.views), default=0)
        self.start, self.end = exact_period(start, end, now, settings, pruned_to)
        self.clusters = current
        if others:
            with_costs = select_rows(db, _WITH_COSTS, first=day_of(self.start), last=self.end)
            self.clusters = [name for (name,) in with_costs if others(name)]

    @property
    def catching_up(self) -> bool:
        return any(LedgerCursor.load(view).is_behind(view) for view in self.views)

    def add_costs_to(self, sums: Sums) -> None:
        _add_stored(sums, self._db, self.clusters, self.start, self.end, self._now)
        for view in self.views:
            _add_open(sums, view, LedgerCursor.load(view), self.start, self.end)


def report(
    db: Connection, settings: Config, now: float, current: list[str], asked: CostQuery, others: Others | None = None
) -> Costs:
    scope = ReportScope(db, settings, now, current, asked.start, asked.end, others)
    scope.add_costs_to(sums := _Sums(asked.by))
    totals = _item("", (("", cell) for cell in sums.cells.values()), daily=False)
    return Costs(
        total=totals.cost,
        unpriced_hours=totals.unpriced_hours,
        unconfirmed_cost=totals.unconfirmed_cost,
        unconfirmed_hours=totals.unconfirmed_hours,
        currency=settings.currency,
        start=scope.start,
        end=scope.end,
        items=sums.items(asked),
        unpriced_types=sorted(name for name, hours in sums.unpriced.items() if hours > DUST_HOURS),
        catching_up=scope.catching_up,
    )


class _Sums:
    def __init__(self, by: FleetGrouping) -> None:
        self.by = by
        # The `_FIGURES`, by key and day.
        self.cells: defaultdict[tuple[str, float], list[float]] = defaultdict(lambda: [0.0] * len(_FIGURES))
        self.unpriced: defaultdict[str, float] = defaultdict(float)

    def add(self, key: str, day: float, node_type: str, market: str, state: str, amounts: Sequence[float]) -> None:
        cell = self.cells[key if self.by != "day" else "", day]
        for index, amount in enumerate(amounts[:2], len(AMOUNTS)) if state == UNCONFIRMED else enumerate(amounts):
            cell[index] += amount
        if amounts[3]:
            self.unpriced[node_type] += amounts[3]

    def items(self, asked: CostQuery) -> list[CostItem]:
        grouped: defaultdict[str, list[tuple[str, list[float]]]] = defaultdict(list)
        dates = {day: format_time(day)[:10] for day in {day for _, day in self.cells}}
        for (key, day), cell in self.cells.items():
            if cell[1] + cell[-1] > DUST_HOURS:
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
    figures = {name: round(total, DIGITS) for name, total in zip(_FIGURES, totals, strict=True)}
    by_day = {date: round(amount, DIGITS) for date, amount in sorted(days.items())} if daily else None
    return CostItem(key=key, days=by_day, **figures)


def _add_stored(sums: Sums, db: Connection, clusters: list[str], start: float, end: float, now: float) -> None:
    column = "node_type" if sums.by == "day" else sums.by
    (first, last), edges = split_period(start, end, now)
    days = select_among(db, _whole_days(column), clusters, first=first, last=last)
    for key, day, kind, market, state, *amounts in days:
        sums.add(key, day, kind, market, state, amounts)
    for low, high in edges:
        day, whole = day_of(low), {"first": next_hour(low), "last": high // HOUR * HOUR}
        for key, kind, market, state, *amounts in (
            *select_among(db, _whole_hours(column), clusters, **whole),
            *select_among(db, _corrections(column), clusters, low=low, high=high, day_ends=day + DAY, **whole),
        ):
            sums.add(key, day, kind, market, state, amounts)


@cache
def _whole_days(column: str) -> Select[*tuple[Any, ...]]:
    row = daily_costs.c
    keys = (row[column], row.day, row.node_type, row.market, row.state)
    return (
        select(*keys, *(func.sum(row[name]) for name in AMOUNTS))
        .where(among_keys(row.cluster), row.day >= _FIRST, row.day < _LAST)
        .group_by(*keys)
    )


@cache
def _whole_hours(column: str) -> Select[*tuple[Any, ...]]:
    row = hourly_costs.c
    return (
        select(row[column], row.node_type, row.market, row.state, *(func.sum(row[name]) for name in AMOUNTS))
        .where(among_keys(row.cluster), row.ends_by > _FIRST, row.ends_by <= _LAST)
        .group_by(row[column], row.node_type, row.market, row.state)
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
        select(row[column], row.node_type, row.market, row.state, *map(func.sum, amounts))
        .where(among_keys(row.cluster), row.ends_at > low, row.ends_at <= bindparam("day_ends"), row.starts_at < high)
        .where(~summed | (row.starts_at < low))
        .group_by(row[column], row.node_type, row.market, row.state)
    )


def _add_open(sums: Sums, view: View, cursor: LedgerCursor, start: float, end: float) -> None:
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
                sums.add(key, day, entry.node_type, entry.market, entry.state, entry.amounts)
