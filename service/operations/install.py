"""Install Ray on a node, so that it joins the head as it would under Ray's own installer."""

import asyncio
import json
import time
from contextlib import closing, suppress
from dataclasses import dataclass

from schemas.clusters import AutoscalerReport, NodeTypeLimits
from service.clusters.capabilities import moved_head
from service.clusters.facts import GcsHealth, Heartbeat
from service.instances.rules import InstanceRecord
from service.operations.job import Job
from service.operations.records import load_operations
from service.operations.rules import Done, Failed, Outcome, Retry, Wait, not_configured
from service.ray.channel import GcsError
from service.ray.gcs import ClusterState, GcsPool
from service.ray.updater import run_ray_updater
from service.runners.connecting import connect
from service.runners.node import CommandFailed, Node, RayletPresent
from service.runners.output import secrets_of
from service.runners.shell import NotReady, Shell, ShellError
from service.timing import backoff

_BOOT_POLL_SECONDS = 2
# A booting machine may answer for minutes before it has been given our key. Ray waits as long.
_BOOT_SECONDS = 900
# The fault may be in our key or our route, so an adapter is given the chance to wait on with Ray's own.
_HAND_OVER_SECONDS = 300
_LOGIN_POLL_SECONDS = 5
_JOIN_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class _Head:
    """What is known of the head that the node is to join."""

    report: AutoscalerReport
    session_name: str
    # False if neither a GCS nor an adapter could tell us that the node has joined.
    watched: bool


async def install(pool: GcsPool, job: Job) -> Outcome:
    instance = job.instance
    assert instance is not None
    heartbeat, health = await job.store.read(job.cluster, lambda view: (Heartbeat.load(view), GcsHealth.load(view)))
    if moved := moved_head(job.config, heartbeat, health):
        return Failed("head_moved", moved.describe(job.cluster))
    if refusal := _refuse(job, instance.instance_type or ""):
        return refusal
    machine = instance.cloud_instance_id or instance.instance_id
    waited = job.store.clock() - job.operation.created_at
    ray_can_try = (
        bool(heartbeat.report.session_name) and waited > _HAND_OVER_SECONDS and not job.operation.attempt_count
    )
    try:
        shell = await connect(job.store, job.cluster, instance.address, machine)
    except NotReady as error:
        return Failed("ssh_unreachable", str(error)) if ray_can_try else Wait(_BOOT_POLL_SECONDS, str(error))
    except ShellError as error:
        if error.passing and waited < _BOOT_SECONDS and not ray_can_try:
            return Wait(_LOGIN_POLL_SECONDS, f"The machine may still be booting. {error}")
        return Failed(error.code, str(error))
    try:
        with closing(shell):
            head = await _find_head(pool, job, heartbeat.report)
            if failure := await _attempt(job, instance, machine, shell, head):
                return failure
    except ShellError as error:
        return _failure(job, error.code, str(error)) if error.passing else Failed(error.code, str(error))
    if not head.watched or await _joins(pool, job, machine, instance.address):
        return Done()
    seconds = job.config.install.join_timeout_seconds
    message = f"The commands ended well, but the node did not join the head within {seconds:g} s."
    return _failure(job, "never_joined", f"{message} Check their `ray start`, and the node's route to the head.")


def _refuse(job: Job, node_type: str) -> Failed | None:
    ray_file = job.config.ray_file
    if job.config.commands_for(node_type):
        return None
    if ray_file is None:
        return not_configured(job.cluster, "install.commands (or ray_config)")
    if node_type not in ray_file.limits.node_types:
        return not_configured(job.cluster, f"ray_config: available_node_types.{node_type}")
    if node_type in ray_file.tpu_types:
        return Failed("left_to_ray", f"Only Ray's own installer can do {node_type}: {ray_file.left_to_ray[node_type]}.")
    return None


async def _gcs_state(pool: GcsPool, job: Job) -> ClusterState | None:
    if job.config.gcs_address is not None:
        with suppress(GcsError):
            return await (await pool.get(job.cluster, job.config)).state()
    return None


async def _find_head(pool: GcsPool, job: Job, report: AutoscalerReport) -> _Head:
    if state := await _gcs_state(pool, job):
        return _Head(report, state.session_name, watched=bool(state.session_name))
    return _Head(report, report.session_name or "", watched=bool(report.session_name or job.config.gcs_address))


async def _attempt(job: Job, instance: InstanceRecord, machine: str, shell: Shell, head: _Head) -> Outcome | None:
    """None if the commands ended well."""
    config, operation, node_type = job.config, job.operation, instance.instance_type or ""
    commands, reported = config.commands_for(node_type), head.report.node_types.get(node_type)
    job.output.hide(secrets_of(job.store.settings, config, job.store.database.url.password))
    number = await job.begin()
    seconds = min(config.install.timeout_seconds, job.seconds_left())
    node = Node(
        shell,
        job.output,
        lock_name=f"{job.cluster_uid}/{machine}",
        turn=operation.position * 10**6 + operation.claims,
        seconds=seconds,
        session_name=head.session_name,
        environment={
            "RAY_HEAD_IP": config.head_address,
            "RAY_CLOUD_INSTANCE_ID": machine,
            "RAY_NODE_TYPE_NAME": node_type,
            "NODEKEEPER_GCS_ADDRESS": config.gcs_address or "",
            "NODEKEEPER_INSTANCE_ID": instance.instance_id,
            "NODEKEEPER_ATTEMPT": str(number),
            # Only the adapter is sure to report a type's resources in full.
            **(_overrides(reported) if commands and reported and head.report.session_name else {}),
        },
    )
    try:
        async with asyncio.timeout(seconds):
            for command in commands:
                await node.run(command)
            if not commands:
                await run_ray_updater(config, node, machine, node_type, reported)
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


def _overrides(reported: NodeTypeLimits) -> dict[str, str]:
    """What Ray's installer gives a `ray start`."""
    values = {"RAY_OVERRIDE_RESOURCES": reported.plain_resources, "RAY_OVERRIDE_LABELS": reported.labels}
    return {name: json.dumps(value) for name, value in values.items() if value}


async def _joins(pool: GcsPool, job: Job, machine: str, address: str | None) -> bool:
    until = time.monotonic() + min(job.config.install.join_timeout_seconds, job.seconds_left())
    while True:
        state = await _gcs_state(pool, job)
        # A command such as `docker run` may not pass the instance's id on.
        if state and any(
            node.cloud_instance_id == machine or (not node.cloud_instance_id and node.address == address)
            for node in state.live_nodes()
        ):
            return True
        (stored,) = await job.store.read(job.cluster, lambda view: load_operations(view, [job.operation.id]))
        if stored.last_chance:
            # The autoscaler has reported the node as joined.
            return True
        if time.monotonic() > until:
            return False
        await asyncio.sleep(_JOIN_POLL_SECONDS)


def _failure(job: Job, code: str, message: str) -> Outcome:
    settings, failures = job.config.install, job.operation.failures
    if failures + 1 >= settings.max_attempts:
        return Failed(code, message)
    return Retry(backoff(settings.retry_interval_seconds, failures), code, message)
