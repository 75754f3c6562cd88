"""Who is using each node. While no node is at work, the GCS is not asked."""

from collections import Counter
from collections.abc import Mapping

from nodekeeper.base.timing import Timers
from nodekeeper.executor.inquiry import Inquiry
from nodekeeper.executor.ray.channel import GcsError
from nodekeeper.executor.ray.gcs import Gcs, RayNode
from nodekeeper.seam.exchange import LiveGroup
from nodekeeper.seam.groups import owner_of

_MOST_OWNERS = 64
# By node id, owner and resource. An owner whose work asks for no resources has an empty entry.
Claims = dict[str, dict[str, Counter[str]]]


class Usage:
    def __init__(self, timers: Timers) -> None:
        self._inquiry = Inquiry[Claims](timers.usage, timers.longest_inquiry_pause)

    def close(self) -> None:
        self._inquiry.settle()

    def follow(self, gcs: Gcs, at_work: Mapping[str, Mapping[str, float]], groups: list[LiveGroup]) -> None:
        """`at_work` has what is in use on each node that is."""
        if at_work:
            self._inquiry.pursue(at_work, lambda: _read_claims(gcs, groups))
        else:
            self._inquiry.settle()

    def shares(self, node: RayNode) -> dict[str, float]:
        """Its owners pay for all of a worker, which they keep up, each by the resource of which it holds most.

        The head stays up whoever uses it, so there each pays only for that part.
        """
        if node.status == "IDLE" or not (claims := (self._inquiry.answer or {}).get(node.node_id)):
            return {}
        total, used = node.total, node.used
        # The sample is older than the node's own count, and a task that waits for another lends its CPUs back.
        dominant = {
            owner: max((min(held[name], used[name]) / total[name] for name in held.keys() & used), default=0)
            for owner, held in claims.items()
        }
        if not (node.is_head or any(dominant.values())):
            dominant = {owner: 1 for owner, held in claims.items() if not held}
        largest = sorted(filter(dominant.get, dominant), key=lambda owner: (-dominant[owner], owner))[:_MOST_OWNERS]
        whole = max(sum(dominant.values()), node.is_head)
        return {owner: round(dominant[owner] / whole, 6) for owner in largest}


async def _read_claims(gcs: Gcs, groups: list[LiveGroup]) -> Claims:
    by_id = {group.parts.id: group for group in groups}
    try:
        holdings = await gcs.owners.holdings()
        names = await gcs.owners.of_jobs({*(one.job_id for one in holdings), *(group.job_id or "" for group in groups)})
    except GcsError:
        return {}
    claims: Claims = {}
    for holding in holdings:
        # A worker group's parts are made by our own driver, on another's behalf.
        group = by_id.get(owner_of(holding.placement_group_name))
        owner = (group.owner or names.get(group.job_id or "")) if group else names.get(holding.job_id)
        if owner:
            held = claims.setdefault(holding.node_id, {}).setdefault(owner, Counter())
            held.update({name: amount for name, amount in holding.resources.items() if amount > 0})
    return claims
