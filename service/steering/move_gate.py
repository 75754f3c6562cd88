"""The one gate for every move that starts a drain."""

from collections import Counter
from functools import cached_property

from sqlalchemy import select

from schemas.steering import HeldBy, MoveKind
from service.clusters.facts import cluster_limits
from service.database.change import View
from service.instances.queries import live_counts, load_instances
from service.instances.rules import InstanceRecord
from service.operations.budget import Budget
from service.operations.tables import operations


def leaving_instances(view: View) -> set[str]:
    """The ids of those that are being drained or stopped. Maintenance that is still far off does not count."""
    query = select(operations.c.instance_id).where(
        operations.c.cluster == view.cluster,
        operations.c.due_at.is_not(None),
        operations.c.lane.in_(("drain", "stop")) | operations.c.admitted,
    )
    return set(view.db.execute(query).scalars())


class MoveGate:
    """For one pass over a cluster's machines: each that it lets by leaves less room for the next."""

    def __init__(self, view: View) -> None:
        self._view = view

    @cached_property
    def _budget(self) -> Budget:
        return Budget(self._view)

    @cached_property
    def _surplus(self) -> Counter[str | None]:
        """By node type, the running machines that may yet go without breaking `min_workers`."""
        view = self._view
        surplus = Counter[str | None](
            {row.instance_type: row.count for row in live_counts(view) if row.status == "RAY_RUNNING"}
        )
        surplus.subtract({name: limits.min_workers for name, limits in cluster_limits(view).node_types.items()})
        leaving = load_instances(view, leaving_instances(view))
        surplus.subtract(record.instance_type for record in leaving if record.status == "RAY_RUNNING")
        return surplus

    def hold(self, kind: MoveKind, instance: InstanceRecord) -> HeldBy | None:
        """What lasts, so that nothing should be launched for the move."""
        settings = self._view.config.steering
        if instance.stand_in and settings.return_to_spot is False:
            return "return_to_spot"
        if kind == "consolidate" and not settings.consolidate:
            return "consolidate"
        if instance.is_protected(self._view.now):
            return "protection"
        if self._surplus[instance.instance_type] <= 0:
            return "min_workers"
        return "budget" if self._budget.size == 0 else None

    def reserve(self, instance: InstanceRecord) -> None:
        self._surplus[instance.instance_type] -= 1

    def admit(self, instance: InstanceRecord) -> HeldBy | None:
        """What the drain of a ready move must wait for. If nothing, the drain is counted as made."""
        if self._budget.obstacle(instance.instance_id):
            return "budget"
        self._budget.take(instance.instance_id)
        return None
