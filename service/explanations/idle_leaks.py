"""Machines on which Ray has idled for long, with nothing to keep them."""

from collections import Counter

from nodekeeper.base.durations import format_duration
from nodekeeper.protocol.shapes import Shape
from service.clusters.facts import cluster_limits
from service.clusters.nodes import KnownNode, idle_nodes
from service.database.change import View
from service.demand.capacity import NodeSize
from service.demand.sums import read_sums
from service.explanations.overdue import CHECK_CLOUD
from service.explanations.survey import Survey
from service.instances.queries import live_counts, load_instances
from service.instances.rules import JOINED, InstanceRecord

_IDLE_LEAK_SECONDS = 3_600


def survey_idle_leaks(survey: Survey, only_live: bool = False) -> None:
    view, now = survey.view, survey.known_until
    idle = idle_nodes(survey.as_last_known, before=now - _IDLE_LEAK_SECONDS)
    idle = [node for node in idle if not node.detail.is_head and node.detail.cloud_instance_id]
    if not idle:
        return
    records = load_instances(view, {node.detail.cloud_instance_id for node in idle}, by="cloud_instance_id")
    latest = {record.cloud_instance_id: record for record in sorted(records, key=lambda r: (r.live, r.position))}
    unmet, spare = read_sums(view).counts.copy(), Counter(view.config.steering.kept_free if view.config.active else {})
    for node in idle:
        machine, span = node.detail.cloud_instance_id, format_duration(now - node.since)
        record = latest.get(machine)
        about = survey.about(record) if record else {"cloud_instance_id": machine}
        if not (record and record.live):
            if only_live:
                continue
            detail = f"{machine} has run Ray unused for {span}, and the autoscaler has no live record of it."
            survey.add("suspected_leak", node.since, detail, CHECK_CLOUD, **about)
        elif record.status == "RAY_RUNNING" and not (
            _may_idle(view, record, now - node.since) or meets_request(node, unmet) or is_spare(node, spare)
        ):
            detail = f"{machine} has been idle for {span}, with no request, protection or minimum to keep it."
            survey.add(
                "suspected_leak",
                node.since,
                detail,
                "Read its holds, and drain it if it is not wanted.",
                **about,
            )


def meets_request(node: KnownNode, unmet: Counter[Shape]) -> bool:
    """Whether a request may be keeping the node. One bundle accounts for one node."""
    machine = NodeSize.of(node.detail.total, node.detail.labels, declared=False)
    shape = next((shape for shape, count in unmet.items() if count and machine.room_for(shape)), None)
    if shape is not None:
        unmet[shape] -= 1
    return shape is not None


def is_spare(node: KnownNode, spare: Counter[str]) -> bool:
    wanted = any(spare[name] > 0 for name in node.detail.total)
    spare.subtract(node.detail.total if wanted else {})
    return wanted


def _may_idle(view: View, instance: InstanceRecord, idle_seconds: float) -> bool:
    if instance.is_protected(view.now):
        return True
    limits = cluster_limits(view).node_types.get(instance.instance_type or "")
    if limits is None:
        return False
    same_type = [row for row in live_counts(view) if row.instance_type == instance.instance_type]
    running = sum(row.count for row in same_type if row.status in JOINED)
    return running <= limits.min_workers or idle_seconds < (limits.idle_timeout_seconds or 0) + 600
