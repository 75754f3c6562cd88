"""A notice that names no cluster: find its machines among those that the sender may reach."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import Connection, bindparam, select, union_all

from schemas.interruptions import NoticeOutcome, NoticeResult
from service.clusters.peers import refer_to_peers
from service.database.statements import select_rows
from service.database.store import Store
from service.instances.rules import FINISHED
from service.instances.tables import instances
from service.interruptions.notices import Irrelevant, Message, read_notices
from service.interruptions.tables import interruptions
from service.updates.notices import record_notices

_NOBODYS = "No cluster that this token may reach has an instance with that cloud instance id or host id."
_RECORDS = select(instances.c.status_since, instances.c.cluster, instances.c.status).where(
    instances.c.superseded_by.is_(None)
)
_ON_MACHINE = union_all(
    *(
        _RECORDS.where(instances.c[name] == bindparam("machine"))
        for name in ("cloud_instance_id", "host_id", "host_instance_id")
    )
)


async def route_notice(
    store: Store, body: Any, sender: str | None, may_reach: Callable[[str], bool], actor: str
) -> NoticeResult:
    messages, settings = read_notices(body, store.clock(), sender), store.settings

    unserved: set[str] = set()

    def allowed(cluster: str) -> bool:
        if may_reach(cluster) and not settings.serves(cluster):
            unserved.add(cluster)
        return may_reach(cluster) and cluster not in unserved

    found = await store.query(lambda db: [_clusters_meant(db, message, allowed) for message in messages], "urgent")
    by_cluster, ignored = defaultdict(list), []
    for message, clusters in zip(messages, found, strict=True):
        for cluster in clusters:
            by_cluster[cluster].append(message)
        if not clusters:
            reason = message.reason if isinstance(message, Irrelevant) else _NOBODYS
            ignored.append(NoticeOutcome(cloud_instance_id=message.machine, outcome="ignored", reason=reason))
    results = await asyncio.gather(
        *(
            store.write(cluster, partial(record_notices, messages=own), actor=actor, priority="urgent")
            for cluster, own in by_cluster.items()
        )
    )
    if unserved:
        # The sender will retry, and what was stored above then counts as a harmless duplicate.
        await refer_to_peers(store, unserved)
    return NoticeResult(items=[*(item for result in results for item in result.items), *ignored])


def _clusters_meant(db: Connection, message: Message, allowed: Callable[[str], bool]) -> list[str]:
    if isinstance(message, Irrelevant):
        return []
    if message.machine is None:
        noticed = select(interruptions.c.cluster).where(interruptions.c.event_id == (message.event_id or ""))
        return sorted(filter(allowed, set(db.execute(noticed).scalars())))
    rows = sorted(row for row in select_rows(db, _ON_MACHINE, machine=message.machine) if allowed(row[1]))
    # A machine may host pods of several clusters. Tell those with live pods, or else the last that had one.
    live = {cluster for _, cluster, status in rows if status not in FINISHED}
    return sorted(live) or [cluster for _, cluster, _ in rows[-1:]]
