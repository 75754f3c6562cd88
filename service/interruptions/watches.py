"""Whether each worker's `nodekeeper-watch` runs, and can read its cloud's notices."""

from nodekeeper.protocol.watches import Blindness
from schemas.fields import format_time
from schemas.interruptions import Watches, WatchState, WorkerWatch
from service.clusters.capabilities import Capabilities
from service.clusters.nodes import KnownNode, all_nodes
from service.clusters.state import absence_of, ended_since
from service.database.change import View
from service.database.paging import Paging
from service.instances.queries import load_instances

# On KubeRay the client is installed while Ray starts, and a first report takes up to a minute to be fetched.
_FIRST_REPORT_SECONDS = 120
_ORDER: tuple[WatchState, ...] = ("blind", "missing", "watching")
_OR_SEND = "Or send the cloud's notices to POST /v1/interruptions."
_REMEDIES = {
    "aws": "On EKS, or in Docker without the host's network, give the machines a metadata hop limit of 2 "
    "(HttpPutResponseHopLimit in their launch template; httpPutResponseHopLimit for Karpenter). Check too that their "
    f"metadata endpoint is enabled, and that no network policy blocks 169.254.169.254. {_OR_SEND}",
    "gcp": "On GKE, Workload Identity hides a machine's notices from its pods. Give the worker pods hostNetwork: true, "
    "or a node pool with --workload-metadata=GCE_METADATA; with either, they use the node's service account. "
    f"Elsewhere, check that they can reach metadata.google.internal. {_OR_SEND}",
    "azure": "Let the workers reach 169.254.169.254. On AKS, a network policy or the cluster's IMDS restriction keeps "
    f"pods from it, unless they have hostNetwork: true. {_OR_SEND}",
}
_THROTTLED = (
    "The metadata service limits the requests of a whole machine. Find what else on it asks so often, "
    "or run fewer and larger worker pods on each."
)
_LOG = "/tmp/nodekeeper-UID/watch.log"
_NEVER_REPORTED = (
    "Attach the cluster with --cloud aws, gcp or azure; workers that start after that run the watch. "
    f"If you have, check that the client is installed and up to date on this worker and the head, and read {_LOG} here."
)
_FELL_SILENT = f"Read {_LOG} on this worker. Then start nodekeeper-watch there again, or drain the node."


def remedy_for(cloud: str, blind: Blindness) -> str:
    return _THROTTLED if blind.cause == "throttled" else _REMEDIES[cloud]


def list_watches(view: View, paging: Paging) -> Watches:
    can = Capabilities(view)
    # Otherwise our copy of the node table is no longer kept up.
    known = (can.direct or (can.by_agent and not absence_of(view))) and ended_since(view) is None
    workers = [node for node in all_nodes(view) if not node.detail.is_head] if known else []
    workers.sort(key=lambda node: (_ORDER.index(_state(node, view.now)), node.detail.cloud_instance_id, node.node_id))
    shown, cursor = paging.cut(workers)
    records = load_instances(view, {node.detail.cloud_instance_id for node in shown}, by="cloud_instance_id")
    types = {record.cloud_instance_id: record.instance_type for record in sorted(records, key=lambda r: r.position)}
    items = [_present(node, types.get(node.detail.cloud_instance_id), view.now) for node in shown]
    return Watches(items=items, next_cursor=cursor)


def _state(node: KnownNode, now: float) -> WatchState:
    if report := node.detail.watch:
        return "blind" if report.blind else "watching"
    overdue = node.detail.watch_since is not None or now - node.detail.first_seen_at > _FIRST_REPORT_SECONDS
    return "missing" if overdue else "watching"


def _present(node: KnownNode, node_type: str | None, now: float) -> WorkerWatch:
    state, report, detail, remedy = _state(node, now), node.detail.watch, None, None
    if report and report.blind:
        detail, remedy = report.blind.detail, remedy_for(report.cloud, report.blind)
    elif not report and node.detail.watch_since is not None:
        detail, remedy = f"Its watch was found to have stopped at {format_time(node.detail.watch_since)}.", _FELL_SILENT
    elif state == "missing":
        detail, remedy = "No watch has reported for this node.", _NEVER_REPORTED
    elif not report:
        detail = "The node has just joined, and its watch has yet to report."
    return WorkerWatch(
        cloud_instance_id=node.detail.cloud_instance_id or None,
        ray_node_id=node.node_id,
        node_type=node_type,
        state=state,
        cloud=report.cloud if report else None,
        detail=detail,
        remedy=remedy,
    )
