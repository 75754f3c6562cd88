"""The processes that share this database, each with its config and its clock."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from schemas.errors import Code
from service.clusters.tables import processes
from service.config.outline import Outline
from service.database.bulk import upsert_rows
from service.database.statements import select_rows
from service.database.store import Store
from service.errors import Unavailable

# One that was killed counts for this long, in which its supervisor may have started it again.
_PRESENT_SECONDS = 30
_OUTLINES_KEPT = 16


class Peer(NamedTuple):
    id: str
    # For people: its host and process id.
    label: str
    works: bool
    seen_at: float
    # How far its machine's clock is ahead of the database's.
    skew: float
    skewed_since: float | None
    configured_at: float
    digest: str


_PRESENT = select(*(processes.c[name] for name in Peer._fields)).where(processes.c.seen_at > bindparam("since"))
_OUTLINE = select(processes.c.outline).where(processes.c.digest == bindparam("digest")).limit(1)
_RENEW = processes.update().where(processes.c.id == bindparam("own"), processes.c.digest == bindparam("own_digest"))
_outlines: dict[str, Outline] = {}


def announce(db: Connection, own: Peer, outline: Outline) -> None:
    """The outline may be large, so it is written only when it has changed."""
    news = {"seen_at": own.seen_at, "skew": own.skew, "skewed_since": own.skewed_since}
    if not db.execute(_RENEW, {"own": own.id, "own_digest": own.digest, **news}).rowcount:
        upsert_rows(db, processes, [(*own, outline.model_dump_json())])
        # Without a wait, as a frozen process may hold its own row.
        gone = select(processes.c.id).where(processes.c.seen_at <= own.seen_at - _PRESENT_SECONDS)
        db.execute(processes.delete().where(processes.c.id.in_(gone.with_for_update(skip_locked=True))))


def withdraw(db: Connection, own_id: str) -> None:
    db.execute(processes.delete().where(processes.c.id == own_id))


def present_peers(db: Connection, now: float) -> list[Peer]:
    """This process is among them."""
    return sorted(Peer(*row) for row in select_rows(db, _PRESENT, since=now - _PRESENT_SECONDS))


def outline_of(db: Connection, peer: Peer) -> Outline:
    if (outline := _outlines.get(peer.digest)) is None:
        if not (rows := select_rows(db, _OUTLINE, digest=peer.digest)):
            # It has just gone, or reloaded.
            return Outline()
        if len(_outlines) >= _OUTLINES_KEPT:
            _outlines.clear()
        outline = _outlines[peer.digest] = Outline.model_validate_json(rows[0][0])
    return outline


async def refer_to_peers(store: Store, clusters: Collection[str]) -> None:
    """For clusters that our config lacks. If it is behind a peer's, the caller must be told to ask again."""

    def accepted_elsewhere(db: Connection) -> list[str]:
        outlines = [outline_of(db, peer) for peer in present_peers(db, store.clock())]
        return [name for name in clusters if any(outline.cluster(name) for outline in outlines)]

    for name in await store.query(accepted_elsewhere, "urgent"):
        detail = f"cluster: {name!r} is in another replica's config, but not in this one's. Send the request again."
        raise Unavailable(Code.CONFIG_DIFFERS, detail)


def workers_differ_on(db: Connection, now: float, cluster: str) -> bool:
    """Whether it matters which replica does the cluster's work."""
    return len({outline_of(db, peer).cluster(cluster) for peer in present_peers(db, now) if peer.works} - {None}) > 1
