"""Start a group: the placement group, then the sync actor, then the workers.

Each step finds its part if it exists already, so after a crash the sequence simply runs again.
"""

import asyncio
from dataclasses import asdict

from schemas.operations import Failure
from schemas.worker_groups import Worker
from service.database.change import Change
from service.operations.job import Job
from service.operations.rules import Done, Failed, Outcome, Retry, not_configured
from service.ray.channel import GcsError
from service.ray.namespace import Namespace, PlacementGroup
from service.timing import backoff
from service.worker_groups.driver import Driver, DriverLost, RayAccess, RayRefused
from service.worker_groups.lifecycle import begin_stop, end_group, enter
from service.worker_groups.records import require_group, save_group
from service.worker_groups.rules import Group, assign_seats, describe_ranks

_DRIVER_TRIES = 3
_PLACEMENT_POLL_SECONDS = 0.25


async def start_group(access: RayAccess, job: Job) -> Outcome:
    group = await job.store.read(job.cluster, lambda view: require_group(view, job.operation.worker_group or ""))
    if job.config.gcs_address is None:
        failure = not_configured(job.cluster, "gcs_address")
        group.error = Failure(code=failure.code, message=failure.message)
        job.then = lambda change: end_group(change, group)
        return failure
    await job.begin()
    start = _Start(job, group)
    try:
        async with asyncio.timeout(max(job.seconds_left(), 0)):
            await start.run(await access.namespace(job.cluster), access.driver(job.cluster))
    except TimeoutError:
        cause = f" {job.operation.error_message}" if job.operation.error_message else ""
        return start.fail("start_timeout", f"It did not start within {group.spec.start_timeout_seconds:g} s.{cause}")
    except RayRefused as error:
        return start.fail("start_failed", str(error))
    except (GcsError, DriverLost) as error:
        unreachable = error.code == "gcs_unreachable"
        if not unreachable and job.operation.failures + 1 >= _DRIVER_TRIES:
            return start.fail(error.code, str(error))
        pause = min(backoff(0.5, job.operation.failures, 5), max(job.seconds_left(), 0))
        return Retry(pause, error.code, str(error))
    return Done()


class _Start:
    def __init__(self, job: Job, group: Group) -> None:
        self._job = job
        self._group = group
        self._placed = self._has_sync = False
        self._missing_ranks = list(range(group.spec.num_workers))

    async def run(self, namespace: Namespace, driver: Driver) -> None:
        group, spec = self._group, self._group.spec
        await driver.call(
            "create_placement_group",
            group.id,
            name=group.placement_group_name,
            bundle=spec.resources_per_worker,
            count=spec.num_workers,
            strategy=spec.strategy,
            selector=spec.label_selector,
        )
        placement = await self._placement(namespace)
        self._placed = True
        seats = assign_seats(placement.node_ids)

        await driver.call("create_sync_actor", group.id, name=group.sync_actor_name, size=spec.num_workers)
        while await driver.call("not_ready", group.id, names=[group.sync_actor_name]):
            pass
        self._has_sync = True

        names = [group.worker_name(seat.rank) for seat in seats]
        await driver.call(
            "create_workers",
            group.id,
            names=names,
            seats=[asdict(seat) for seat in seats],
            resources=spec.resources_per_worker,
            placement_group=group.placement_group_name,
            sync_actor=group.sync_actor_name,
        )
        while waiting := await driver.call("not_ready", group.id, names=names):
            self._missing_ranks = group.ranks_among(set(waiting))
        self._missing_ranks = []
        actor_ids = await driver.call(
            "connect_workers",
            group.id,
            names=names,
            nodes=[s.node_id for s in seats],
            sync_actor=group.sync_actor_name,
        )

        def mark_running(change: Change) -> None:
            current = require_group(change, group.name)
            current.started_at, current.actor_ids = change.now, actor_ids
            current.workers = [
                Worker(rank=seat.rank, local_rank=seat.local_rank, actor_name=name, node_id=seat.node_id)
                for seat, name in zip(seats, names, strict=True)
            ]
            enter(change, current, "running")

        self._job.then = mark_running

    async def _placement(self, namespace: Namespace) -> PlacementGroup:
        """Ray's autoscaler sees a pending placement group, and scales up for it."""
        group = self._group

        def record(change: Change) -> None:
            current = require_group(change, group.name)
            current.placement_group_id = group.placement_group_id
            save_group(change, current)

        while (placement := await namespace.placement_group(group.placement_group_name)) is not None:
            if group.placement_group_id != placement.id:
                group.placement_group_id = placement.id
                await self._job.write(record)
            if placement.state == "CREATED":
                return placement
            await asyncio.sleep(_PLACEMENT_POLL_SECONDS)
        raise RayRefused("Something else removed the placement group.")

    def fail(self, code: str, message: str) -> Failed:
        spec = self._group.spec
        missing = [] if self._placed else [f"the placement group ({spec.num_workers} bundles, {spec.strategy})"]
        missing += [] if self._has_sync else ["the sync actor"]
        missing += [describe_ranks(self._missing_ranks)] if self._missing_ranks else []
        error = Failure(code=code, message=f"{message} Missing: {'; '.join(missing)}." if missing else message)
        name = self._group.name
        self._job.then = lambda change: begin_stop(change, require_group(change, name), "It failed to start.", error)
        return Failed(error.code, error.message)
