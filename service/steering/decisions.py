"""What the autoscaler says that it did under our advice, or would have done."""

from schemas.steering import Decision, DecisionBatch, Decisions
from service.clusters.facts import Fact
from service.database.change import Change, View

_KEPT = 50


class _Latest(Fact):
    key = "steering_decisions"

    items: list[dict[str, object]] = []


def record_decisions(change: Change, batch: DecisionBatch) -> None:
    latest = _Latest.load(change)
    for decision in batch.decisions:
        change.emit("steering.decided", decision.model_dump())
        change.tally("steering", decision.kind, str(decision.applied).lower())
        latest.items.insert(0, {**decision.model_dump(), "at": change.now})
    del latest.items[_KEPT:]
    latest.save(change)


def read_decisions(view: View) -> Decisions:
    return Decisions(items=[Decision.model_validate(item) for item in _Latest.load(view).items])
