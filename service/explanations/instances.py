"""Instances as callers see them: their records, with what Ray is doing to their nodes."""

from schemas.instances import InstanceDetail, InstancePage
from service.database.change import View
from service.database.paging import Paging
from service.instances.history import read_history, read_lineage
from service.instances.queries import InstanceFilter, page_of_instances, require_instance
from service.interruptions.draining import present_instance, present_instances


def list_instances(view: View, wanted: InstanceFilter, paging: Paging) -> InstancePage:
    records, cursor = page_of_instances(view, wanted, paging)
    return InstancePage(items=present_instances(view, records), next_cursor=cursor)


def describe_instance(view: View, instance_id: str, history_cursor: int | None = None) -> InstanceDetail:
    record = require_instance(view, instance_id)
    history, cursor = read_history(view, record, history_cursor)
    return InstanceDetail(
        **dict(present_instance(view, record)),
        history=history,
        history_cursor=cursor,
        lineage=read_lineage(view, record),
    )
