"""What the reports of costs and of savings share: their period, a ledger that is up to date, and CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Header, Query, Response
from pydantic import BaseModel

from api.calls import CallContext
from api.parameters import Moment
from service.costs.ledger_updates import update_ledger
from service.costs.records import LedgerCursor
from service.database.change import View
from service.database.store import Store
from service.errors import ServiceError

Start = Annotated[Moment | None, Query(alias="from", description="A time, or a UTC date. Default: 30 days.")]
End = Annotated[Moment | None, Query(alias="to", description="Not included. Default: now.")]
Accept = Annotated[str, Header(include_in_schema=False)]
CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
_CATCH_UP_STEPS = 10
# A spreadsheet would read these as a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(r"[\s=+\-@\d.'\uff1d\uff0b\uff0d\uff20]|(?i:true|false)$")


async def catch_up(call: CallContext) -> None:
    """Enter the latest updates now, so that the reader need not wait for a worker to do so."""
    if await call.read(_is_behind):
        await _catch_up(call.runtime.store, call.cluster)


async def caught_up_clusters(call: CallContext, wanted: Callable[[str], bool]) -> list[str]:
    """Update the ledgers of the clusters that are not archived, and return their names. The others' are complete."""
    store = call.runtime.store
    names = list(filter(wanted, await store.cluster_names()))
    for name in filter(None, await call.read_each(names, lambda view: view.cluster if _is_behind(view) else None)):
        await _catch_up(store, name)
    return names


def _is_behind(view: View) -> bool:
    return LedgerCursor.load(view).is_behind(view)


async def _catch_up(store: Store, cluster: str) -> None:
    # If this fails, as on a full disk, the reply says `catching_up`.
    with suppress(ServiceError):
        for _ in range(_CATCH_UP_STEPS):
            if not await store.write(cluster, update_ledger):
                return


def wants_csv(accept: str) -> bool:
    return "text/csv" in accept.lower()


def json_reply(report: BaseModel) -> Response:
    return Response(report.model_dump_json(), media_type="application/json", headers={"Vary": "Accept"})


def csv_reply(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Response:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows((headings, *rows))
    # By the byte order mark, Excel knows that it is UTF-8.
    return Response(text.getvalue().encode("utf-8-sig"), media_type="text/csv", headers={"Vary": "Accept"})


def as_text(text: str) -> str:
    return f"'{text}" if _NOT_TEXT.match(text) else text
