"""Install Ray on a node, so that it joins the head as it would under Ray's own installer."""

import asyncio
import json
import time
from contextlib import closing, suppress

from nodekeeper.base.background import timeout
from nodekeeper.base.timing import backoff
from nodekeeper.executor.access import Access
from nodekeeper.executor.job import Job
from nodekeeper.executor.ray.channel import GcsError
from nodekeeper.executor.ray.gcs import ClusterState
from nodekeeper.executor.ray.updater import run_ray_updater
from nodekeeper.executor.runners.masking import secrets_of
from nodekeeper.executor.runners.node import CommandFailed, Node, RayletPresent
from nodekeeper.executor.runners.shell import NotReady, Shell, ShellError
from nodekeeper.seam.claims import Done, Failed, Install, NodeOffer, Outcome, Retry, Wait

# A booting machine may answer for minutes before it has been given our key. Ray waits as long.
_BOOT_SECONDS = 900
# The fault may be in our key or our route, so an adapter is given the chance to wait on with Ray's own.
_HAND_OVER_SECONDS = 300
_JOIN_POLL_SECONDS = 0.5


async def install(job: Job, node: Install) -> Outcome:
    if node.head_moved:
        return Failed("head_moved", node.head_moved)
    if refusal := _refuse(job.access, node.node_type):
        return refusal
    waited, pause = job.kit.clock() - job.claim.created_at, job.kit.timers.node_poll
    ray_can_try = bool(node.session_name) and waited > _HAND_OVER_SECONDS and not job.claim.attempts
    try:
        shell = await job.access.connect(node.address, node.machine)
    except NotReady as error:
        return Failed("ssh_unreachable", str(error)) if ray_can_try else Wait(pause, str(error))
    except ShellError as error:
        if error.passing and waited < _BOOT_SECONDS and not ray_can_try:
            # Less often, as sshd counts failed logins against us.
            return Wait(2.5 * pause, f"The machine may still be booting. {error}")
        return Failed(error.code, str(error))
    try:
        with closing(shell):
            state = await _gcs_state(job)
            session_name = state.session_name if state else node.session_name
            if failure := await _attempt(job, node, shell, session_name):
                return failure
    except ShellError as error:
        return _failure(job, error.code, str(error)) if error.passing else Failed(error.code, str(error))
    # With neither a GCS nor an adapter, nothing could tell us that the node has joined.
    watched = session_name or (state is None and job.access.gcs)
    if not watched or await _joins(job, node):
        return Done()
    seconds = job.access.install.join_timeout_seconds
    message = f"The commands ended well, but the node did not join the head within {seconds:g} s."
    return _failure(job, "never_joined", f"{message} Check their `ray start`, and the node's route to the head.")


def _refuse(access: Access, node_type: str) -> Failed | None:
    ray = access.install.ray
    if access.install.commands_for(node_type):
        return None
    if ray is None:
        return access.lacks("install.commands (or ray_config)")
    if node_type not in ray.node_types:
        return access.lacks(f"ray_config: available_node_types.{node_type}")
    if node_type in ray.impossible:
        return Failed("left_to_ray", f"Only Ray's own installer can do {node_type}: {ray.impossible[node_type]}.")
    return None


async def _gcs_state(job: Job) -> ClusterState | None:
    if job.access.gcs is not None:
        with suppress(GcsError):
            return await (await job.kit.pool.get(job.cluster, job.access.gcs)).state()
    return None


async def _attempt(job: Job, node: Install, shell: Shell, session_name: str) -> Outcome | None:
    """None if the commands ended well."""
    access, commands = job.access, job.access.install.commands_for(node.node_type)
    job.output.hide(secrets_of(access))
    number = await job.begin()
    seconds = min(access.install.timeout_seconds, job.seconds_left())
    supervised = Node(
        shell,
        job.output,
        lock_name=node.lock_name,
        turn=node.turn,
        seconds=seconds,
        session_name=session_name,
        environment={
            "RAY_HEAD_IP": access.head_address,
            "RAY_CLOUD_INSTANCE_ID": node.machine,
            "RAY_NODE_TYPE_NAME": node.node_type,
            "NODEKEEPER_GCS_ADDRESS": access.gcs.address if access.gcs else "",
            "NODEKEEPER_INSTANCE_ID": node.instance_id,
            "NODEKEEPER_ATTEMPT": str(number),
            # Only the adapter is sure to report a type's resources in full.
            **(_overrides(node.offer) if commands and node.offer and node.session_name else {}),
        },
    )
    try:
        async with timeout(seconds):
            for command in commands:
                await supervised.run(command)
            if not commands:
                await run_ray_updater(access, supervised, node.machine, node.node_type, node.offer)
    except RayletPresent:
        job.output.note("Ray is already running for this instance, so nothing was run.")
    except CommandFailed as error:
        job.exit_code = error.exit_code
        return _failure(job, "command_failed", f"{error} {job.output.last_line()}".strip())
    except TimeoutError:
        if job.seconds_left() <= 0.5:
            return Failed("deadline_exceeded", "The install was still running at its deadline, and was ended.")
        return _failure(job, "timeout", f"The install was ended after {seconds:g} s (install.timeout_seconds).")
    job.exit_code = 0
    return None


def _overrides(offer: NodeOffer) -> dict[str, str]:
    """What Ray's installer gives a `ray start`."""
    values = {"RAY_OVERRIDE_RESOURCES": offer.resources, "RAY_OVERRIDE_LABELS": offer.labels}
    return {name: json.dumps(value) for name, value in values.items() if value}


async def _joins(job: Job, node: Install) -> bool:
    until = time.monotonic() + min(job.access.install.join_timeout_seconds, job.seconds_left())
    while True:
        state = await _gcs_state(job)
        # A command such as `docker run` may not pass the instance's id on.
        if state and any(
            live.cloud_instance_id == node.machine or (not live.cloud_instance_id and live.address == node.address)
            for live in state.live_nodes()
        ):
            return True
        if await job.kit.desk.has_joined(job.ticket):
            return True
        if time.monotonic() > until:
            return False
        await asyncio.sleep(_JOIN_POLL_SECONDS)


def _failure(job: Job, code: str, message: str) -> Outcome:
    steps, failures = job.access.install, job.claim.failures
    if failures + 1 >= steps.max_attempts:
        return Failed(code, message)
    return Retry(backoff(steps.retry_interval_seconds, failures), code, message)
