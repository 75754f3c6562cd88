"""Which node types have instances to show."""

from sqlalchemy import bindparam, select

from service.clusters.facts import read_tally
from service.database.change import View
from service.database.statements import select_rows
from service.instances.queries import live_counts
from service.instances.tables import instances

_ONE = (
    select(instances.c.position)
    .where(instances.c.cluster == bindparam("cluster"), instances.c.instance_type == bindparam("type"))
    .limit(1)
)


def types_with_instances(view: View, names: list[str]) -> list[str]:
    """The tallies go on counting instances that retention has removed, so types with none alive are looked up."""
    live, seen = {row.instance_type for row in live_counts(view)}, {name for name, _ in read_tally(view, "instances")}
    return [
        name
        for name in names
        if name in live or (name in seen and select_rows(view.db, _ONE, cluster=view.cluster, type=name))
    ]
