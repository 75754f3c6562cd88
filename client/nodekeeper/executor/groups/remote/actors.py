"""The actors of a worker group. Ray ships these classes by value, so no node needs Nodekeeper."""

import asyncio
import os
import socket
import sys
import threading
import types
from collections.abc import Callable
from typing import Any


class SyncActor:
    """Where the workers meet. One meeting is open at a time."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._present: dict[int, tuple[str, Any]] = {}
        self._meeting: asyncio.Future[tuple[str | None, Any]] | None = None

    async def ping(self) -> None:
        pass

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

    def __init__(self, seat: dict[str, Any], world_size: int, sync_actor: Any) -> None:
        self.rank: int = seat["rank"]
        self.local_rank: int = seat["local_rank"]
        self.node_rank: int = seat["node_rank"]
        self.local_world_size: int = seat["local_world_size"]
        self.world_size = world_size
        self.state: dict[str, Any] = {}
        self.hooks: list[Callable[[], object]] = []
        self._sync_actor = sync_actor

    def on_shutdown(self, hook: Callable[[], object]) -> Callable[[], object]:
        self.hooks.append(hook)
        return hook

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

    def __init__(self, seat: dict[str, Any], world_size: int, sync_actor: Any) -> None:
        self._context = WorkerContext(seat, world_size, sync_actor)
        self._port: int | None = None
        self._hook_lock = threading.Lock()
        self._hook_errors: list[str] = []
        module = sys.modules["_nodekeeper_worker"] = types.ModuleType("_nodekeeper_worker")
        vars(module)["context"] = self._context
        for name in ("rank", "local_rank", "node_rank", "world_size", "local_world_size"):
            os.environ[name.upper()] = str(getattr(self._context, name))
        os.environ["GROUP_RANK"] = os.environ["NODE_RANK"]

    def ping(self) -> None:
        pass

    def offer_address(self) -> tuple[str, int]:
        import ray

        if self._port is None:
            with socket.socket() as probe:
                probe.bind(("", 0))
                self._port = probe.getsockname()[1]
        return ray.util.get_node_ip_address(), self._port

    def connect(self, address: str, port: int) -> tuple[int, str]:
        import ray

        os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(port))
        return self._context.rank, ray.get_runtime_context().get_node_id()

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
                    self._hook_errors.append(f"{type(error).__name__}: {error}")
            return "; ".join(self._hook_errors)[:1000].encode(errors="replace").decode() or None
