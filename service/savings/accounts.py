"""A cluster's open accounts of moves, and what the ledger and Ray's nodes now say of them.

They are kept apart from the records of moves, since a saving may go on long after its record has been pruned.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from service.clusters.facts import Fact
from service.clusters.nodes import load_nodes
from service.clusters.state import unseen_since
from service.costs.entries import entries_after
from service.costs.records import LedgerCursor, machine_of, machine_rows
from service.database.change import View
from service.demand.sums import read_sums
from service.savings.rules import StartedMove, Suggestion, Work, total_work


class Accounts(Fact):
    key = "savings"

    suggested: dict[int, Suggestion] = {}
    started: list[StartedMove] = []

    @property
    def all(self) -> list[Suggestion | StartedMove]:
        return [*self.suggested.values(), *self.started]

    @property
    def hourly_savings(self) -> dict[str, float]:
        """By the state of their moves."""
        return {
            "done": sum(move.hourly_saving or 0 for move in self.started if move.is_saving),
            "suggested": sum(move.hourly_saving or 0 for move in self.suggested.values()),
        }


class Machines:
    """Some of the ledger's machines, and the work on each."""

    def __init__(self, view: View, names: Collection[str]) -> None:
        self.billed = {machine.name: machine for machine in map(machine_of, machine_rows(view, names))}
        nodes = load_nodes(view, [machine.node_id for machine in self.billed.values() if machine.phase])
        self._seen = {node.detail.cloud_instance_id: node.detail.work for node in nodes}

    def work_on(self, names: Collection[str]) -> Work:
        return total_work(self._work_on(name) for name in names if name in self._seen and name in self.billed)

    def _work_on(self, name: str) -> Work:
        if (seen := self._seen[name]) is None:
            return Work(list(self.billed[name].owners))
        actors = {f"{job.job_id} {kind}": count for job in seen.jobs for kind, count in job.actors.items()}
        return Work([job.job_id for job in seen.jobs], Counter(actors))

    def ended_at(self, name: str) -> float | None:
        machine = self.billed.get(name)
        return machine.since if machine and machine.phase is None and machine.since else None

    def unused_since(self, name: str) -> float | None:
        return self.billed[name].idle_since or self.ended_at(name)


def known_until(view: View) -> float:
    """As for costs, a silent cluster's time counts only once it is heard again."""
    return LedgerCursor.load(view).open_until(view)


def follow_started(view: View, moves: list[StartedMove]) -> None:
    """Bring them up to date, in memory."""
    if not moves:
        return
    names = {name for move in moves for name in move.targets}
    machines = Machines(view, names | {move.machine for move in moves if move.machine_ended_at is None})
    _note_overlaps(view, [move for move in moves if move.machine_ended_at is None], machines)
    until, is_heard, shared = known_until(view), unseen_since(view) is None, dict[object, Work]()
    reserved = bool(read_sums(view).counts)
    for move in moves:
        if move.moved is None:
            continue
        move.machine_ended_at = move.machine_ended_at or machines.ended_at(move.machine)
        targets = [name for name in move.targets if name in machines.billed]
        live = [name for name in targets if machines.billed[name].phase]
        # The moves of one merge share what has arrived since they began.
        merge = frozenset(live), frozenset(move.joined.actors.items()), move.hops
        found = shared[merge] = shared.get(merge) or machines.work_on(live)
        if live and is_heard and until < move.last_possible_time() and move.finds_its_work(found, reserved):
            move.missing_since = None
            move.targets = [name for name in move.targets if not machines.ended_at(name)]
        elif move.missing_since is None:
            stopped_at = max((machines.unused_since(name) or until for name in targets), default=until)
            move.missing_since = min(until, stopped_at, move.last_possible_time())


def _note_overlaps(view: View, moves: list[StartedMove], machines: Machines) -> None:
    """The overlap begins when the last of a move's targets is paid for: any others were there before the move."""
    since = {name: move.since for move in sorted(moves, key=lambda move: -move.since) for name in move.targets}
    paid_from = {name: machine.since for name in since if (machine := machines.billed.get(name)) and machine.since}
    for entry in entries_after(view.db, view.cluster, since):
        paid_from[entry.machine] = min(entry.starts_at, paid_from.get(entry.machine, entry.starts_at))
    for move in moves:
        move.overlap_from = max((paid_from[name] for name in move.targets if name in paid_from), default=None)


def accounts_now(view: View) -> list[Suggestion | StartedMove]:
    """For a reader, who need not wait for the next write."""
    accounts = Accounts.load(view)
    follow_started(view, started := [replace(move) for move in accounts.started])
    return [*accounts.suggested.values(), *started]
