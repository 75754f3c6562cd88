"""Keep each local node in step with the cloud's notices: drained in time, and reported through its GCS."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import httpx

from nodekeeper.executor.access import GcsAccess
from nodekeeper.executor.ray.channel import GcsError
from nodekeeper.executor.ray.gcs import Gcs
from nodekeeper.lookout.clouds import Cloud, Kind
from nodekeeper.lookout.raylets import Raylet

log = logging.getLogger("nodekeeper.watch")

# By kind and the cloud's id, each standing event's deadline.
Standing = dict[tuple[Kind, str], float | None]


@dataclass
class _Told:
    """What one node's GCS has been told."""

    events: Standing = field(default_factory=dict)
    deadline: float | None = None


class Lookout:
    def __init__(
        self, cloud: Cloud, raylets: Callable[[], list[Raylet]], reach: Callable[[str], GcsAccess], lead_seconds: float
    ) -> None:
        self._cloud, self._raylets, self._reach, self._lead_seconds = cloud, raylets, reach, lead_seconds
        self._by_source: list[Standing] = [{} for _ in cloud.sources]
        self._told: dict[Raylet, _Told] = {}
        self._troubles: dict[object, str] = {}

    def look(self) -> None:
        for index in range(len(self._by_source)):
            # What is urgent does not wait for the other sources.
            if self._read(index):
                self._act()
        self._act()

    def _read(self, index: int) -> bool:
        """Returns whether there is news. No answer never counts as a withdrawal."""
        before = self._by_source[index]
        try:
            events = self._cloud.sources[index]()
        except (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
            self._complain(index, f"Cannot read the cloud's metadata service: {type(error).__name__}: {error}")
            return False
        self._troubles.pop(index, None)
        self._by_source[index] = now = {
            (event.kind, event.id): None
            if event.kind == "rebalance"
            else event.deadline or before.get((event.kind, event.id)) or time.time() + event.within
            for event in events
        }
        return now != before

    def _act(self) -> None:
        standing = {key: deadline for events in self._by_source for key, deadline in events.items()}
        if not (standing or any(told.events for told in self._told.values())):
            return
        soon = time.time() + self._lead_seconds
        due = [
            (at, kind) for (kind, _), at in standing.items() if at is not None and (kind == "preemption" or at <= soon)
        ]
        self._told = {raylet: self._told.get(raylet, _Told()) for raylet in self._raylets()}
        for raylet, told in self._told.items():
            drain = min(due) if due and min(due)[0] != told.deadline else None
            if drain or told.events != standing:
                try:
                    asyncio.run(self._tell(raylet, told, standing, drain))
                    self._troubles.pop(raylet, None)
                except GcsError as error:
                    self._complain(raylet, str(error))

    async def _tell(self, raylet: Raylet, told: _Told, standing: Standing, drain: tuple[float, Kind] | None) -> None:
        gcs = Gcs(self._reach(raylet.gcs_address))
        try:
            # The note goes first, so that it is there when the service sees the drain.
            await self._report(gcs, raylet, told, standing)
        finally:
            try:
                if drain:
                    await self._drain(gcs, raylet, told, *drain)
            finally:
                await gcs.channel.grpc.close()

    async def _report(self, gcs: Gcs, raylet: Raylet, told: _Told, standing: Standing) -> None:
        for key in sorted({*standing, *told.events}):
            if key in standing and key in told.events and standing[key] == told.events[key]:
                continue
            notice = {
                "cloud_instance_id": raylet.machine,
                "kind": key[0],
                "event_id": key[1],
                "deadline": standing.get(key),
                "occurred_at": time.time(),
                "withdrawn": key not in standing,
            }
            if raylet.machine:
                await gcs.leave_notice(f"{time.time_ns()}-{raylet.node_id}", json.dumps(notice))
            log.info("The cloud has %s %s (%s).", "given notice of" if key in standing else "withdrawn its", *key)
            if key in standing:
                told.events[key] = standing[key]
            else:
                del told.events[key]

    async def _drain(self, gcs: Gcs, raylet: Raylet, told: _Told, deadline: float, kind: Kind) -> None:
        # The GCS would report success for a node that has yet to join.
        if (await gcs.state()).node(raylet.node_id) is not None:
            await gcs.drain(raylet.node_id, f"The cloud gave notice of {kind}.", deadline)
            told.deadline = deadline
            log.info("The node is draining, with %.0f s left.", deadline - time.time())

    def _complain(self, about: object, message: str) -> None:
        if self._troubles.get(about) != message:
            self._troubles[about] = message
            log.warning("%s", message)
