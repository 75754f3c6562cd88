"""Learn from what Ray's autoscaler makes of the constraint that we pushed."""

from collections import Counter
from dataclasses import dataclass

from nodekeeper.protocol.shapes import Shape
from service.database.change import Change
from service.demand.planning import Plan, as_ray_reports
from service.demand.plans import PlanInputs, StoredVerdicts
from service.demand.rules import by_text

_VERDICTS_KEPT = 32


@dataclass(frozen=True)
class Lesson:
    # None if the autoscaler has said nothing new of the plan as a whole.
    feasible: bool | None
    culprits: list[Counter[Shape]]


def learn(inputs: PlanInputs, plan: Plan, infeasible: Counter[Shape], has_seen_plan: bool) -> Lesson | None:
    verdicts, feasible = inputs.verdicts, None
    if infeasible == as_ray_reports(plan.counts):
        feasible = False
    elif not infeasible and has_seen_plan:
        feasible = None if any(plan.counts <= good for good in verdicts.feasible) else True
    # A culprit whose shape has never been seen to fit is taken to fit nowhere. Otherwise each change
    # to another job's request would try it again, and void the constraint for a loop of the autoscaler.
    culprits = [
        alone
        for item, code in plan.withheld
        if code == "infeasible" and item.execution_id and not verdicts.has_seen_fit(item.shape)
        if not verdicts.rules_out(alone := Counter({item.shape: item.bundles}))
    ]
    return Lesson(feasible, culprits) if feasible is not None or culprits else None


def remember(change: Change, inputs: PlanInputs, plan: Plan, lesson: Lesson) -> None:
    stored = StoredVerdicts.load(change)
    bad = stored.infeasible if stored.limits == inputs.limits else []
    good, culprits = inputs.verdicts.feasible, lesson.culprits
    if lesson.feasible:
        good = [*(counts for counts in good if not counts <= plan.counts), plan.counts]
    elif lesson.feasible is False:
        culprits = [plan.counts, *culprits]
        good = [counts for counts in good if not plan.counts <= counts]
    StoredVerdicts(
        limits=inputs.limits,
        feasible=[by_text(counts) for counts in good[-_VERDICTS_KEPT:]],
        infeasible=[*bad, *((change.now, by_text(counts)) for counts in culprits)][-_VERDICTS_KEPT:],
    ).save(change)
    change.wake("demand")
