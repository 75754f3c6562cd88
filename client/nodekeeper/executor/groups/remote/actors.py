"""The actors of a worker group. Ray ships these classes by value, so no node needs Nodekeeper."""

import asyncio
import os
import socket
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_DRAIN_POLL_SECONDS = 0.5


class SyncActor:
    """Where the workers meet, one meeting at a time, and hear of warnings.

    It learns of those from Ray, so they arrive while Nodekeeper is down too.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._present: dict[int, tuple[str, Any]] = {}
        self._meeting: asyncio.Future[tuple[str | None, Any]] | None = None
        self._warning: dict[str, Any] | None = None
        self._news = asyncio.Event()
        self._watching: asyncio.Task[None] | None = None

    async def ping(self) -> None:
        pass

    async def watch(self, nodes: list[str]) -> None:
        """`nodes` has the node of each rank."""
        self._watching = self._watching or asyncio.create_task(self._ensure_poller(nodes))

    async def _ensure_poller(self, nodes: list[str]) -> None:
        from ray._private.state import state

        # Ray cannot undo a drain, and stops listing a node once it is dead.
        deadlines: dict[str, int] = {}
        while True:
            # The GCS may be restarting.
            with suppress(Exception):
                draining = await asyncio.to_thread(state.get_draining_nodes)
                deadlines.update({node: draining[node] for node in draining.keys() & set(nodes)})
            if deadlines:
                warning = {
                    "deadline": min((at / 1000 for at in deadlines.values() if at), default=None),
                    "ranks": [rank for rank, node in enumerate(nodes) if node in deadlines],
                }
                if warning != self._warning:
                    self._warning = warning
                    self._news.set()
                    self._news.clear()
            await asyncio.sleep(_DRAIN_POLL_SECONDS)

    async def next_warning(self, known: dict[str, Any] | None) -> dict[str, Any] | None:
        while self._warning == known:
            await self._news.wait()
        return self._warning

    async def meet(self, rank: int, purpose: str, value: Any, timeout: float) -> tuple[str | None, Any]:
        """Returns what went wrong, if anything, and rank 0's value."""
        if self._meeting is None:
            self._meeting, self._present = asyncio.get_running_loop().create_future(), {}
        meeting, present = self._meeting, self._present
        present[rank] = (purpose, value)
        if len(present) == self._size:
            mixed = len({purpose for purpose, _ in present.values()}) > 1
            meeting.set_result(("mixed", None) if mixed else (None, present[0][1]))
            self._meeting = None
        await asyncio.wait([meeting], timeout=timeout)
        if not meeting.done():
            # All who wait fail together, so that the next meeting starts clean.
            meeting.set_result(("timeout", [other for other in range(self._size) if other not in present]))
            self._meeting = None
        return meeting.result()


class WorkerContext:
    """What `nodekeeper.current_worker()` returns. The client's `WorkerContext` protocol documents it."""

    def __init__(self, info: dict[str, Any], world_size: int, sync_actor: Any) -> None:
        self.rank: int = info["rank"]
        self.local_rank: int = info["local_rank"]
        self.node_rank: int = info["node_rank"]
        self.local_world_size: int = info["local_world_size"]
        self.world_size = world_size
        self.state: dict[str, Any] = {}
        self.warning: dict[str, Any] | None = None
        self.hooks: list[Callable[[], object]] = []
        self._listeners: list[Callable[[Any], object]] = []
        self._warning_lock = threading.Lock()
        self._sync_actor = sync_actor

    def on_shutdown(self, hook: Callable[[], object]) -> Callable[[], object]:
        self.hooks.append(hook)
        return hook

    def on_warning(self, listener: Callable[[Any], object]) -> Callable[[Any], object]:
        with self._warning_lock:
            self._listeners.append(listener)
            warning = self.warning
        if warning:
            listener(warning)
        return listener

    def warn(self, warning: dict[str, Any]) -> None:
        with self._warning_lock:
            self.warning, listeners = warning, list(self._listeners)
        for listener in listeners:
            # Each listener gets a thread, so that one that hangs cannot delay a later warning or the hooks.
            threading.Thread(target=listener, args=(warning,), daemon=True).start()

    def barrier(self, timeout: float = 600) -> None:
        self._meet("barrier", None, timeout)

    def broadcast(self, value: Any = None, timeout: float = 600) -> Any:
        from ray import cloudpickle

        # As bytes, so that the sync actor need not be able to import the value's class.
        return cloudpickle.loads(self._meet("broadcast", cloudpickle.dumps(value) if self.rank == 0 else None, timeout))

    def _meet(self, purpose: str, value: Any, timeout: float) -> Any:
        import ray

        trouble, result = ray.get(self._sync_actor.meet.remote(self.rank, purpose, value, timeout))
        if trouble == "timeout":
            raise TimeoutError(f"The {purpose} timed out; these ranks did not arrive: {result}")
        if trouble == "mixed":
            raise RuntimeError("Some workers called barrier while others called broadcast.")
        return result


class WorkerActor:
    """`run` has a thread to itself. The rest answer on others, so that a busy worker can be shut down."""

    def __init__(
        self, info: dict[str, Any], world_size: int, sync_actor: Any, job_id: str | None, import_path: list[str]
    ) -> None:
        if job_id:
            from ray._private.ray_constants import LOG_PREFIX_JOB_ID

            # Ray sends a worker's output to the job that the last such line names.
            for stream in (sys.stdout, sys.stderr):
                print(f"{LOG_PREFIX_JOB_ID}{job_id}", file=stream, flush=True)
        sys.path[:0] = [folder for folder in import_path if folder not in sys.path]
        self._context, self._sync_actor = WorkerContext(info, world_size, sync_actor), sync_actor
        self._heeding: threading.Thread | None = None
        self._port: int | None = None
        self._hook_lock = threading.Lock()
        self._hook_errors: list[str] = []
        module = sys.modules["_nodekeeper_worker"] = types.ModuleType("_nodekeeper_worker")
        vars(module)["context"] = self._context
        for name in ("rank", "local_rank", "node_rank", "world_size", "local_world_size"):
            os.environ[name.upper()] = str(getattr(self._context, name))
        os.environ["GROUP_RANK"] = os.environ["NODE_RANK"]

    def __repr__(self) -> str:
        """Ray puts this before each line of output."""
        return f"rank {self._context.rank}"

    def ping(self) -> None:
        pass

    def offer_address(self) -> tuple[str, int]:
        import ray

        if self._port is None:
            with socket.socket() as probe:
                probe.bind(("", 0))
                self._port = probe.getsockname()[1]
        return ray.util.get_node_ip_address(), self._port

    def connect(self, address: str, port: int, lead: float) -> tuple[int, str]:
        import ray

        os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(port))
        if self._heeding is None:
            self._heeding = threading.Thread(target=self._heed_warnings, args=(lead,), daemon=True)
            self._heeding.start()
        return self._context.rank, ray.get_runtime_context().get_node_id()

    def _heed_warnings(self, lead: float) -> None:
        import ray

        # The sync actor ends only with the group, whose shutdown then calls the hooks.
        with suppress(ray.exceptions.RayError):
            self._context.warn(ray.get(self._sync_actor.next_warning.remote(None)))
            threading.Thread(target=self._call_hooks_in_time, args=(lead,), daemon=True).start()
            while True:
                self._context.warn(ray.get(self._sync_actor.next_warning.remote(self._context.warning)))

    def _call_hooks_in_time(self, lead: float) -> None:
        """The deadline may move, and a hook may be added late."""
        while warning := self._context.warning:
            if time.time() >= (warning["deadline"] or 0) - lead:
                self.shut_down()
            time.sleep(0.1)

    def run(self, call: bytes) -> Any:
        from ray import cloudpickle

        function, args, kwargs = cloudpickle.loads(call)
        return function(*args, **kwargs)

    def shut_down(self) -> str | None:
        """Run each hook once, the last registered first. A second call waits for the first."""
        with self._hook_lock:
            while self._context.hooks:
                try:
                    self._context.hooks.pop()()
                except BaseException as error:
                    # Print it too: on a warned node, nobody may be left to collect the error.
                    traceback.print_exc()
                    self._hook_errors.append(f"{type(error).__name__}: {error}")
            return "; ".join(self._hook_errors)[:1000].encode(errors="replace").decode() or None
