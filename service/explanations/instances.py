"""Instances as callers see them: their records, with what Ray is doing to their nodes."""

from schemas.instances import InstanceDetail, InstancePage, JobOnNode, NodeWork
from service.clusters.capabilities import Capabilities
from service.clusters.nodes import load_nodes
from service.database.change import View
from service.database.paging import Paging
from service.instances.history import read_history, read_lineage
from service.instances.queries import InstanceFilter, page_of_instances, require_instance
from service.instances.rules import JOINED, InstanceRecord
from service.interruptions.draining import present_instance, present_instances


def list_instances(view: View, wanted: InstanceFilter, paging: Paging) -> InstancePage:
    records, cursor = page_of_instances(view, wanted, paging)
    return InstancePage(items=present_instances(view, records), next_cursor=cursor)


def describe_instance(view: View, instance_id: str, history_cursor: int | None = None) -> InstanceDetail:
    record = require_instance(view, instance_id)
    history, cursor = read_history(view, record, history_cursor)
    return InstanceDetail(
        **dict(present_instance(view, record)),
        work=_work(view, record),
        history=history,
        history_cursor=cursor,
        lineage=read_lineage(view, record),
    )


def _work(view: View, record: InstanceRecord) -> NodeWork | None:
    if record.superseded_by or record.status not in JOINED or not (record.ray_node_id and Capabilities(view).polls_gcs):
        return None
    for node in load_nodes(view, [record.ray_node_id]):
        work = node.detail.work
        jobs = work and [JobOnNode(job_id=job.job_id, owner=job.owner or None, actors=job.actors) for job in work.jobs]
        total, used = _shown(node.detail.total), _shown(node.detail.used)
        return NodeWork(total=total, used=used, jobs=jobs, cut=bool(work and work.cut))
    return None


def _shown(resources: dict[str, float]) -> dict[str, float]:
    """Without Ray's markers of a node, and without the object store, whose use is not reported."""
    return {name: n for name, n in resources.items() if not name.startswith("node:") and name != "object_store_memory"}
