"""A visit to a cluster: what is done for it by the clock, and when the next visit is due."""

from service.availability.overdue import count_overdue, next_overdue
from service.costs.ledger_updates import update_ledger
from service.costs.repricing import price_an_unpriced_day
from service.costs.rules import DAY
from service.database.change import Change
from service.explanations.history import next_drift, take_sample
from service.health.findings import review_health
from service.quotas.shares import review_share
from service.savings.bookkeeping import update_savings
from service.steering.advice import announce_changes
from service.steering.moves import follow_moves
from service.steering.plan import next_change_of_plan
from service.upkeep.retention import finish_removal, prune, pruning_pause, remove_if_long_ended
from service.upkeep.review import archive_if_ended
from service.waiting.shortfall import note_shortfall

# While updates pour in, the ledger takes only one step in this time. It catches up afterwards.
_LULL_SECONDS = 1


def visit(change: Change, review_seconds: float, caught_up: bool) -> None:
    counters, now = change.counters, change.now
    if counters.due_at > now:
        # Another replica came first.
        return
    if caught_up:
        remove_if_long_ended(change)
    if counters.removed_at is not None:
        finish_removal(change)
        return
    if counters.archived_at is not None:
        # Check again: a new price changes its problems' cost, and a new config may even unarchive it.
        archive_if_ended(change)
    if counters.archived_at is not None:
        _visit_archived(change, counters.archived_at, review_seconds)
        return
    if caught_up:
        count_overdue(change)
    health_due_at = review_health(change)
    advice = announce_changes(change)
    follow_moves(change)
    take_sample(change)
    note_shortfall(change)
    reviews = [
        update_savings(change),
        health_due_at,
        review_share(change, caught_up),
        next_overdue(change),
        next_change_of_plan(change),
        next_drift(change, advice.states.values()),
        *(steering.until for steering in advice.steering.values() if steering.until is not None),
    ]
    # Keep a cluster with recent news due soon, since replicas find news by polling the front of the queue.
    if now - counters.stirred_at < review_seconds:
        reviews.append(now)
    pause = pruning_pause(change.settings.retention)
    if now >= counters.pruned_at + pause and not prune(change):
        counters.pruned_at = now
    counters.due_at = min(max(min(reviews), now + review_seconds), counters.pruned_at + pause)
    if update_ledger(change) or price_an_unpriced_day(change):
        counters.due_at = max(now, min(counters.stirred_at, now) + _LULL_SECONDS)


def _visit_archived(change: Change, ended_at: float, review_seconds: float) -> None:
    """Once a day, until it is removed."""
    due_at = change.now if prune(change) else min(change.now + DAY, ended_at + change.settings.retention.days * DAY)
    change.counters.due_at = max(due_at, change.now + review_seconds)
