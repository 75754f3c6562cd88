"""Read one cluster's metrics."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain, islice, product
from typing import Any, get_args

from api.metrics.scrape import ClusterLines
from schemas.explanations import ProblemKind
from schemas.interruptions import NoticeKind
from schemas.operations import Kind
from schemas.steering import DecisionKind, SteeringState
from service.availability.rules import recovery_at, score_at
from service.clusters.capabilities import Capabilities
from service.clusters.facts import read_tally
from service.database.change import View
from service.demand.rules import sum_amounts
from service.demand.sums import read_sums
from service.explanations.demand import read_withheld
from service.explanations.problems import survey_problems
from service.explanations.summary import hourly_costs
from service.instances.queries import live_counts
from service.operations.queries import live_queues
from service.steering.advice import Advice
from service.steering.stand_ins import running_stand_ins
from service.worker_groups.records import count_groups
from service.worker_groups.rules import LIVE_STATES

# Callers choose the names of node types and resources. Past this many in a cluster, the rest become "other".
MOST_LABEL_VALUES = 100

_KINDS, _STATES, _NOTICES = get_args(Kind), get_args(SteeringState), get_args(NoticeKind)


@lru_cache(maxsize=256)
def _zeros(*labels: tuple[str, ...]) -> dict[Any, float]:
    """A counter that first appears at 1 shows no increase, so each starts at 0."""
    return dict.fromkeys(product(*labels), 0.0)


_NO_DECISIONS = _zeros(get_args(DecisionKind), ("true", "false"))
_NO_OPERATIONS = _zeros(_KINDS, ("pending", "running"))
_NONE_ENDED = _zeros(_KINDS, ("succeeded", "failed", "cancelled"))
_NO_QUEUES, _NO_GROUPS, _NO_PROBLEMS = _zeros(_KINDS), _zeros(LIVE_STATES), _zeros(get_args(ProblemKind))


class _Bounded:
    """The values that a label may have."""

    def __init__(self, *preferred: Iterable[str]) -> None:
        self._kept = set(islice(dict.fromkeys(chain(*preferred)), MOST_LABEL_VALUES))

    def __contains__(self, name: str) -> bool:
        return name in self._kept

    def fold(self, values: dict[Any, float]) -> dict[Any, float]:
        """For cells whose first label this is."""
        if all(cell[0] in self._kept for cell in values):
            return values
        folded: defaultdict[Any, float] = defaultdict(float)
        for (name, *rest), value in values.items():
            folded[name if name in self._kept else "other", *rest] += value
        return folded


def cluster_lines(view: View) -> ClusterLines:
    lines = ClusterLines(view.cluster)
    _add_node_types(lines, view)
    _add_demand(lines, view)
    _add_operations(lines, view)
    lines.add("steering_decisions", _NO_DECISIONS | read_tally(view, "steering"))
    lines.add("stand_ins", {(): float(len(running_stand_ins(view)))})
    lines.add("worker_groups", _NO_GROUPS | _cells(count_groups(view, LIVE_STATES)))
    lines.add("problems", _NO_PROBLEMS | _cells(survey_problems(view, limit=0).counts))
    if health := Capabilities(view).health:
        lines.add("gcs_up", {(): float(health.error is None)})
    return lines


def _cells(values: Mapping[str, float]) -> dict[Any, float]:
    return {(name,): float(value) for name, value in values.items()}


def _add_node_types(lines: ClusterLines, view: View) -> None:
    advice, counts, now = Advice(view), live_counts(view), view.now
    bounded = _Bounded(view.config.node_types, [""], advice.candidates)
    shown = {name: advice.states[name] for name in advice.candidates if name in bounded}
    lines.add("instances", bounded.fold({(row.instance_type, row.status): float(row.count) for row in counts}))
    lines.add("hourly_cost", bounded.fold(_cells(hourly_costs(view, counts))))
    lines.add("availability_score", {(name,): score_at(*state, now) for name, state in shown.items()})
    lines.add("availability_recovery", {(name,): recovery_at(*state, now) for name, state in shown.items()})
    lines.add(
        "steering_state", _zeros(tuple(shown), _STATES) | {(name, advice.steering[name].state): 1.0 for name in shown}
    )
    launches = bounded.fold(read_tally(view, "launch_seconds"))
    others = ["other"] * (len(shown) < len(advice.candidates))
    lines.add_histograms("launch_duration_seconds", [*shown, *others], launches)
    lines.add(
        "interruptions", bounded.fold(_zeros(tuple(advice.candidates), _NOTICES) | read_tally(view, "interruptions"))
    )


def _add_demand(lines: ClusterLines, view: View) -> None:
    sums = read_sums(view)
    requested, total = sum_amounts(sums.counts), sums.totals.resources
    bounded = _Bounded(["CPU", "GPU", "memory"], sorted(total), requested)
    lines.add("demand_requested", bounded.fold(_cells({"CPU": 0, **requested})))
    lines.add("capacity", bounded.fold(_cells(total)))
    lines.add("demand_padding_cpus", {(): float(sums.padding)})
    lines.add("demand_withheld_shapes", {(): float(read_withheld(view, sums)[1])})


def _add_operations(lines: ClusterLines, view: View) -> None:
    sizes, ages = dict(_NO_OPERATIONS), dict(_NO_QUEUES)
    for queue in live_queues(view):
        sizes[queue.kind, queue.state] = float(queue.size)
        ages[queue.kind,] = max(ages[queue.kind,], view.now - (queue.oldest_due_at or view.now))
    lines.add("operations", sizes)
    lines.add("operation_queue_age_seconds", ages)
    lines.add("operations_ended", _NONE_ENDED | read_tally(view, "operations"))
    lines.add_histograms("operation_duration_seconds", _KINDS, read_tally(view, "operation_seconds"))
