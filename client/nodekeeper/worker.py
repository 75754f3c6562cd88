"""What running work sees of its node and worker. It travels by value, so it imports nothing of this package."""

import logging
import sys
import time
from collections.abc import Callable
from typing import Any, Protocol, TypedDict, cast

_ASK_EVERY_SECONDS = 1
_TELL_WITHIN_SECONDS = 5


class NodeWarning(TypedDict):
    deadline: float | None
    """When the node is expected to end, in Unix seconds. None if Ray was given no time."""


class GroupWarning(NodeWarning):
    """Its deadline is the earliest of the group's."""

    ranks: list[int]
    """The workers whose nodes are draining."""


class WorkerContext(Protocol):
    rank: int
    local_rank: int
    node_rank: int
    world_size: int
    local_world_size: int
    state: dict[str, Any]
    """Kept from one `run` to the next."""
    warning: GroupWarning | None
    """Set once any node of the group is draining. Workers do not learn of it at the same instant."""

    def barrier(self, timeout: float = 600) -> None:
        """Wait for every worker. Raises TimeoutError, which names the ranks that did not come."""

    def broadcast(self, value: Any = None, timeout: float = 600) -> Any:
        """Every worker calls this, and each gets the value that rank 0 gave."""

    def on_shutdown(self, hook: Callable[[], object]) -> Callable[[], object]:
        """Have this called once, even while `run` is busy: at shutdown, or shortly before a warning's deadline."""

    def on_warning(self, listener: Callable[[GroupWarning], object]) -> Callable[[GroupWarning], object]:
        """Have this called on a thread each time that `warning` changes, and at once if there is one already."""


def current_worker() -> "WorkerContext":
    module = sys.modules.get("_nodekeeper_worker")
    if module is None:
        raise RuntimeError("current_worker() works only in a function that `group.run` has sent to a worker")
    return cast("WorkerContext", module.context)


_draining: dict[str, int] = {}
_asked_at = float("-inf")


def node_warning() -> "NodeWarning | None":
    """None unless this process's node is draining. Ray is asked at most once a second, and Nodekeeper never."""
    global _draining, _asked_at
    import ray

    if not ray.is_initialized():
        raise RuntimeError("node_warning() works only in a Ray task or actor, or after ray.init()")
    if abs(time.time() - _asked_at) >= _ASK_EVERY_SECONDS:
        _draining, _asked_at = ray._private.state.state.get_draining_nodes(), time.time()
    deadline_ms = _draining.get(ray.get_runtime_context().get_node_id())
    return None if deadline_ms is None else {"deadline": deadline_ms / 1000 or None}


def checkpointed() -> bool:
    """Say that progress has just been saved. Returns whether that was recorded, and never raises.

    An actor speaks for itself, a Ray Train worker for its run, and a driver for all of its job's actors.
    """
    try:
        import ray

        if not ray.is_initialized():
            return False
        context = ray.get_runtime_context()
        if context.worker.mode == ray.SCRIPT_MODE:
            caller = context.get_job_id()
        elif not (caller := context.get_actor_id()):
            return False
        value = f"{caller} {int(time.time() * 1000)}".encode()
        context.worker.gcs_client.internal_kv_put(checkpoint_key(caller), value, True, timeout=_TELL_WITHIN_SECONDS)
    except Exception as error:
        logging.getLogger(__name__).warning("The checkpoint was not recorded: %r", error)
        return False
    return True


def checkpoint_key(caller: str) -> bytes:
    """Callers share 65,536 keys, so that nobody has to remove any.

    The value names its caller. One whose value was overwritten only seems to have saved less recently.
    """
    return f"nodekeeper-checkpoint/{caller[:4]}".encode()
