"""What the workers' watches must know to drain as the service would."""

from sqlalchemy import bindparam, select

from nodekeeper.protocol.watches import MOST_WAIVERS, Waiver, WatchRules
from service.database.change import View
from service.database.statements import select_rows
from service.interruptions.rules import STALE_SECONDS
from service.interruptions.tables import interruptions

# `concat` keeps the planner on the index of deadlines: few lie ahead, but a cluster may have many past ones.
_WAIVED = select(interruptions.c.deadline, interruptions.c.cloud_instance_id, interruptions.c.kind).where(
    interruptions.c.deadline > bindparam("since"),
    interruptions.c.cluster.concat("") == bindparam("cluster"),
    interruptions.c.state == "waived",
)


def watch_rules(view: View) -> WatchRules:
    waived = sorted(select_rows(view.db, _WAIVED, cluster=view.cluster, since=view.now - STALE_SECONDS))
    waivers = [Waiver(machine, kind, deadline) for deadline, machine, kind in waived[:MOST_WAIVERS]]
    return WatchRules(view.config.active, view.config.drains.maintenance_lead_seconds, waivers)
