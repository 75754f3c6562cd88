"""Which replicas are alive, and which duties each could take."""

from collections import defaultdict
from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import Connection, bindparam, exists, func, select

from service.clusters.gaps import note_service_is_back
from service.clusters.tables import offers, replicas
from service.database.batches import PerCluster
from service.database.bulk import insert_rows, upsert_rows
from service.database.change import View
from service.database.engine import lock
from service.database.statements import select_rows


class Duty(NamedTuple):
    """Work for one replica: a GCS's polls ("watch"), a webhook or a catalog. "cut_off" marks an unreachable GCS."""

    kind: Literal["watch", "webhook", "catalog", "cut_off"]
    name: str


_RENEW = replicas.update().where(replicas.c.id == bindparam("replica"), replicas.c.until > bindparam("now"))
_LIVE = select(replicas.c.id, replicas.c.edition).where(replicas.c.until > bindparam("now"))
_POLLED = PerCluster(
    select(func.max(replicas.c.until))
    .join_from(offers, replicas, offers.c.replica == replicas.c.id)
    .where(offers.c.kind == "watch"),
    offers.c.name,
    grouped=True,
)


def join(db: Connection, replica: str, edition: int, duties: Collection[Duty], now: float, until: float) -> None:
    """Take a lease, and publish offers. An expired offer stays until replaced, to show when its duty was last done."""
    lock(db, "replicas")
    note_service_is_back(db, now)
    former = f"{replica}/{now}"
    upsert_rows(db, replicas, [(replica, until, edition), (former, now, 0)])
    over = select(replicas.c.id).where((replicas.c.until <= now) | (replicas.c.id == replica))
    db.execute(offers.delete().where(offers.c.kind == "cut_off", offers.c.replica.in_(over)))
    db.execute(offers.update().where(offers.c.replica == replica).values(replica=former))
    ended = select(offers).where(offers.c.replica.in_(over))
    if replaced := [dict(row._mapping) for row in db.execute(ended) if (row.kind, row.name) in duties]:
        db.execute(offers.delete().where(*(column == bindparam(column.name) for column in offers.c)), replaced)
    insert_rows(db, offers, [(*duty, replica) for duty in duties])
    db.execute(replicas.delete().where(replicas.c.until <= now, ~exists().where(offers.c.replica == replicas.c.id)))


def renew(db: Connection, replica: str, now: float, until: float) -> bool:
    """False if the lease has lapsed, so that the replica must join again."""
    return bool(db.execute(_RENEW, {"replica": replica, "now": now, "until": until}).rowcount)


def live_editions(db: Connection, now: float) -> dict[str, int]:
    return dict(select_rows(db, _LIVE, now=now))


def offers_of(db: Connection, replica_ids: Collection[str]) -> dict[Duty, list[str]]:
    offered = defaultdict(list)
    for kind, name, replica in db.execute(select(offers).where(offers.c.replica.in_(replica_ids))):
        offered[Duty(kind, name)].append(replica)
    return offered


def last_polled(view: View) -> float | None:
    """The end of the latest lease of any replica that offered to poll this cluster's GCS."""
    return next((until for (until,) in view.rows(_POLLED)), None)
