"""The processes that share this database, each with its config and its clock."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from schemas.errors import Code
from service.clusters.tables import processes
from service.config.digests import ConfigDigests
from service.database.bulk import upsert_rows
from service.database.statements import select_rows
from service.database.store import Store
from service.errors import Unavailable

# A killed process still counts for this long, by when it may have been restarted.
_PRESENT_SECONDS = 30
_DIGESTS_KEPT = 16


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
_DIGESTS = select(processes.c.outline).where(processes.c.digest == bindparam("digest")).limit(1)
_RENEW = processes.update().where(processes.c.id == bindparam("own"), processes.c.digest == bindparam("own_digest"))
_known_digests: dict[str, ConfigDigests] = {}


def announce(db: Connection, own: Peer, digests: ConfigDigests) -> None:
    """Record that this process is alive. Its config's digests may be large, so they are written only on a change."""
    news = {"seen_at": own.seen_at, "skew": own.skew, "skewed_since": own.skewed_since}
    if not db.execute(_RENEW, {"own": own.id, "own_digest": own.digest, **news}).rowcount:
        upsert_rows(db, processes, [(*own, digests.model_dump_json())])
        # Skip locked rows, as a frozen process may hold the lock on its own.
        gone = select(processes.c.id).where(processes.c.seen_at <= own.seen_at - _PRESENT_SECONDS)
        db.execute(processes.delete().where(processes.c.id.in_(gone.with_for_update(skip_locked=True))))


def withdraw(db: Connection, own_id: str) -> None:
    db.execute(processes.delete().where(processes.c.id == own_id))


def present_peers(db: Connection, now: float) -> list[Peer]:
    """This process is among them."""
    return sorted(Peer(*row) for row in select_rows(db, _PRESENT, since=now - _PRESENT_SECONDS))


def digests_of(db: Connection, peer: Peer) -> ConfigDigests:
    if (digests := _known_digests.get(peer.digest)) is None:
        if not (rows := select_rows(db, _DIGESTS, digest=peer.digest)):
            # It has just gone, or reloaded.
            return ConfigDigests()
        if len(_known_digests) >= _DIGESTS_KEPT:
            _known_digests.clear()
        digests = _known_digests[peer.digest] = ConfigDigests.model_validate_json(rows[0][0])
    return digests


async def refer_to_peers(store: Store, clusters: Collection[str]) -> None:
    """Raise a 503 if a peer's config has one of these clusters that ours lacks, so that the caller retries."""

    def accepted_elsewhere(db: Connection) -> list[str]:
        all_digests = [digests_of(db, peer) for peer in present_peers(db, store.clock())]
        return [name for name in clusters if any(digests.cluster(name) for digests in all_digests)]

    for name in await store.query(accepted_elsewhere, "urgent"):
        detail = f"cluster: {name!r} is in another replica's config, but not in this one's. Send the request again."
        raise Unavailable(Code.CONFIG_DIFFERS, detail)


def workers_differ_on(db: Connection, now: float, cluster: str) -> bool:
    """Whether the replicas that run workers have different configs for this cluster."""
    return len({digests_of(db, peer).cluster(cluster) for peer in present_peers(db, now) if peer.works} - {None}) > 1
