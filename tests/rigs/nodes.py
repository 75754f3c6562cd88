"""Ray's nodes, as a GCS poller reports them."""

from functools import partial

from nodekeeper.protocol.exchange import ClusterReport, Head, NodeChanges, SeenJob, SeenNode, SeenWork, Slot
from service.dispatch.exchange import _store_report
from tests.rigs.service import CLUSTER
from tests.rigs.updates import node_id


def busy(name, total=None, used=None, is_head=False, **actors):
    """Each keyword is an owner, who has one job with that many actors on the node."""
    work = SeenWork([SeenJob(f"job-{owner}", owner, {"Actor": n} if n else {}) for owner, n in actors.items()])
    owners = {owner: 1 / len(actors) for owner in actors}
    resources = total or {}, used or {}
    return SeenNode(node_id(name), "RUNNING", f"vm-{name}", is_head, *resources, {}, [], 0, owners, work=work)


def idle(name, seconds=0):
    return SeenNode(node_id(name), "IDLE", f"vm-{name}", False, {}, {}, {}, [], seconds)


def show_nodes(service, *nodes, gone=(), cluster=CLUSTER):
    head = Head("session", Slot([], written=False, signed=False), {}, {})
    report = ClusterReport(cluster, head, NodeChanges(list(nodes), [node_id(name) for name in gone]))
    service.write(partial(_store_report, report=report), cluster)
