"""What Nodekeeper can do for a cluster. What it cannot do as well as Ray's own parts, it leaves to them."""

import ipaddress
from dataclasses import dataclass

from schemas.clusters import Capabilities
from service.clusters.facts import GcsHealth, Heartbeat
from service.config.model import ClusterConfig
from service.database.change import View

# Ray's stopper knows nothing of protection or the budget, so it is not given the work for a mere hiccup.
_PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class MovedHead:
    """A key of the config that no longer leads to the head on which the adapter runs."""

    key: str
    stale: str
    new: str
    since: float

    def describe(self, cluster: str) -> str:
        return f"The head is now at {self.new}, but clusters.{cluster}.{self.key} is {self.stale}."


def moved_head(config: ClusterConfig, heartbeat: Heartbeat, health: GcsHealth) -> MovedHead | None:
    report, since = heartbeat.report, heartbeat.head_since or 0
    if report.head_address is None or not config.head_address:
        return None
    answers = config.gcs_address is not None and health.error is None and bool(health.session_name)
    confirmed = answers and health.session_name == report.session_name
    # Just after a restart, the latest report is still that of the head before.
    another_head = answers and not confirmed and (heartbeat.at or 0) > (health.session_since or 0)
    gcs_host = _host_of(config.gcs_address or "")
    if another_head or (health.error and _is_elsewhere(gcs_host, heartbeat)):
        same_place = config.gcs_address == report.head_address
        return None if same_place else MovedHead("gcs_address", str(config.gcs_address), report.head_address, since)
    # A head may have several addresses, so one that works with this head is stale only if it was an earlier one's.
    suspect = not confirmed or config.head_ip in heartbeat.former_hosts
    if config.head_ip and suspect and _is_elsewhere(config.head_ip, heartbeat):
        return MovedHead("head_ip", config.head_ip, _host_of(report.head_address), since)
    return None


def _host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def _is_elsewhere(host: str, heartbeat: Heartbeat) -> bool:
    """A name may well follow the head."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return host != _host_of(heartbeat.report.head_address or "")


def capabilities(view: View, heartbeat: Heartbeat, health: GcsHealth) -> Capabilities:
    config, moved = view.config, moved_head(view.config, heartbeat, health)
    # The adapter's own head lives, so a GCS that does not answer us is out of our reach only.
    cut_off = bool(
        heartbeat.report.session_name and health.error and view.now > (health.since or 0) + _PATIENCE_SECONDS
    )
    reaches_gcs = config.pushes_demand and not cut_off and not (moved and moved.key == "gcs_address")
    return Capabilities(
        install=config.active and config.can_install and not moved and not cut_off,
        stop=reaches_gcs,
        push_demand=reaches_gcs,
    )


def types_that_differ(config: ClusterConfig, heartbeat: Heartbeat) -> list[str]:
    """Node types whose install steps on the head are not those of our copy of the `ray up` file."""
    if config.ray_file is None:
        return []
    return [
        name
        for name, digest in heartbeat.report.install_digests.items()
        if config.ray_file.install_digests.get(name) != digest and not config.commands_for(name)
    ]


def installs_left_to_ray(config: ClusterConfig, heartbeat: Heartbeat) -> dict[str, str]:
    if not config.can_install:
        return {}
    left = dict.fromkeys(types_that_differ(config, heartbeat), "its steps on the head are not those of ray_config")
    if config.ray_file:
        left |= config.ray_file.left_to_ray
    else:
        workers = set(heartbeat.report.node_types) - {heartbeat.report.head_node_type}
        left |= dict.fromkeys(sorted(workers), "the config has no commands for it")
    return {name: reason for name, reason in left.items() if not config.commands_for(name)}
