"""Enter in the ledger what Ray shows of its nodes: whether each is at work, and for whom."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from nodekeeper.seam.exchange import IDLE_SLACK_SECONDS, OWNER_LAG_SECONDS, SEEN_GRAIN_SECONDS, PastUse, SeenNode
from service.clusters.gaps import outages_of
from service.clusters.nodes import KnownNode
from service.costs.book import Book
from service.costs.entries import entries_after, replace_entries
from service.costs.keeping import keep_books
from service.costs.rules import ACTIVITIES, Entry, Machine, whole_shares
from service.database.change import Change

_WITH_RAY = ("busy", "idle", "draining", "unknown")


def enter_nodes(change: Change, changed: list[SeenNode], gone: list[KnownNode], whole: bool = False) -> None:
    """`changed` may be the `whole` table, as after any outage."""
    keep_books(change)
    book, now = Book(change), change.now
    outages = (start for start, _ in outages_of(change) if start > (book.mark.seen_at or now)) if whole else ()
    looked_until = min(outages, default=now)
    # The last job that was seen must not pay for those that came while nobody was looking.
    if (seen_until := min(book.mark.seen_until(looked_until), looked_until)) < now:
        # So that the time up to then is entered with its owners.
        book.mark.seen_at = now
        for machine in book.live():
            book.change_activity(machine, None, {}, max(seen_until, machine.activity_since))
    if now - (book.mark.seen_at or 0) > SEEN_GRAIN_SECONDS:
        book.mark.seen_at = now
    changed = [node for node in changed if node.cloud_instance_id]
    by_name = book.load({node.cloud_instance_id for node in changed} | {node.detail.cloud_instance_id for node in gone})
    for lost in gone:
        if (machine := by_name[lost.detail.cloud_instance_id]).node_id == lost.node_id:
            book.change_activity(machine, None, {}, now)
    for node in changed:
        _enter_node(book, by_name[node.cloud_instance_id], node, now)
    book.save()


def _enter_node(book: Book, machine: Machine, node: SeenNode, now: float) -> None:
    activity = ACTIVITIES.get(node.status)
    machine.node_id, machine.gpus = node.node_id, machine.gpus or round(node.total.get("GPU", 0), 4)
    # Ray knows when a node fell idle, however late it is read.
    at = now - node.idle_seconds if activity == "idle" else now
    if (
        activity == machine.activity == "busy"
        and not machine.owners
        and now - machine.activity_since < OWNER_LAG_SECONDS
    ):
        at = machine.activity_since
    if (activity, node.owners) != (machine.activity, machine.owners):
        book.change_activity(machine, activity, node.owners, max(at, machine.activity_since))
    if activity == "idle" and abs(at - (machine.idle_since or 0)) > IDLE_SLACK_SECONDS:
        # It has worked between two looks, or was idle before the first.
        machine.idle_since = at


def enter_past_uses(change: Change, uses: list[PastUse]) -> None:
    """What the agent saw while it could not tell us. Entering the same again changes nothing."""
    keep_books(change)
    by_machine, book = defaultdict[str, list[PastUse]](list), Book(change)
    for use in sorted(uses, key=attrgetter("start")):
        by_machine[use.cloud_instance_id].append(use)
    machines = book.load(by_machine)
    for name, own in by_machine.items():
        book.bill(machine := machines[name], change.now)
        if not machine.owners:
            machine.last_owners = next((sorted(use.owners) for use in own[::-1] if use.owners), machine.last_owners)
    book.save()
    stored = entries_after(change.db, change.cluster, {name: own[0].start for name, own in by_machine.items()})
    stretches = defaultdict[tuple[str, float], list[Entry]](list)
    for entry in stored:
        if entry.state in _WITH_RAY:
            stretches[entry.machine, entry.ends_at].append(entry)
    old = {entry for shares in stretches.values() for entry in shares}
    new = {entry for (name, _), shares in stretches.items() for entry in _retold(shares, by_machine[name])}
    replace_entries(change.db, old - new, list(new - old))


def _retold(shares: list[Entry], uses: list[PastUse]) -> Iterator[Entry]:
    """`shares` are the owners' entries for one stretch of a machine's time, and `uses` are in order."""
    for piece in shares[0].pieces(at for use in uses for at in (use.start, use.end)):
        index = bisect_right(uses, piece.starts_at, key=attrgetter("start"))
        state, owners = piece.state, {entry.owner: entry.share for entry in shares}
        if index and piece.starts_at < (use := uses[index - 1]).end:
            state = state if state == "draining" else ACTIVITIES.get(use.status, state)
            owners = whole_shares(use.owners)
        yield from (piece._replace(state=state, owner=owner, share=share) for owner, share in owners.items())
