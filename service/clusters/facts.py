"""Small documents about a cluster, and its running totals."""

from typing import ClassVar, Self

from pydantic import BaseModel
from sqlalchemy import bindparam, select

from schemas.clusters import AutoscalerReport, NodeTypeLimits
from schemas.operations import Failure
from service.clusters.tables import facts
from service.database.bulk import upsert_rows
from service.database.change import Change, Counters, View
from service.database.statements import select_rows
from service.database.tables import clusters, tallies

_FACT = select(facts.c.value).where(facts.c.cluster == bindparam("cluster"), facts.c.name == bindparam("name"))
_COUNTERS = select(clusters).where(clusters.c.name == bindparam("cluster"))
_TALLY = select(tallies.c.label, tallies.c.detail, tallies.c.value).where(
    tallies.c.cluster == bindparam("cluster"), tallies.c.name == bindparam("name")
)


class Fact(BaseModel):
    """Stored as JSON under `key`. Every field needs a default, so that an older document still loads."""

    key: ClassVar[str]

    @classmethod
    def load(cls, view: View, suffix: str = "") -> Self:
        rows = select_rows(view.db, _FACT, cluster=view.cluster, name=cls.key + suffix)
        return cls.model_validate_json(rows[0][0] if rows else "{}")

    def save(self, change: Change, suffix: str = "") -> None:
        # Without the defaults, so that an older replica is not shown fields that nobody has set.
        upsert_rows(
            change.db, facts, [(change.cluster, self.key + suffix, self.model_dump_json(exclude_defaults=True))]
        )


class Totals(Fact):
    key = "totals"

    resources: dict[str, float] = {}
    head: dict[str, float] = {}


class GcsHealth(Fact):
    key = "gcs"

    since: float | None = None
    error: Failure | None = None
    # The life of the head that last answered.
    session_name: str = ""
    session_since: float | None = None


class Heartbeat(Fact):
    key = "autoscaler"

    at: float | None = None
    report: AutoscalerReport = AutoscalerReport()
    # Since when the head has had its present address, and where it was before.
    head_since: float | None = None
    former_hosts: list[str] = []


def cluster_limits(view: View) -> AutoscalerReport:
    """What the autoscaler can launch: as it reported, else as its `ray up` file says, else as configured."""
    config = view.config
    reported = Heartbeat.load(view).report
    if reported.node_types:
        return reported
    if config.ray_file:
        return config.ray_file.limits
    node_types = {
        name: NodeTypeLimits.model_construct(resources=kind.resources, labels=kind.labels, max_workers=kind.max_workers)
        for name, kind in config.node_types.items()
    }
    return AutoscalerReport.model_construct(node_types=node_types, max_workers=config.max_workers)


def read_counters(view: View) -> Counters:
    return Counters(*select_rows(view.db, _COUNTERS, cluster=view.cluster)[0])


def read_tally(view: View, name: str) -> dict[tuple[str, str], float]:
    rows = select_rows(view.db, _TALLY, cluster=view.cluster, name=name)
    return {(label, detail): value for label, detail, value in rows}
