import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated, Any

import structlog
from fastapi import Depends, Header, Query, Response

from api.calls import CLUSTER_PATH, Call, CallContext, router_for, rules
from api.parameters import LOWER_CASE, Moment, Ranked
from schemas.costs import Corrected, Costs, FleetGrouping, Grouping, PriceCorrection, Uncertain, Waste
from service.costs import repricing
from service.costs.ledger_updates import update_ledger
from service.costs.records import LedgerCursor
from service.costs.reports import CostQuery, report
from service.costs.waste import wasted_machines
from service.database.change import View
from service.database.store import Store
from service.errors import ServiceError

log = structlog.get_logger()
router = router_for("costs", prefix="")

_CATCH_UP_STEPS = 10
_UNCERTAIN = tuple(Uncertain.model_fields)
_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
# A spreadsheet would read these as a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(r"[\s=+\-@\d.'\uff1d\uff0b\uff0d\uff20]|(?i:true|false)$")


async def _question(
    start: Annotated[Moment | None, Query(alias="from", description="A time, or a UTC date. Default: 30 days.")] = None,
    end: Annotated[Moment | None, Query(alias="to", description="Not included. Default: now.")] = None,
    daily: Annotated[bool, Query(description="Add each item's cost on each day.")] = False,
    limit: Annotated[int | None, Query(ge=1, le=10**9, description="The rest become one item, `(others)`.")] = None,
) -> CostQuery:
    return CostQuery("node_type", start, end, daily, limit)


Asked = Annotated[CostQuery, Depends(_question)]
Accept = Annotated[str, Header(include_in_schema=False)]


@router.get(f"{CLUSTER_PATH}/costs", response_model=Costs, responses=_CSV, summary="Get what a cluster has cost")
async def get_costs(
    call: Call, asked: Asked, by: Annotated[Grouping, LOWER_CASE] = "node_type", accept: Accept = ""
) -> Response:
    """A machine costs from `ALLOCATED` to `TERMINATED`, at the `hourly_cost` of that time.
    `Accept: text/csv` gives CSV.
    """
    await _catch_up(call.runtime.store, call.cluster, await call.read(_is_behind))
    asked = replace(asked, by=by)
    costs = await call.read(lambda view: report(view.db, view.settings, view.now, [view.cluster], asked))
    return _reply(costs, by, accept)


@router.get("/v1/costs", response_model=Costs, responses=_CSV, summary="Get what all clusters have cost")
async def get_all_costs(
    call: Call, asked: Asked, by: Annotated[FleetGrouping, LOWER_CASE] = "cluster", accept: Accept = ""
) -> Response:
    """Those that this token may see, including any that were removed."""
    store, asked = call.runtime.store, replace(asked, by=by)
    current = await _caught_up_clusters(call, call.may_see)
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

    await _caught_up_clusters(call, wanted)
    corrected = await repricing.correct_price(call.runtime.store, correction, wanted, call.caller.name)
    log.info("price_corrected", caller=call.caller.name, **correction.model_dump(), clusters=corrected.clusters)
    return corrected


@router.get(f"{CLUSTER_PATH}/waste", response_model=Waste, summary="List idle and leaked machines, the dearest first")
async def get_waste(call: Call, paging: Ranked) -> Response:
    def read(view: View) -> Waste:
        items, cursor = paging.cut(everything := wasted_machines(view))
        total = round(sum(machine.cost or 0 for machine in everything), 4)
        return Waste(items=items, next_cursor=cursor, total=total, currency=view.settings.currency)

    await _catch_up(call.runtime.store, call.cluster, await call.read(_is_behind))
    return await call.reply(read)


async def _caught_up_clusters(call: CallContext, wanted: Callable[[str], bool]) -> list[str]:
    """Update the ledgers of the clusters that are not archived, and return their names. The others' are complete."""
    store = call.runtime.store
    names = list(filter(wanted, await store.cluster_names()))
    for name in filter(None, await call.read_each(names, lambda view: view.cluster if _is_behind(view) else None)):
        await _catch_up(store, name, behind=True)
    return names


def _is_behind(view: View) -> bool:
    return LedgerCursor.load(view).is_behind(view)


async def _catch_up(store: Store, cluster: str, behind: bool) -> None:
    """Enter the latest updates now, so that the reader need not wait for a worker to do so."""
    # If this fails, as on a full disk, the reply says `catching_up`.
    with suppress(ServiceError):
        for _ in range(_CATCH_UP_STEPS * behind):
            if not await store.write(cluster, update_ledger):
                return


def _reply(costs: Costs, by: FleetGrouping, accept: str) -> Response:
    if "text/csv" not in accept.lower():
        return Response(costs.model_dump_json(), media_type="application/json", headers={"Vary": "Accept"})
    text = io.StringIO()
    sheet = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    sheet.writerow((by, "cost", "node_hours", "gpu_hours", "currency", *_UNCERTAIN))
    for item in costs.items:
        key = item.key if by == "day" else _as_text(item.key)
        # A cost that is not known is not 0.
        cost = "" if item.unpriced_hours and item.unpriced_hours >= item.node_hours else item.cost
        uncertain = (getattr(item, name) for name in _UNCERTAIN)
        sheet.writerow((key, cost, item.node_hours, item.gpu_hours, _as_text(costs.currency or ""), *uncertain))
    # By the byte order mark, Excel knows that it is UTF-8.
    return Response(text.getvalue().encode("utf-8-sig"), media_type="text/csv", headers={"Vary": "Accept"})


def _as_text(text: str) -> str:
    return f"'{text}" if _NOT_TEXT.match(text) else text
