from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated

import structlog
from fastapi import Depends, Query, Response

from api.calls import CLUSTER_PATH, Call, router_for, rules
from api.parameters import LOWER_CASE, Ranked
from api.reports import CSV, Accept, End, Start, as_text, catch_up, caught_up_clusters, csv_reply, json_reply, wants_csv
from schemas.costs import Corrected, Costs, FleetGrouping, Grouping, PriceCorrection, Uncertain, Waste
from service.costs import repricing
from service.costs.reports import CostQuery, report
from service.costs.waste import wasted_machines
from service.database.change import View
from service.explanations.underused import underused_machines

log = structlog.get_logger()
router = router_for("costs", prefix="")

_UNCERTAIN = tuple(Uncertain.model_fields)


async def _question(
    start: Start = None,
    end: End = None,
    daily: Annotated[bool, Query(description="Add each item's cost on each day.")] = False,
    limit: Annotated[int | None, Query(ge=1, le=10**9, description="The rest become one item, `(others)`.")] = None,
) -> CostQuery:
    return CostQuery("node_type", start, end, daily, limit)


Asked = Annotated[CostQuery, Depends(_question)]


@router.get(f"{CLUSTER_PATH}/costs", response_model=Costs, responses=CSV, summary="Get what a cluster has cost")
async def get_costs(
    call: Call, asked: Asked, by: Annotated[Grouping, LOWER_CASE] = "node_type", accept: Accept = ""
) -> Response:
    """A machine costs from `ALLOCATED` to `TERMINATED`, at the price of that time.
    `Accept: text/csv` gives CSV.
    """
    await catch_up(call)
    asked = replace(asked, by=by)
    costs = await call.read(lambda view: report(view.db, view.settings, view.now, [view.cluster], asked))
    return _reply(costs, by, accept)


@router.get("/v1/costs", response_model=Costs, responses=CSV, summary="Get what all clusters have cost")
async def get_all_costs(
    call: Call, asked: Asked, by: Annotated[FleetGrouping, LOWER_CASE] = "cluster", accept: Accept = ""
) -> Response:
    """Those that this token may see, including any that were removed."""
    store, asked = call.runtime.store, replace(asked, by=by)
    current = await caught_up_clusters(call, call.may_see)
    async with call.turn_to_read():
        costs = await store.query(lambda db: report(db, store.settings, store.clock(), current, asked, call.may_see))
    return _reply(costs, by, accept)


@router.post("/v1/costs/corrections", summary="Correct a past price", openapi_extra=rules(role="admin"))
async def correct_price(call: Call, correction: PriceCorrection) -> Corrected:
    """For a node type and a period, also in clusters that have ended or were removed. It is safe to repeat.
    The price from now on is still the config's.
    """

    def wanted(name: str) -> bool:
        pattern = correction.cluster_pattern
        return (name == pattern or fnmatchcase(name, pattern)) and call.may_see(name)

    await caught_up_clusters(call, wanted)
    corrected = await repricing.correct_price(call.runtime.store, correction, wanted, call.caller.name)
    log.info("price_corrected", caller=call.caller.name, **correction.model_dump(), clusters=corrected.clusters)
    return corrected


@router.get(f"{CLUSTER_PATH}/waste", response_model=Waste, summary="List idle, leaked and under-used machines")
async def get_waste(call: Call, paging: Ranked) -> Response:
    """The dearest are first. A page has up to `limit` of `items`, and as many of `underused`."""

    def read(view: View) -> Waste:
        wasted, underused = wasted_machines(view), underused_machines(view)
        (items, cursor), (some_underused, other_cursor) = paging.cut(wasted), paging.cut(underused)
        return Waste(
            items=items,
            next_cursor=cursor or other_cursor,
            total=round(sum(machine.cost or 0 for machine in wasted), 4),
            underused=some_underused,
            underused_total=round(sum(machine.cost or 0 for machine in underused), 4),
            currency=view.settings.currency,
        )

    await catch_up(call)
    return await call.reply(read)


def _reply(costs: Costs, by: FleetGrouping, accept: str) -> Response:
    if not wants_csv(accept):
        return json_reply(costs)
    rows = []
    for item in costs.items:
        key = item.key if by == "day" else as_text(item.key)
        # A cost that is not known is not 0.
        cost = "" if item.unpriced_hours and item.unpriced_hours >= item.node_hours else item.cost
        uncertain = (getattr(item, name) for name in _UNCERTAIN)
        rows.append((key, cost, item.node_hours, item.gpu_hours, as_text(costs.currency or ""), *uncertain))
    return csv_reply((by, "cost", "node_hours", "gpu_hours", "currency", *_UNCERTAIN), rows)
