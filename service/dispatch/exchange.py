"""Store what a cluster's GCS shows, and answer with what is to be done about it."""

import structlog

from nodekeeper.seam.claims import Failed
from nodekeeper.seam.exchange import Head, Orders, Sighting
from schemas.operations import Failure
from service.clusters.facts import GcsHealth, Totals, read_counters
from service.clusters.nodes import record_nodes
from service.database.change import Change, View
from service.database.store import Store
from service.demand.pusher import Pusher
from service.errors import Unavailable
from service.worker_groups.work import fail_groups, live_groups

log = structlog.get_logger()


async def exchange(store: Store, pusher: Pusher, sighting: Sighting, owners_had_time: bool) -> Orders:
    """Until owners have had time to renew after an outage, their requests must not leave the constraint."""
    cluster, head = sighting.cluster, sighting.head
    news, groups = await store.read(cluster, lambda view: (_is_news(view, sighting), live_groups(view)))
    if news:
        await store.write(cluster, lambda change: _take_in(change, sighting))
    active = store.settings.cluster(cluster).active
    if isinstance(head, Failed):
        requests = await store.read(cluster, lambda view: read_counters(view).stored_requests)
        return Orders(settled=not (active and (requests or groups)))
    if not active:
        slot = await pusher.step_aside(head.slot)
        return Orders(slot, settled=slot.rewrite is None)
    if not owners_had_time:
        return Orders(None, groups)
    try:
        slot = await pusher.push(head, sighting)
    except Unavailable:
        raise
    except Exception:
        # Such as a job's request that is over the cluster's limits. Its worker groups must still be tended.
        log.exception("push_failed", cluster=cluster)
        return Orders(None, groups)
    # A job may overwrite the constraint at any moment, and Ray would then let the reserved nodes go.
    return Orders(slot, groups, settled=not (groups or slot.rewrite or head.slot.bundles))


def _is_news(view: View, sighting: Sighting) -> bool:
    if sighting.nodes or sighting.lost or sighting.swept or _new_health(view, sighting.head):
        return True
    return isinstance(sighting.head, Head) and _totals(sighting.head) != Totals.load(view)


def _take_in(change: Change, sighting: Sighting) -> None:
    head = sighting.head
    if health := _new_health(change, head):
        _record_health(change, health)
    if sighting.nodes:
        record_nodes(change, sighting.nodes)
    if isinstance(head, Head) and (totals := _totals(head)) != Totals.load(change):
        totals.save(change)
        change.emit("resources.updated", {"total": totals.resources})
    if sighting.lost:
        fail_groups(change, sighting.lost)
    if sighting.swept:
        change.emit("worker_group.swept", {"count": len(sighting.swept), "names": sighting.swept[:100]})


def _totals(head: Head) -> Totals:
    return Totals(resources=head.resources, head=head.own_resources)


def _new_health(view: View, head: Head | Failed) -> GcsHealth | None:
    known = GcsHealth.load(view)
    error = Failure(code=head.code, message=head.message) if isinstance(head, Failed) else None
    session_name = (head.session_name if isinstance(head, Head) else "") or known.session_name
    same_session = session_name == known.session_name
    if known.since is not None and same_session and (known.error and known.error.code) == (error and error.code):
        return None
    session_since = known.session_since if same_session else view.now
    return GcsHealth(since=view.now, error=error, session_name=session_name, session_since=session_since)


def _record_health(change: Change, health: GcsHealth) -> None:
    error = health.error
    if error:
        change.emit("gcs.unreachable", {"error": error.model_dump()})
    elif GcsHealth.load(change).error:
        change.emit("gcs.reachable", {})
    health.save(change)
    (log.warning if error else log.info)("gcs_health", cluster=change.cluster, error=error and error.message)
