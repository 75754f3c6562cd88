"""Drain or stop a node through the GCS.

The GCS reports success for any node id, known or not, so only its node table is believed.
"""

import asyncio
import time

from nodekeeper.base.timing import backoff
from nodekeeper.executor.job import Job
from nodekeeper.executor.ray.channel import GcsError
from nodekeeper.executor.ray.gcs import Gcs
from nodekeeper.seam.claims import Done, Drain, Failed, Outcome, Retry, Wait, refused

_CONFIRM_SECONDS = 2
# A notice does not wait long for the GCS at first: another connection, or another replica, may get through.
_HASTY_TRIES, _HASTY_SECONDS = 2, 4


async def drain_or_stop(job: Job, drain: Drain) -> Outcome:
    if job.access.gcs is None:
        return job.access.lacks("gcs_address")
    try:
        return await _carry_out(job, drain, await job.kit.pool.get(job.cluster, job.access.gcs))
    except GcsError as error:
        if error.code == "gcs_unauthenticated":
            return Failed(error.code, str(error))
        hurried = job.ticket.urgent and job.seconds_left() > -60
        return Retry(backoff(0.5, job.claim.failures, 2 if hurried else 10), error.code, str(error))


async def _carry_out(job: Job, drain: Drain, gcs: Gcs) -> Outcome:
    node_id, deadline = drain.node_id, drain.deadline
    hasty = job.ticket.urgent and job.claim.failures < _HASTY_TRIES
    node = (await (gcs.state_within(_HASTY_SECONDS) if hasty else gcs.state())).node(node_id)
    if node is None and not drain.call_sent:
        return Failed("unknown_node", f"The GCS does not know the node {node_id or '(no ray_node_id was given)'}.")
    if node is None or node.status == "DEAD":
        return Done(node_unknown=node is None)
    if node.is_head:
        return refused("node_is_head", "That node is the head, which is never drained or stopped.")

    stop_at = drain.stop_at or deadline or 0
    if drain.kind == "stop":
        await job.begin(calling_ray=True)
        job.output.note("Asked the GCS to stop the node.")
        await gcs.stop(node_id)
    elif deadline is not None and stop_at <= job.kit.clock():
        await job.begin(calling_ray=True)
        job.output.note("Asked the GCS to stop the node, as preempted.")
        await gcs.preempt(node_id, drain.reason)
    elif node.status != "DRAINING" or deadline != drain.announced_deadline:
        await job.begin(calling_ray=True)
        job.output.note("Asked the GCS to drain the node" + (f" by {_shown(deadline)}." if deadline else "."))
        refusal = await gcs.drain(node_id, drain.reason, deadline)
        if refusal is not None:
            return refused("drain_refused", refusal)
        if deadline is not None:
            return _still_draining(job, deadline, stop_at, job.kit.timers.first_drain_poll)
    elif deadline is not None:
        return _still_draining(job, deadline, stop_at, job.kit.timers.drain_poll)
    if await _dies(gcs, node_id):
        return Done()
    return Wait(1, "The GCS took the call, but does not show the node dead yet.")


def _still_draining(job: Job, deadline: float, stop_at: float, pause: float) -> Wait:
    reason = f"The node is draining; it is stopped at {_shown(stop_at)} if its work has not ended."
    return Wait(max(0, min(pause, stop_at - job.kit.clock())), reason, announced_deadline=deadline)


async def _dies(gcs: Gcs, node_id: str) -> bool:
    until = time.monotonic() + _CONFIRM_SECONDS
    while (node := (await gcs.state()).node(node_id)) is not None and node.status != "DEAD":
        if time.monotonic() > until:
            return False
        await asyncio.sleep(0.1)
    return True


def _shown(at: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))
