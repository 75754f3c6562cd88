"""A visit to a cluster: what is done for it by the clock, and when the next visit is due."""

from service.availability.overdue import count_overdue, next_overdue
from service.costs.keeping import keep_books
from service.costs.rules import DAY
from service.database.change import Change
from service.explanations.history import next_drift, take_sample
from service.steering.advice import announce_changes
from service.upkeep.retention import bury, prune, pruning_pause, remove_if_long_ended
from service.upkeep.review import archive_if_ended
from service.waiting.shortfall import note_shortfall

# While updates pour in, the ledger takes one step in this time. It catches up in the next lull.
_LULL_SECONDS = 1


def visit(change: Change, review_seconds: float, caught_up: bool) -> None:
    counters, now = change.counters, change.now
    if counters.due_at > now:
        # Another replica came first.
        return
    if caught_up:
        remove_if_long_ended(change)
    if counters.removed_at is not None:
        bury(change)
        return
    if counters.archived_at is not None:
        # Its problems' cost follows a new price, and a new config may even bring it back.
        archive_if_ended(change)
    if counters.archived_at is not None:
        _visit_archived(change, counters.archived_at, review_seconds)
        return
    if caught_up:
        count_overdue(change)
    advice = announce_changes(change)
    take_sample(change)
    note_shortfall(change)
    reviews = [
        next_overdue(change),
        next_drift(change, advice.states.values()),
        *(steering.until for steering in advice.steering.values() if steering.until is not None),
    ]
    # Replicas learn of news by polling for clusters that are soon due, so one with recent news stays among them.
    if now - counters.stirred_at < review_seconds:
        reviews.append(now)
    pause = pruning_pause(change.settings.retention)
    if now >= counters.pruned_at + pause and not prune(change):
        counters.pruned_at = now
    counters.due_at = min(max(min(reviews), now + review_seconds), counters.pruned_at + pause)
    if keep_books(change):
        counters.due_at = max(now, min(counters.stirred_at, now) + _LULL_SECONDS)


def _visit_archived(change: Change, ended_at: float, review_seconds: float) -> None:
    """Once a day, until it is removed."""
    due_at = change.now if prune(change) else min(change.now + DAY, ended_at + change.settings.retention.days * DAY)
    change.counters.due_at = max(due_at, change.now + review_seconds)
