"""Drain or stop a node through the GCS.

The GCS reports success for any node id, known or not, so only its node table is believed.
"""

import asyncio
import time

from schemas.fields import format_time
from service.operations.job import Job
from service.operations.rules import Done, Failed, Outcome, Refused, Retry, Wait, not_configured
from service.ray.channel import GcsError
from service.ray.gcs import Gcs, GcsPool
from service.timing import backoff

_CONFIRM_SECONDS = 2
_POLL_SECONDS = 2


async def drain_or_stop(pool: GcsPool, job: Job) -> Outcome:
    if job.config.gcs_address is None:
        return not_configured(job.cluster, "gcs_address")
    try:
        return await _carry_out(job, await pool.get(job.cluster, job.config))
    except GcsError as error:
        if error.code == "gcs_unauthenticated":
            return Failed(error.code, str(error))
        hurried = job.operation.lane == "forced" and job.seconds_left() > -60
        return Retry(backoff(0.5, job.operation.failures, 2 if hurried else 10), error.code, str(error))


async def _carry_out(job: Job, gcs: Gcs) -> Outcome:
    operation = job.operation
    node_id = operation.ray_node_id or ""
    node = (await gcs.state()).node(node_id)
    if node is None and not operation.call_sent:
        return Failed("unknown_node", f"The GCS does not know the node {node_id or '(no ray_node_id was given)'}.")
    if node is None or node.status == "DEAD":
        return Done()
    if node.is_head:
        return Refused("node_is_head", "That node is the head, which is never drained or stopped.")

    deadline = operation.deadline if operation.enforces_deadline else None
    stop_at = operation.stop_at or deadline or 0
    if operation.kind == "stop":
        await job.begin(calling_ray=True)
        job.output.note("Asked the GCS to stop the node.")
        await gcs.stop(node_id)
    elif deadline is not None and stop_at <= job.store.clock():
        await job.begin(calling_ray=True)
        job.output.note("Asked the GCS to stop the node, as preempted.")
        await gcs.preempt(node_id, operation.reason)
    elif node.status != "DRAINING" or deadline != operation.announced_deadline:
        await job.begin(calling_ray=True)
        job.output.note(
            "Asked the GCS to drain the node" + (f" by {format_time(round(deadline))}." if deadline else ".")
        )
        refusal = await gcs.drain(node_id, operation.reason, deadline)
        if refusal is not None:
            return Refused("drain_refused", refusal)
        if deadline is not None:
            return _still_draining(job, stop_at, 0.2)
    elif deadline is not None:
        return _still_draining(job, stop_at, _POLL_SECONDS)

    if await _dies(gcs, node_id):
        return Done()
    return Wait(1, "The GCS took the call, but does not show the node dead yet.")


def _still_draining(job: Job, stop_at: float, pause: float) -> Wait:
    reason = f"The node is draining; it is stopped at {format_time(round(stop_at))} if its work has not ended."
    return Wait(max(0, min(pause, stop_at - job.store.clock())), reason, announced_deadline=job.operation.deadline)


async def _dies(gcs: Gcs, node_id: str) -> bool:
    until = time.monotonic() + _CONFIRM_SECONDS
    while (node := (await gcs.state()).node(node_id)) is not None and node.status != "DEAD":
        if time.monotonic() > until:
            return False
        await asyncio.sleep(0.1)
    return True
