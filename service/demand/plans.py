"""The plan of what to push, from what is stored; and what the pusher keeps of its pushes."""

from collections import Counter
from dataclasses import dataclass

from nodekeeper.seam.shapes import Shape
from schemas.demand import Withheld
from service.clusters.capabilities import Capabilities
from service.clusters.facts import Fact, cluster_limits
from service.database.change import View, read_counters
from service.demand.capacity import Capacity
from service.demand.planning import REASONS, WITHHELD_SHOWN, Item, Plan, Verdicts, all_fits, make_plan
from service.demand.requests import find_request, live_requests, shape_reply, shapes_of
from service.demand.rules import ONE_CPU, parse_shape
from service.demand.slot import JOB_REQUEST, Claims
from service.demand.sums import Sums

_VERDICT_SECONDS = 3_600
# Up to this many requests, a read works out `withheld` itself. Beyond it, it shows the pusher's last plan.
_PLANNED_ON_READ = 50


class StoredVerdicts(Fact):
    key = "demand_verdicts"

    # The node types' limits when these were given. New limits make them void.
    limits: str = ""
    feasible: list[dict[str, int]] = []
    infeasible: list[tuple[float, dict[str, int]]] = []


class PushRecord(Fact, Claims):
    key = "demand_push"

    withheld: list[Withheld] = []
    withheld_count: int = 0
    # Since when, by execution id.
    withheld_from: dict[str, float] = {}


@dataclass(frozen=True)
class PlanInputs:
    """All that a plan depends on, but for who owns which bundles."""

    counts: Counter[Shape]
    padding: int
    head: dict[str, float]
    limits: str
    max_bundles: int
    verdicts: Verdicts


def read_plan_inputs(view: View, sums: Sums) -> PlanInputs:
    limits_text = cluster_limits(view).model_dump_json(include={"node_types", "max_workers"})
    stored, verdicts = StoredVerdicts.load(view), Verdicts()
    if stored.limits == limits_text:
        verdicts.feasible = [_parse(counts) for counts in stored.feasible]
        verdicts.infeasible = [_parse(counts) for at, counts in stored.infeasible if view.now - at < _VERDICT_SECONDS]
    max_bundles = view.config.demand.max_pushed_bundles
    if sums.counts.total() + sums.padding > max_bundles:
        # Plain Ray would take a job's own request, however large.
        max_bundles += job_request(view).total()
    return PlanInputs(sums.counts, sums.padding, sums.totals.head, limits_text, max_bundles, verdicts)


def job_request(view: View) -> Counter[Shape]:
    row = find_request(view, JOB_REQUEST)
    return shapes_of(row) if row else Counter()


def plan_push(view: View, inputs: PlanInputs) -> Plan:
    capacity = Capacity(cluster_limits(view), inputs.head)
    everything = inputs.counts + Counter({ONE_CPU: inputs.padding})
    if all_fits(everything, capacity, inputs.max_bundles, inputs.verdicts):
        return Plan(everything)
    items = (Item(row.execution_id, *entry) for row in live_requests(view) for entry in shapes_of(row).items())
    return make_plan(items, inputs.padding, capacity, inputs.max_bundles, inputs.verdicts)


def withheld_of(plan: Plan) -> list[Withheld]:
    return [
        Withheld(execution_id=item.execution_id, code=code, reason=REASONS[code], **shape_reply(*item[1:]))
        for item, code in plan.withheld[:WITHHELD_SHOWN]
    ]


def read_withheld(view: View, sums: Sums) -> tuple[list[Withheld], int]:
    if not (sums.counts and Capabilities(view).acts_on_ray):
        return [], 0
    if read_counters(view).stored_requests <= _PLANNED_ON_READ:
        plan = plan_push(view, read_plan_inputs(view, sums))
        return withheld_of(plan), plan.withheld_count
    record = PushRecord.load(view)
    return record.withheld, record.withheld_count


def _parse(counts: dict[str, int]) -> Counter[Shape]:
    return Counter({parse_shape(text): count for text, count in counts.items()})
