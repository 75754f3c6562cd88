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
from service.steering.quiet_hours import quiet_until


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
    def _quiet_until(self) -> float | None:
        """Nor does a move start if its grace could run into quiet hours."""
        config, now = self._view.config, self._view.now
        times = now, now + config.steering.return_grace_seconds
        return max(quiet_until(config.drains.quiet_hours, at) or 0 for at in times) or None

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
        to_save = kind in ("return", "consolidate")
        if to_save and instance.stand_in and self._view.config.steering.return_to_spot is False:
            return "return_to_spot"
        if instance.is_protected(self._view.now):
            return "protection"
        # The head launches an old machine's successor first, if it may. Ray replaces a sick one.
        if to_save and self._surplus[instance.instance_type] <= 0:
            return "min_workers"
        return self.hold_on_all(kind)

    def hold_on_all(self, kind: MoveKind) -> HeldBy | None:
        if kind == "consolidate" and not self._view.config.steering.consolidate:
            return "consolidate"
        if self._budget.size == 0:
            return "budget"
        return "quiet_hours" if self._quiet_until and kind != "repair" else None

    def held_until(self, held_by: HeldBy | None, instance: InstanceRecord) -> float | None:
        return {"quiet_hours": self._quiet_until, "protection": instance.protected_until}.get(held_by or "")

    def reserve(self, instance: InstanceRecord) -> None:
        self._surplus[instance.instance_type] -= 1

    def admit(self, instance: InstanceRecord) -> HeldBy | None:
        """What the drain of a ready move must wait for. If nothing, the drain is counted as made."""
        if self._budget.obstacle(instance.instance_id):
            return "budget"
        self._budget.take(instance.instance_id)
        return None
