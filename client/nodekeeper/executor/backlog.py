"""Ray's pending work with its owners, whenever it differs from what the service was last told.

The inquiry runs beside the watch, which must not wait for it. While nothing is pending it makes no call.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from nodekeeper.executor.ray.channel import GcsError
from nodekeeper.executor.ray.demand import Need
from nodekeeper.executor.ray.gcs import Gcs
from nodekeeper.executor.ray.owners import Owners, Unplaced
from nodekeeper.seam.pending import MOST_PENDING, Backlog, Pending, PendingSource

# An inquiry is followed by a rest of this many times its length, to spare a GCS that has many tasks to go through.
_REST_FACTOR = 20
# While the counts stay the same, the rest grows to this many times the least.
_LONGEST_REST = 6


class BacklogReader:
    def __init__(self, least_pause: float) -> None:
        self._least_pause = least_pause
        self._last_seen: Counter[Need] = Counter()
        self._inquired: Counter[Need] = Counter()
        self._inquiry: asyncio.Task[Backlog] | None = None
        self._rested_at = self._stale_at = self._changed_at = 0.0
        # None until it is known. A new watch must not clear what an earlier one has stored, only to add it again.
        self._latest: Backlog | None = None
        self._told: Backlog | None = None
        # Whether a shape has appeared since the last look, or an answer is awaited.
        self.moving = False

    def forget(self) -> None:
        self._told = None

    def close(self) -> None:
        if self._inquiry:
            self._inquiry.cancel()

    def changes(self, gcs: Gcs, needs: Counter[Need]) -> Backlog | None:
        # Every task is pending for a moment, so a shape counts from the second look that shows it.
        lasting = Counter({need: count for need, count in needs.items() if need in self._last_seen})
        self._last_seen, now = needs, time.monotonic()
        if self._inquiry and self._inquiry.done():
            inquiry, self._inquiry = self._inquiry, None
            self._latest = inquiry.result()
        if not lasting and (self._latest or not needs):
            self.close()
            self._inquiry, self._inquired, self._latest = None, lasting, Backlog([])
        elif lasting and not self._inquiry and now >= self._rested_at:
            if lasting != self._inquired:
                self._changed_at = self._stale_at = now
            if now >= self._stale_at:
                self._inquired, self._inquiry = lasting, asyncio.create_task(self._inquire(gcs, lasting))
        self.moving = needs.keys() != self._inquired.keys()
        news, self._told = (None if self._latest == self._told else self._latest), self._latest
        return news

    async def _inquire(self, gcs: Gcs, needs: Counter[Need]) -> Backlog:
        started = time.monotonic()
        items = await _describe(gcs, dict(list(needs.items())[:MOST_PENDING]))
        now = time.monotonic()
        self._rested_at = now + max(self._least_pause, _REST_FACTOR * (now - started))
        # Owners and Ray's verdict come a little after the demand, and can change while its counts do not.
        self._stale_at = now + min(now - self._changed_at, _LONGEST_REST * self._least_pause)
        items.sort(key=lambda item: (item.shape, item.source, item.owner or "", item.placement_group_id or ""))
        return Backlog(items[:MOST_PENDING], cut=max(len(needs), len(items)) > MOST_PENDING)


async def _describe(gcs: Gcs, needs: dict[Need, int]) -> list[Pending]:
    """What the GCS does not answer stays unknown."""
    owners, infeasible = Owners(gcs.channel), set[Need]()
    unplaced: dict[PendingSource, list[Unplaced]] = {}
    groups: dict[str | None, tuple[str, str]] = {}
    names: dict[str, str] = {}
    with suppress(GcsError):
        infeasible = await gcs.infeasible()
        for group_id in {need.placement_group_id for need in needs}:
            if group_id:
                groups[group_id] = await owners.of_placement_group(group_id)
            else:
                unplaced = {"actor": await owners.unplaced_actors(), "task": await owners.unplaced_tasks()}
        jobs = {job for _, job in groups.values()} | {one.job_id for some in unplaced.values() for one in some}
        for job_id in sorted(filter(None, jobs))[:MOST_PENDING]:
            names[job_id] = await owners.of_job(job_id)
    items = []
    for need, count in needs.items():
        whole = Pending(need.shape, count, "task_or_actor", infeasible=need in infeasible)
        if group_id := need.placement_group_id:
            name, job_id = groups.get(group_id, ("", ""))
            whole = replace(whole, source="placement_group", placement_group_id=group_id)
            items.append(replace(whole, owner=names.get(job_id), name=name or None))
        else:
            items += _share_out(whole, unplaced, names)
    return items


def _share_out(
    whole: Pending, unplaced: dict[PendingSource, list[Unplaced]], names: dict[str, str]
) -> Iterator[Pending]:
    """Ray's count is believed over the samples, which are older and may be cut short. The rest has no owner."""
    shares: defaultdict[tuple[PendingSource, str | None], list[float | None]] = defaultdict(list)
    for source, sample in unplaced.items():
        for one in sample:
            if one.shape == whole.shape:
                shares[source, names.get(one.job_id)].append(one.since)
    left = whole.count
    for (source, owner), times in shares.items():
        if count := min(left, len(times)):
            left -= count
            yield replace(whole, count=count, source=source, owner=owner, since=min(filter(None, times), default=None))
    if left:
        yield replace(whole, count=left)
