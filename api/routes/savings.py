from typing import Annotated

from fastapi import Response
from pydantic import BaseModel

from api.calls import CLUSTER_PATH, Call, router_for
from api.parameters import LOWER_CASE
from api.reports import CSV, Accept, End, Start, as_text, catch_up, caught_up_clusters, csv_reply, json_reply, wants_csv
from schemas.savings import MoveSavings, Savings, SavingsGrouping, SavingsItem, SpotSavings, SuggestedSavings
from service.savings.reports import report_savings

router = router_for("savings", prefix="")

_PARTS: dict[str, type[BaseModel]] = {"spot": SpotSavings, "moves": MoveSavings, "suggested": SuggestedSavings}
_COLUMNS = [f"{part}_{name}" for part, model in _PARTS.items() for name in model.model_fields]
By = Annotated[SavingsGrouping, LOWER_CASE]


@router.get(f"{CLUSTER_PATH}/savings", response_model=Savings, responses=CSV, summary="Get what a cluster has saved")
async def get_savings(
    call: Call, start: Start = None, end: End = None, by: By = "node_type", accept: Accept = ""
) -> Response:
    """What spot saved against on-demand, what moves saved less what they cost, and what the suggested moves would
    have saved. The three overlap, so do not add them up. `Accept: text/csv` gives CSV.
    """
    await catch_up(call)
    savings = await call.read(
        lambda view: report_savings(view.db, view.settings, view.now, [view.cluster], by, (start, end))
    )
    return _reply(savings, by, accept)


@router.get("/v1/savings", response_model=Savings, responses=CSV, summary="Get what all clusters have saved")
async def get_all_savings(
    call: Call, start: Start = None, end: End = None, by: By = "cluster", accept: Accept = ""
) -> Response:
    """Those that this token may see, including any that were removed."""
    store, current = call.runtime.store, await caught_up_clusters(call, call.may_see)
    async with call.turn_to_read():
        savings = await store.query(
            lambda db: report_savings(db, store.settings, store.clock(), current, by, (start, end), call.may_see)
        )
    return _reply(savings, by, accept)


def _reply(savings: Savings, by: SavingsGrouping, accept: str) -> Response:
    if not wants_csv(accept):
        return json_reply(savings)
    currency = as_text(savings.currency or "")
    rows = [(item.key if by == "day" else as_text(item.key), *_cells(item), currency) for item in savings.items]
    return csv_reply((by, *_COLUMNS, "currency"), rows)


def _cells(item: SavingsItem) -> list[object]:
    cells = {f"{part}_{name}": value for part in _PARTS for name, value in getattr(item, part)}
    # A saving that is not known is not 0.
    if 0 < item.spot.node_hours <= item.spot.unpriced_hours:
        cells |= {"spot_saved": "", "spot_cost": "", "spot_on_demand_cost": ""}
    if item.moves.unpriced_count and not item.moves.saved:
        cells |= {"moves_net": "", "moves_saved": ""}
    if item.suggested.unpriced_hours and not item.suggested.saved:
        cells |= {"suggested_net": "", "suggested_saved": ""}
    return list(cells.values())
