"""The machines on which a group's workers run, or ran."""

from collections import defaultdict

from sqlalchemy import bindparam, select

from schemas.worker_groups import GroupMachine, GroupMachines
from service.database.change import View
from service.database.statements import among_keys, select_in
from service.instances.rules import InstanceRecord
from service.instances.tables import instances
from service.worker_groups.rules import GroupRecord

# One pass over the cluster's instances, as for a search: an index on Ray's node id would slow every status update.
_ON_NODES = select(instances).where(instances.c.cluster == bindparam("cluster"), among_keys(instances.c.ray_node_id))
_SHOWN = ("instance_id", "instance_type", "status", "cloud_instance_id", "address")


def group_machines(view: View, group: GroupRecord) -> GroupMachines:
    ranks: defaultdict[str, list[int]] = defaultdict(list)
    for worker in group.workers:
        ranks[worker.node_id].append(worker.rank)
    records = [InstanceRecord(*row) for row in select_in(view.db, _ON_NODES, view.cluster, ranks)]
    # An autoscaler that restarts makes a second record of each node. The one in force comes last, and wins.
    records.sort(key=lambda record: (record.superseded_by is None, record.position))
    by_node = {record.ray_node_id: record for record in records}
    return GroupMachines(items=[_machine(node, own_ranks, by_node.get(node)) for node, own_ranks in ranks.items()])


def _machine(node_id: str, ranks: list[int], record: InstanceRecord | None) -> GroupMachine:
    known = {name: getattr(record, name) if record else None for name in _SHOWN}
    return GroupMachine.model_validate({"node_id": node_id, "ranks": ranks, **known})
