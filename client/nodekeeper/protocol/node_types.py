"""What the head and the service both read from a node type's settings, and must agree on."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any, Literal

_SPOT = re.compile(
    r'(?:MarketType|provisioningModel|priority|capacity-?type|gke-provisioning|market-type)": "(?:spot|preemptible)"'
    r'|(?:"|gke-)(?:preemptible|spot)": "?true',
    re.IGNORECASE,
)
_ON_DEMAND = re.compile(
    r"(?:provisioningModel|scalesetpriority|capacity-?type|gke-provisioning|market-type)"
    r'": "(?:on.demand|standard|regular)"',
    re.IGNORECASE,
)
# GCP takes from these whatever a `node_config` leaves out, which may be the market.
GCP_TEMPLATES = frozenset({"sourceInstanceTemplate", "sourceMachineImage"})
_INSTALL_STEPS = ("initialization_commands", "worker_setup_commands", "worker_start_ray_commands")


def market_of(settings: Any, on_demand_unless_said: bool) -> Literal["spot", "on_demand"] | None:
    """`settings` are a type's `node_config` and labels, or a pod's node selector."""
    text = json.dumps(settings, default=str)
    if _SPOT.search(text):
        return "spot"
    return "on_demand" if on_demand_unless_said or _ON_DEMAND.search(text) else None


def install_digest(setting: Callable[[str, Any], Any], node_type: str) -> str:
    """Lets two copies of a `ray up` file be compared with no command sent. `setting` reads a key, with a default."""
    own = setting("available_node_types", {})[node_type]
    # In the head's copy Ray has repeated `setup_commands`, so each command counts once.
    steps = [list(dict.fromkeys(own.get(key, setting(key, [])))) for key in _INSTALL_STEPS]
    docker = setting("docker", {}) | own.get("docker", {})
    return hashlib.sha256(json.dumps([*steps, docker], sort_keys=True, default=str).encode()).hexdigest()
