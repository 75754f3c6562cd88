"""Every use of the private parts of Ray's autoscaler v2. No file of Ray's is edited."""

import asyncio
import inspect
import logging
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from nodekeeper.adapter import providers
from nodekeeper.adapter.check import NEWEST_TRIED, OLDEST_RAY, CannotRun, dotted
from nodekeeper.adapter.link import Link
from nodekeeper.adapter.private_files import withhold
from nodekeeper.adapter.steering.scheduler_hook import hook_scheduler
from nodekeeper.protocol.node_types import install_digest

log = logging.getLogger("nodekeeper.adapter")

_UNSCHEDULABLE_SECONDS = 120
_V2 = "ray.autoscaler.v2"
_SUBSCRIBERS = f"{_V2}.instance_manager.subscribers"
_NEEDED = {
    f"{_V2}.monitor": ("AutoscalerMonitor", "Autoscaler"),
    f"{_V2}.sdk": ("get_cluster_resource_state",),
    f"{_V2}.instance_manager.config": ("FileConfigReader", "KubeRayConfigReader"),
    f"{_SUBSCRIBERS}.ray_stopper": ("RayStopper", "RayStopError"),
    f"{_SUBSCRIBERS}.threaded_ray_installer": ("ThreadedRayInstaller", "RayInstallError"),
}
_NEEDED_ATTRIBUTES = (
    "_instance_manager",
    "_cloud_instance_provider",
    "_config_reader",
    "_gcs_client",
    "_ray_stop_errors_queue",
    "_ray_install_errors_queue",
)


class UnsupportedRay(CannotRun):
    def __init__(self, lack: str) -> None:
        version = import_module("ray").__version__
        super().__init__(
            f"Ray {version} does not fit this client, which was tried with Ray {dotted(OLDEST_RAY)} to "
            f"{dotted(NEWEST_TRIED)}: it lacks {lack}. Change the version of Ray, or upgrade Nodekeeper."
        )


def check_ray() -> None:
    for module_name, names in _NEEDED.items():
        try:
            module = import_module(module_name)
        except ImportError as error:
            raise UnsupportedRay(f"{module_name} ({error})") from None
        for name in names:
            if not hasattr(module, name):
                raise UnsupportedRay(f"{module_name}.{name}")
    parameters = inspect.signature(import_module(f"{_V2}.monitor").AutoscalerMonitor).parameters
    if missing := {"address", "config_reader", "log_dir", "monitor_ip"} - set(parameters):
        raise UnsupportedRay(f"AutoscalerMonitor({', '.join(sorted(missing))})")


def file_config(path: Path, private: list[Path]) -> Any:
    """Ray copies the head's file mounts to each worker. The `private` files are kept out of that."""
    stock = import_module(f"{_V2}.instance_manager.config").FileConfigReader

    class Reader(stock):  # type: ignore[misc, valid-type]
        def _read(self) -> Any:
            config = super()._read()
            withhold(config._configs, private)
            # Reuse the config object if nothing changed, as a new one hashes the file mounts again before an install.
            earlier = getattr(self, "_cached_config", None)
            return earlier if earlier is not None and earlier._configs == config._configs else config

    return Reader(str(path), skip_content_hash=True)


def kuberay_config(cluster: str, namespace: str) -> Any:
    producer = import_module("ray.autoscaler._private.kuberay.autoscaling_config").AutoscalingConfigProducer
    return import_module(f"{_V2}.instance_manager.config").KubeRayConfigReader(producer(cluster, namespace))


def own_address(port: int) -> str:
    """Ray's installer tells workers to join the host of the GCS address, so loopback will not do."""
    host = import_module("ray").util.get_node_ip_address()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def session_dir(address: str) -> Path:
    """Waits until the head node has registered. By then the GCS also has the session's name."""
    gcs_client = _gcs_client(address)
    while not (heads := [node for node in gcs_client.get_all_node_info().values() if node.is_head_node]):
        time.sleep(0.5)
    head = max(heads, key=lambda node: node.start_time_ms)
    return Path(getattr(head, "session_dir", "") or "/tmp/ray/session_latest")


def runs_v2(address: str) -> bool:
    """With v1 the head's node has no machine id, and nothing can be drained."""
    return bool(import_module(f"{_V2}.utils").is_autoscaler_v2(fetch_from_server=True, gcs_client=_gcs_client(address)))


def session_name(address: str) -> str:
    return str(_gcs_client(address).internal_kv_get(b"session_name", b"session").decode())


def leave_for_jobs(address: str, key: str, value: str) -> None:
    _gcs_client(address).internal_kv_put(key.encode(), value.encode(), True, None, timeout=10)


@cache
def _gcs_client(address: str) -> Any:
    return import_module("ray._raylet").GcsClient(address=address)


def actor_life(gcs_client: Any, actor_id: str) -> int | None:
    """How often the actor has been restarted, or None if it is dead for good."""

    async def ask() -> Any:
        wanted = import_module("ray").ActorID(bytes.fromhex(actor_id))
        return await gcs_client.async_get_all_actor_info(actor_id=wanted, timeout=10)

    rows = asyncio.run(ask()).values()
    return next((int(row.num_restarts) for row in rows if row.state != row.DEAD), None)


def build_monitor(link: Link, address: str, config_reader: Any, logs_dir: Path, monitor_ip: str) -> Any:
    """Ray's own monitor, whose `run` never returns."""
    monitor = import_module(f"{_V2}.monitor").AutoscalerMonitor(
        address=address, config_reader=config_reader, log_dir=str(logs_dir), monitor_ip=monitor_ip
    )
    head = {"session_name": monitor._session_name, "head_address": address}
    monitor.autoscaler = AutoscalerHooks(monitor.autoscaler, link, head)
    return monitor


class AutoscalerHooks:
    """Stands in for Ray's installer, stopper and availability monitor, and keeps them for an outage."""

    def __init__(self, autoscaler: Any, link: Link, head: dict[str, str] | None = None) -> None:
        for name in _NEEDED_ATTRIBUTES:
            if not hasattr(autoscaler, name):
                raise UnsupportedRay(f"Autoscaler.{name}")
        subscribers = getattr(autoscaler._instance_manager, "_status_update_subscribers", None)
        if not isinstance(subscribers, list):
            raise UnsupportedRay("InstanceManager._status_update_subscribers")
        self._autoscaler, self._link, self._head = autoscaler, link, head or {}
        by_class = {type(subscriber).__name__: subscriber for subscriber in subscribers}
        self._own_parts = {"install": by_class.get("ThreadedRayInstaller"), "stop": by_class.get("RayStopper")}
        if self._own_parts["stop"] is None:
            raise UnsupportedRay("a RayStopper among the instance manager's subscribers")
        subscribers[:] = [item for item in subscribers if item not in self._own_parts.values()] + [self]
        # Ray's own monitor stays subscribed, so that its scores are current if we fall back on them.
        self._own_monitor: Any = getattr(autoscaler, "_cloud_resource_monitor", None)
        if self._own_monitor is None:
            log.warning("The scheduler of this version of Ray takes no scores. They are still recorded.")
        else:
            autoscaler._cloud_resource_monitor = self
        provider = autoscaler._cloud_instance_provider
        providers.explain_errors(provider)
        self._provider = (
            providers.VmProvider(provider, lambda: link.active)
            if hasattr(provider, "v1_provider")
            else providers.PodProvider(provider, self._patience)
        )
        self._steerer = hook_scheduler(autoscaler, link, self._provider)
        self._failing_since: float | None = None
        # Called after each round with the time since which all rounds have failed, or None if this one passed.
        self.after_round: Callable[[float | None], None] = lambda _failing_since: None
        link.locate = self._provider.locate
        link.describe(self._report())

    @property
    def cloud(self) -> Any:
        """The provider that Ray's own installer uses, if this cluster has installs."""
        return self._autoscaler._cloud_instance_provider.v1_provider if self._own_parts["install"] else None

    def what_has_ended(self) -> str:
        """What is stopping along with the autoscaler: "nothing", the "head", or "all" of the cluster."""
        if isinstance(self._provider, providers.PodProvider):
            return "all" if self._provider.cluster_is_gone() else "nothing"
        # `ray stop` ends the head's raylet before the autoscaler.
        try:
            nodes = self._autoscaler._gcs_client.get_all_node_info(timeout=2).values()
        except Exception:
            return "head"
        return "nothing" if any(node.is_head_node and node.state == node.ALIVE for node in nodes) else "head"

    def update_autoscaling_state(self) -> Any:
        try:
            self._run_local_work()
            self._return_failures()
        except Exception:
            log.exception("Could not pass Nodekeeper's results to the reconciler; they are kept for the next loop.")
        state = self._autoscaler.update_autoscaling_state()
        if state is not None:
            self._link.reconciled(self._report())
        self._failing_since = (self._failing_since or time.monotonic()) if state is None else None
        self.after_round(self._failing_since)
        return state

    def notify(self, events: list[Any]) -> None:
        """Called inside the reconcile loop, which a wait or an exception here would break."""
        from google.protobuf.json_format import MessageToDict

        try:
            for event in events:
                self._link.notify(MessageToDict(event, preserving_proto_field_name=True), event)
            self._run_local_work()
        except Exception:
            log.exception("Could not queue an update for Nodekeeper.")
            self._link.outbox.request_resync("an update could not be queued")

    # Ray sorts by fit, then this, then the user's priority, then `get_resource_availabilities`.
    def get_recoverable_resource_availabilities(self) -> dict[str, float]:
        if self._link.scores.available:
            return self._link.scores.recoveries()
        return dict(self._own_monitor.get_recoverable_resource_availabilities())

    def get_resource_availabilities(self) -> dict[str, float]:
        if self._link.scores.available:
            return self._link.scores.scores(self._config().get_node_type_configs() or {})
        return dict(self._own_monitor.get_resource_availabilities())

    def _patience(self) -> float:
        guidance = self._link.advice.current()
        return guidance.plan["unschedulable_seconds"] if guidance else _UNSCHEDULABLE_SECONDS

    def _config(self) -> Any:
        return self._autoscaler._config_reader.get_cached_autoscaling_config()

    def _run_local_work(self) -> None:
        for task in self._link.outbox.claim_local_work():
            if part := self._own_parts[task.kind]:
                log.info("Ray's own part does the %s of %s.", task.kind, task.instance_id)
                part.notify([task.event])

    def _return_failures(self) -> None:
        autoscaler, running = self._autoscaler, None
        for task in self._link.outbox.failures():
            if task.kind == "install":
                error = import_module(f"{_SUBSCRIBERS}.threaded_ray_installer").RayInstallError
                autoscaler._ray_install_errors_queue.put(error(task.instance_id, task.failure))
            else:
                running = self._running_nodes() if running is None else running
                # The reconciler asserts that a node whose stop failed is still running, so report only those.
                if task.event.termination_request.ray_node_id in running:
                    error = import_module(f"{_SUBSCRIBERS}.ray_stopper").RayStopError
                    autoscaler._ray_stop_errors_queue.put(error(task.instance_id))
            task.settled = True
            log.info("The %s of %s failed: %r", task.kind, task.instance_id, task.failure)

    def _running_nodes(self) -> set[str]:
        status = import_module("ray.core.generated.autoscaler_pb2").NodeStatus
        state = import_module(f"{_V2}.sdk").get_cluster_resource_state(self._autoscaler._gcs_client)
        return {node.node_id.hex() for node in state.node_states if node.status in (status.RUNNING, status.IDLE)}

    def _report(self) -> dict[str, Any]:
        config = self._config()
        head, idle_seconds = config.get_head_node_type(), config.get_idle_timeout_s()
        node_types, kinds = {}, config.get_config("available_node_types")
        machines = self._provider.machines(config.get_config("provider", {}), kinds)
        for name, limits in (config.get_node_type_configs() or {}).items():
            own_idle_seconds = getattr(limits, "idle_timeout_s", None)
            node_types[name] = {
                "resources": dict(limits.resources),
                "labels": {key: str(value) for key, value in limits.labels.items()},
                "market": self._provider.market(name, kinds[name]),
                **machines[name],
                "hosts": self._provider.hosts(name),
                "priority": getattr(limits, "priority", 0),
                "min_workers": limits.min_worker_nodes,
                # Ray counts the head among the nodes of its type.
                "max_workers": _bounded(limits.max_worker_nodes - (name == head)),
                "idle_timeout_seconds": idle_seconds if own_idle_seconds is None else own_idle_seconds,
            }
        installed = () if config.disable_node_updaters() else node_types
        return {
            "node_types": node_types,
            "head_node_type": head,
            "max_workers": _bounded(config.get_max_num_worker_nodes()),
            "ray_version": import_module("ray").__version__,
            "install_digests": {name: install_digest(config.get_config, name) for name in installed},
            **self._head,
            "unschedulable": self._provider.unschedulable(),
            "moves": self._steerer.moves if self._steerer else None,
            "steering_error": self._steerer.error if self._steerer else "Its scheduler lacks what steering needs.",
        }


def _bounded(count: float | None) -> int | None:
    """KubeRay writes "no limit" as the largest 32-bit number, and adds those up."""
    return None if count is None or count >= 2**31 - 1 else max(0, int(count))
