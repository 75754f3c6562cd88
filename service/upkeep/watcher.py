"""Watch one cluster's GCS: record its health and nodes, push demand, and tend worker groups."""

import asyncio
import time

import structlog

from schemas.operations import Failure
from service.background import repeat
from service.clusters.facts import GcsHealth, Totals
from service.clusters.nodes import NodeTable
from service.database.change import Change
from service.database.store import Store
from service.demand.pusher import Pusher
from service.ray.channel import GcsError
from service.ray.gcs import ClusterState, GcsPool
from service.upkeep.presence import Presence
from service.worker_groups.rules import namespace_of
from service.worker_groups.tending import Tender

log = structlog.get_logger()

_POLL_SECONDS = 1
# A round is followed by a rest of this many times its length, so a large cluster cannot hog the process.
_REST_FACTOR = 10
_SHORTEST_REST_SECONDS = 0.05


class Watcher:
    def __init__(self, store: Store, pool: GcsPool, presence: Presence, cluster: str) -> None:
        self._store, self._pool, self._presence, self._cluster = store, pool, presence, cluster
        self._pusher = Pusher(store, cluster)
        self._tender = Tender(store, cluster)
        self._nodes: NodeTable | None = None
        self._nodes_due = 0.0
        self._health: GcsHealth | None = None

    async def run(self) -> None:
        with self._store.signals.listen("demand", self._cluster) as demand_changed:
            await asyncio.gather(repeat("watch", self._watch, demand_changed), repeat("tend", self._tend))

    async def _watch(self) -> float:
        config = self._store.settings.cluster(self._cluster)
        gcs = await self._pool.get(self._cluster, config)
        try:
            state = await gcs.state()
            await self._record_health(None, state.session_name)
            await self._record_nodes(state)
            started = time.monotonic()
            if not config.active:
                await self._pusher.step_aside(gcs, state)
            elif self._presence.unbroken:
                await self._pusher.push(gcs, state)
            rest = min(_POLL_SECONDS, _REST_FACTOR * (time.monotonic() - started))
        except GcsError as error:
            await self._record_health(Failure(code=error.code, message=str(error)))
            rest = _POLL_SECONDS / 2
        await asyncio.sleep(rest := max(rest, _SHORTEST_REST_SECONDS))
        return _POLL_SECONDS - rest

    async def _tend(self) -> float:
        config = self._store.settings.cluster(self._cluster)
        if config.active:
            gcs = await self._pool.get(self._cluster, config)
            try:
                await self._tender.tend(gcs.namespace(namespace_of(self._cluster)))
            except GcsError as error:
                log.debug("tending_postponed", cluster=self._cluster, code=error.code)
        return _POLL_SECONDS

    async def _record_nodes(self, state: ClusterState) -> None:
        if time.monotonic() < self._nodes_due:
            return
        # Dropped until the write has gone through, so that a failed one is not taken for stored.
        nodes, self._nodes = self._nodes, None
        if nodes is None:
            nodes = await self._store.read(self._cluster, NodeTable)
        if await self._store.read(self._cluster, lambda view: nodes.compare(state, view.now, Totals.load(view))):
            await self._store.write(self._cluster, nodes.save)
        self._nodes, self._nodes_due = nodes, time.monotonic() + max(0.5, len(nodes) / 500)

    async def _record_health(self, error: Failure | None, session_name: str = "") -> None:
        known = self._health = self._health or await self._store.read(self._cluster, GcsHealth.load)
        session_name = session_name or known.session_name
        same_session = session_name == known.session_name
        if known.since is not None and same_session and (known.error and known.error.code) == (error and error.code):
            return

        def save(change: Change) -> None:
            session_since = known.session_since if same_session else change.now
            GcsHealth(since=change.now, error=error, session_name=session_name, session_since=session_since).save(
                change
            )
            if error:
                change.emit("gcs.unreachable", {"error": error.model_dump()})
            elif known.error:
                change.emit("gcs.reachable", {})

        self._health = None
        await self._store.write(self._cluster, save)
        (log.warning if error else log.info)("gcs_health", cluster=self._cluster, error=error and error.message)
