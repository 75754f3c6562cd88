"""Store what a cluster's GCS shows, and answer with what is to be done about it."""

from dataclasses import replace
from functools import partial

import structlog

from nodekeeper.protocol.claims import Failed
from nodekeeper.protocol.exchange import ClusterReport, DesiredState, Head, LiveGroup
from nodekeeper.protocol.watches import WatchRules
from schemas.errors import Code
from schemas.operations import Failure
from service.clusters.capabilities import Capabilities
from service.clusters.facts import GcsHealth, Totals
from service.clusters.left_out import note_left_out
from service.clusters.nodes import record_nodes
from service.costs.usage import enter_nodes, enter_past_uses
from service.database.change import Change, View, read_counters
from service.database.store import Store
from service.demand.delivery import changed_constraint
from service.demand.pusher import Pusher
from service.demand.sums import follow_idle_workers
from service.errors import ServiceError, Unavailable
from service.health.findings import follow_nodes
from service.interruptions.watch_rules import watch_rules
from service.savings.bookkeeping import update_savings
from service.steering.advice import announce_changes
from service.steering.moves import follow_moves
from service.updates.gcs_notices import take_gcs_notices
from service.updates.heads import require_head
from service.waiting.records import changed_backlog
from service.worker_groups.work import fail_groups, live_groups

log = structlog.get_logger()


async def exchange(
    store: Store, pusher: Pusher, report: ClusterReport, owners_had_time: bool, session: str | None
) -> DesiredState:
    """`session` is the id of the head whose agent is calling, or None for the service's own GCS poller."""

    def look(view: View) -> tuple[bool, list[LiveGroup], str, WatchRules]:
        if session is not None:
            require_agent(view, session)
        return _is_news(view, report), live_groups(view), read_counters(view).uid, watch_rules(view)

    cluster, taken = report.cluster, []
    news, groups, uid, rules = await store.read(cluster, look)
    if report.notices:
        taken = await store.write(cluster, partial(take_gcs_notices, notices=report.notices), priority="urgent")
    if news:
        await store.write(cluster, lambda change: _store_report(change, report))
    desired = await _desired_state(store, pusher, report, groups, owners_had_time)
    return replace(desired, notices_taken=taken, record=uid, watch_rules=rules)


def require_agent(view: View, session: str) -> None:
    require_head(view, session)
    if not Capabilities(view).by_agent:
        raise ServiceError(Code.WRONG_STATE, "The cluster has a gcs_address, so the service watches it, and no agent.")


async def _desired_state(
    store: Store, pusher: Pusher, report: ClusterReport, groups: list[LiveGroup], owners_had_time: bool
) -> DesiredState:
    """Until owners have had time to renew after an outage, their requests must not leave the constraint."""
    cluster, head = report.cluster, report.head
    active = store.settings.cluster(cluster).active
    if isinstance(head, Failed):
        requests = await store.read(cluster, lambda view: read_counters(view).stored_requests)
        return DesiredState(settled=not (active and (requests or groups)))
    if not active:
        slot = await pusher.withdraw(head.slot)
        return DesiredState(slot, settled=slot.rewrite is None)
    if not owners_had_time:
        return DesiredState(None, groups)
    try:
        slot = await pusher.push(head, report)
    except Unavailable:
        raise
    except Exception:
        # Still return the worker groups, so that the poller goes on checking them.
        log.exception("push_failed", cluster=cluster)
        return DesiredState(None, groups)
    # Not settled while there is a constraint: if a job overwrote it, Ray would release the reserved nodes.
    return DesiredState(slot, groups, settled=not (groups or slot.rewrite or head.slot.bundles))


def _is_news(view: View, report: ClusterReport) -> bool:
    told = (report.nodes, report.lost, report.swept, report.past_uses, report.left_out)
    if any(told) or _new_health(view, report.head):
        return True
    head, backlog = report.head, report.backlog
    if isinstance(head, Failed):
        return False
    if _totals(head) != Totals.load(view) or changed_constraint(view, head.slot):
        return True
    return bool(backlog and changed_backlog(view, backlog, head.session_name))


def _store_report(change: Change, report: ClusterReport) -> None:
    head = report.head
    if health := _new_health(change, head):
        _record_health(change, health)
    if nodes := report.nodes:
        enter_nodes(change, nodes.changed, gone=record_nodes(change, nodes), whole=nodes.gone is None)
        follow_idle_workers(change)
        if follow_nodes(change, nodes.changed):
            announce_changes(change)
            follow_moves(change)
        change.visit_by(update_savings(change))
    if report.past_uses:
        enter_past_uses(change, report.past_uses)
    if report.left_out:
        note_left_out(change, report.left_out)
    if isinstance(head, Head):
        if (totals := _totals(head)) != Totals.load(change):
            totals.save(change)
            change.emit("resources.updated", {"total": totals.resources})
        if constraint := changed_constraint(change, head.slot):
            constraint.save(change)
        if report.backlog and (backlog := changed_backlog(change, report.backlog, head.session_name)):
            backlog.save(change)
    if report.lost:
        fail_groups(change, report.lost)
    if report.swept:
        change.emit("worker_group.swept", {"count": len(report.swept), "names": report.swept[:100]})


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
    if change.counters.ended_at is not None and error:
        # The head has said that it is stopping, so an unreachable GCS is expected, and emits no event.
        health.save(change)
        return
    if error:
        change.emit("gcs.unreachable", {"error": error.model_dump()})
    elif GcsHealth.load(change).error:
        change.emit("gcs.reachable", {})
    change.wake("agent")
    health.save(change)
    (log.warning if error else log.info)("gcs_health", cluster=change.cluster, error=error and error.message)
