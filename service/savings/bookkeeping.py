"""Open and close the accounts of moves as the moves change, and store what they have accrued."""

import math
from collections.abc import Iterator
from typing import Protocol

from schemas.steering import MoveKind, MoveState
from service.clusters.state import ended_since
from service.costs.ledger_updates import update_ledger
from service.costs.prices import PriceHistory
from service.costs.rules import day_of, price_at
from service.database.change import Change
from service.savings.accounts import Accounts, Machines, follow_started, known_until
from service.savings.entries import store_entries
from service.savings.on_demand import keep_on_demand_prices
from service.savings.rules import RESTART_SECONDS, SavingEntry, StartedMove, Suggestion


class ChangedMove(Protocol):
    position: int
    kind: MoveKind
    state: MoveState
    cloud_instance_id: str
    node_type: str | None
    targets: list[str]
    hourly_saving: float | None
    lost_work_cost: float | None
    created_at: float


def enter_moves(change: Change, moves: list[ChangedMove]) -> None:
    if not moves:
        return
    accounts, entries = Accounts.load(change), list[SavingEntry]()
    before = accounts.model_dump()
    for move in moves:
        # The other kinds are not made to save.
        if move.kind in ("return", "consolidate"):
            entries += _follow_suggestion(change, accounts, move)
            entries += _follow_start(change, accounts, move)
        if move.state in ("draining", "done"):
            _pass_on(change, accounts, move)
    store_entries(change, entries)
    if accounts.model_dump() != before:
        accounts.save(change)


def _follow_suggestion(change: Change, accounts: Accounts, move: ChangedMove) -> Iterator[SavingEntry]:
    old = accounts.suggested.get(move.position)
    if old and (move.state, move.hourly_saving) != ("suggested", old.hourly_saving):
        yield from accounts.suggested.pop(move.position).entries(known_until(change))
    if move.state == "suggested" and move.position not in accounts.suggested:
        new = accounts.suggested[move.position] = Suggestion(
            move.position, move.node_type or "", change.now, move.hourly_saving
        )
        # Had it been made when it was first suggested, it would have lost work only once.
        if move.created_at == change.now and not old:
            yield from new.once("suggested", 1, change.now)
            yield from new.once("would_lose", move.lost_work_cost or 0, change.now)


def _follow_start(change: Change, accounts: Accounts, move: ChangedMove) -> Iterator[SavingEntry]:
    own = next((one for one in accounts.started if one.move == move.position and one.ended_at is None), None)
    if move.state in ("launching", "draining"):
        if own is None:
            own = StartedMove(move.position, move.node_type or "", change.now, machine=move.cloud_instance_id)
            accounts.started.append(own)
        _take_plan(change, own, move)
    elif own:
        own.ended_at = change.now
        if move.state != "done":
            own.moved = own.machine_ended_at = None
        elif own.moved is not None:
            yield from own.once("made", 1, change.now)
            yield from own.once("lost_work_cost", move.lost_work_cost or 0, change.now)
            yield from own.once("unpriced", None in (move.hourly_saving, move.lost_work_cost), change.now)


def _take_plan(change: Change, own: StartedMove, move: ChangedMove) -> None:
    if own.moved is not None:
        _add_targets(own, move.targets, Machines(change, move.targets))
        return
    price = price_at(PriceHistory.load(change).of(change, own.node_type), change.now)
    own.targets, own.hourly_saving = list(move.targets), move.hourly_saving
    own.hourly_overlap = 0 if price is None or move.hourly_saving is None else max(0, price - move.hourly_saving)
    if move.state == "draining":
        machines = Machines(change, [own.machine, *own.targets])
        own.moved, own.joined = machines.work_on([own.machine]), machines.work_on(own.targets)
        own.missing_since = change.now


def _pass_on(change: Change, accounts: Accounts, move: ChangedMove) -> None:
    """Earlier moves put work on this machine, and go on saving where that goes next."""
    if earlier := [one for one in accounts.started if one.moved and move.cloud_instance_id in one.targets]:
        machines, targets = Machines(change, move.targets), move.targets
        if move.kind == "replace":
            # Work that falls back to on-demand has lost its saving. Its next return has one of its own.
            targets = [name for name, machine in machines.billed.items() if machine.market == "spot"]
        for one in earlier:
            one.hops += _add_targets(one, targets, machines)


def _add_targets(own: StartedMove, targets: list[str], machines: Machines) -> bool:
    new = [name for name in targets if name not in own.targets]
    own.targets, own.joined = own.targets + new, own.joined + machines.work_on(new)
    return bool(new)


def update_savings(change: Change, closing: bool = False) -> float:
    """Call after any news of machines or their work. Returns when it is due even without news."""
    accounts = Accounts.load(change)
    if not accounts.all:
        return math.inf
    update_ledger(change)
    before, until, entries = accounts.model_dump(), known_until(change), list[SavingEntry]()
    follow_started(change, accounts.started)
    for move in accounts.started:
        entries += move.entries(until) if move.is_over(until) else ()
    accounts.started = [move for move in accounts.started if not move.is_over(until)]
    # Up to midnight, so that a report has at most a day to work out.
    settled_to = until if closing or ended_since(change) is not None else day_of(until)
    for account in accounts.all:
        if account.since < settled_to:
            entries += account.entries(settled_to)
            account.since = settled_to
    store_entries(change, entries)
    if accounts.model_dump() != before:
        accounts.save(change)
    waits = (max(one.missing_since, one.ended_at) for one in accounts.started if one.missing_since and one.ended_at)
    return min((due_at for since in waits if (due_at := since + RESTART_SECONDS) > change.now), default=math.inf)


def end_savings(change: Change) -> None:
    """For when another Ray cluster takes the name: the work that was moved ended with the last one."""
    update_savings(change, closing=True)
    if Accounts.load(change).all:
        Accounts().save(change)


def close_savings(change: Change) -> None:
    """Before a cluster is archived or removed, as a report then reads only what is stored."""
    update_savings(change, closing=True)
    keep_on_demand_prices(change)
