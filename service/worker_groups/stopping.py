"""Shut a group down. Each step runs even if an earlier one failed, until Ray shows that nothing is left."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from service.database.change import Change
from service.operations.job import Job
from service.operations.rules import Done, Outcome, Retry, not_configured
from service.ray.channel import GcsError
from service.ray.namespace import Namespace
from service.timing import backoff
from service.worker_groups.driver import Driver, DriverLost, RayAccess, RayRefused
from service.worker_groups.lifecycle import end_group
from service.worker_groups.records import require_group, save_group
from service.worker_groups.rules import Group, owner_of

# Beyond the patience, for a driver that has to start first. Killing does not need it.
_DRIVER_SECONDS = 20


async def stop_group(access: RayAccess, job: Job) -> Outcome:
    group = await job.store.read(job.cluster, lambda view: require_group(view, job.operation.worker_group or ""))
    if job.config.gcs_address is None and group.placement_group_id is not None:
        return Retry(10, "not_configured", not_configured(job.cluster, "gcs_address").message)
    if job.config.gcs_address is not None:
        await job.begin()
        try:
            left = await _tear_down(job, group, await access.namespace(job.cluster), access.driver(job.cluster))
        except GcsError as error:
            return Retry(backoff(0.5, job.operation.failures, 10), error.code, str(error))
        if left:
            message = f"Ray still holds {', '.join(left[:5])}."
            return Retry(backoff(0.2, job.operation.failures, 10), "not_confirmed", message)
    job.then = lambda change: end_group(change, require_group(change, group.name))
    return Done()


async def _tear_down(job: Job, group: Group, namespace: Namespace, driver: Driver) -> list[str]:
    """Returns the parts that Ray still holds."""

    async def step(what: str, work: Awaitable[object]) -> None:
        try:
            await work
        except (GcsError, DriverLost, RayRefused, TimeoutError) as error:
            job.output.note(f"Could not {what}: {error or 'it took too long'}")

    async def remove_placement_group() -> None:
        if placement := await namespace.placement_group(group.placement_group_name):
            await namespace.remove_placement_group(placement.id)

    await step("stop the group's start", driver.abandon(group.id))
    if not group.hooks_called:
        await _call_hooks(job, group, group.ranks_among(await namespace.actor_names()), driver)
    workers = [group.worker_name(rank) for rank in range(group.spec.num_workers)]
    for start in range(0, len(workers), 100):
        await asyncio.gather(*(step(f"kill {n}", namespace.kill_actor(n)) for n in workers[start : start + 100]))
    await step("kill the sync actor", namespace.kill_actor(group.sync_actor_name))
    await step("remove the placement group", remove_placement_group())

    left = sorted(name for name in await namespace.actor_names() if owner_of(name) == group.id)
    return left + [group.placement_group_name] * bool(await namespace.placement_group(group.placement_group_name))


async def _call_hooks(job: Job, group: Group, alive: list[int], driver: Driver) -> None:
    # By actor name: None for hooks that ran, or what they raised. Workers that did not answer are absent.
    results: dict[str, str | None] = {}
    if alive and group.patience_seconds:
        names = [group.worker_name(rank) for rank in alive]
        with suppress(DriverLost, RayRefused, TimeoutError):
            async with asyncio.timeout(group.patience_seconds + _DRIVER_SECONDS):
                results = await driver.call("call_hooks", "", names=names, patience=group.patience_seconds)
    killed = [rank for rank in alive if group.worker_name(rank) not in results]
    errors = {str(rank): error for rank in alive if (error := results.get(group.worker_name(rank)))}

    def record(change: Change) -> None:
        current = require_group(change, group.name)
        current.hooks_called, current.killed_ranks, current.hook_errors = True, killed, errors
        save_group(change, current)

    await job.write(record)
