"""Loading, saving and listing notices."""

from collections.abc import Collection, Iterable
from dataclasses import astuple

from sqlalchemy import bindparam, select

from schemas.interruptions import Interruption, InterruptionPage
from service.clusters.facts import Fact
from service.database.bulk import upsert_rows
from service.database.change import Change, View
from service.database.paging import Paging
from service.database.statements import among_keys, select_in
from service.interruptions.rules import NoticeRecord
from service.interruptions.tables import interruptions

_BY = {
    column: select(interruptions).where(
        interruptions.c.cluster == bindparam("cluster"), among_keys(interruptions.c[column])
    )
    for column in ("instance_id", "event_id")
}


class HeadNotice(Fact):
    key = "head_notice"

    cloud_instance_id: str | None = None
    at: float = 0


def load_notices(view: View, keys: Collection[str], by: str = "instance_id") -> list[NoticeRecord]:
    return [NoticeRecord(*row) for row in select_in(view.db, _BY[by], view.cluster, keys)]


def save_notices(change: Change, notices: Iterable[NoticeRecord]) -> None:
    upsert_rows(change.db, interruptions, [astuple(notice) for notice in notices])


def list_interruptions(view: View, paging: Paging) -> InterruptionPage:
    query = select(interruptions).where(interruptions.c.cluster == view.cluster)
    rows, cursor = paging.fetch(view.db, query, interruptions.c.position)
    return InterruptionPage(items=[Interruption.model_validate(row) for row in rows], next_cursor=cursor)
