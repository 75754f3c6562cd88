"""A cluster's problems, as they are gathered."""

from typing import Any

from schemas.explanations import Problem, ProblemKind
from service.database.change import View
from service.instances.rules import InstanceRecord

_CRITICAL: tuple[ProblemKind, ...] = (
    "gcs_unreachable",
    "autoscaler_silent",
    "workers_silent",
    "head_interrupted",
    "suspected_leak",
)


class Survey:
    """Counts every problem, and describes up to `limit` of each kind."""

    def __init__(self, view: View, limit: int) -> None:
        self.view = view
        self.limit = limit
        self.items: list[Problem] = []
        self.counts: dict[str, int] = {}

    @property
    def critical(self) -> bool:
        return any(kind in _CRITICAL for kind in self.counts)

    def count_only(self, kind: ProblemKind, amount: int) -> None:
        if amount:
            self.counts[kind] = self.counts.get(kind, 0) + amount

    def add(self, kind: ProblemKind, since: float, detail: str, remedy: str, **more: Any) -> None:
        self.count_only(kind, 1)
        age = max(0.0, self.view.now - since)
        price = more.get("hourly_cost")
        self.items.append(
            Problem(
                kind=kind,
                severity="critical" if kind in _CRITICAL else "warning",
                detail=detail,
                remedy=remedy,
                since=since,
                age_seconds=age,
                cost=None if price is None else round(price * age / 3_600, 4),
                **more,
            )
        )

    def about(self, instance: InstanceRecord) -> dict[str, Any]:
        price = self.view.config.node_type(instance.instance_type).hourly_cost
        return {
            "instance_id": instance.instance_id,
            "cloud_instance_id": instance.cloud_instance_id,
            "node_type": instance.instance_type,
            "hourly_cost": price if instance.cloud_instance_id else None,
        }
