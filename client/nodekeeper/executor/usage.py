"""Who is using each node. While no CPU or GPU is in use, the GCS is not asked."""

from collections import defaultdict
from collections.abc import Mapping

from nodekeeper.base.timing import Timers
from nodekeeper.executor.inquiry import Inquiry
from nodekeeper.executor.ray.channel import GcsError
from nodekeeper.executor.ray.gcs import Gcs
from nodekeeper.seam.exchange import LiveGroup
from nodekeeper.seam.groups import owner_of

_SHARED_BY = ("GPU", "CPU")
_MOST_OWNERS = 64
# By node id, resource and owner.
Claims = dict[tuple[str, str], dict[str, float]]


class Usage:
    def __init__(self, timers: Timers) -> None:
        self._inquiry = Inquiry[Claims](timers.usage, timers.longest_inquiry_pause)

    def close(self) -> None:
        self._inquiry.settle()

    def follow(self, gcs: Gcs, used: Mapping[str, Mapping[str, float]], groups: list[LiveGroup]) -> None:
        """`used` has what is in use on each node."""
        subject = {
            (node, name, amounts[name]) for node, amounts in used.items() for name in _SHARED_BY if name in amounts
        }
        if subject:
            self._inquiry.pursue(subject, lambda: _read_claims(gcs, groups))
        else:
            self._inquiry.settle()

    def shares(self, node_id: str, total: Mapping[str, float], used: Mapping[str, float]) -> dict[str, float]:
        """Of its GPUs, if it has any, else of its CPUs."""
        resource = "GPU" if total.get("GPU") else "CPU"
        claims = (self._inquiry.answer or {}).get((node_id, resource))
        if not (claims and used.get(resource)):
            return {}
        # The sample is older than the node's own count, and a task that waits for another lends its CPUs back.
        scale = min(1, used[resource] / sum(claims.values())) / total[resource]
        largest = sorted(claims, key=lambda owner: (-claims[owner], owner))[:_MOST_OWNERS]
        return {owner: round(claims[owner] * scale, 6) for owner in largest}


async def _read_claims(gcs: Gcs, groups: list[LiveGroup]) -> Claims:
    by_id = {group.parts.id: group for group in groups}
    try:
        holdings = await gcs.owners.holdings()
        names = await gcs.owners.of_jobs({*(one.job_id for one in holdings), *(group.job_id or "" for group in groups)})
    except GcsError:
        return {}
    claims: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for holding in holdings:
        # A worker group's parts are made by our own driver, on another's behalf.
        group = by_id.get(owner_of(holding.placement_group_name))
        owner = (group.owner or names.get(group.job_id or "")) if group else names.get(holding.job_id)
        for resource in _SHARED_BY:
            if owner and (amount := holding.resources.get(resource, 0)) > 0:
                of_node = claims[holding.node_id, resource]
                of_node[owner] = of_node.get(owner, 0) + amount
    return claims
