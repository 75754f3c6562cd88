"""Whether a node type is spot, read from what is asked of its cloud. The service reads a `ray up` file alike."""

import json
import re
from typing import Any

_SPOT = re.compile(
    r'(?:MarketType|provisioningModel|priority|capacity-?type|gke-provisioning|market-type)": "(?:spot|preemptible)"'
    r'|(?:"|gke-)(?:preemptible|spot)": "?true',
    re.IGNORECASE,
)
_ON_DEMAND = re.compile(r'(?:capacity-?type|gke-provisioning|market-type)": "(?:on.demand|standard)"', re.IGNORECASE)


def market_of(settings: Any, on_demand_unless_said: bool) -> str | None:
    """`settings` are a type's `node_config` and labels, or a pod's node selector."""
    text = json.dumps(settings, default=str)
    if _SPOT.search(text):
        return "spot"
    return "on_demand" if on_demand_unless_said or _ON_DEMAND.search(text) else None
