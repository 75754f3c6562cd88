"""The Nodekeeper client, and the adapter that runs Ray's autoscaler on the service.

Its names are imported on first use: the watch and the agent's supervisor must run where httpx could not be installed.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nodekeeper.client import Client
    from nodekeeper.errors import ApiError, NodekeeperError, Unreachable, WorkerGroupError
    from nodekeeper.health import report_broken_node
    from nodekeeper.leases import Reservation
    from nodekeeper.protection import protect_node
    from nodekeeper.worker import GroupWarning, NodeWarning, WorkerContext, checkpointed, current_worker, node_warning
    from nodekeeper.worker_groups import RunningGroup
else:

    def __getattr__(name: str) -> object:
        for module in (
            ("errors", "worker", "leases", "worker_groups", "client", "protection", "health") if name in __all__ else ()
        ):
            if found := getattr(import_module(f"nodekeeper.{module}"), name, None):
                return found
        raise AttributeError(f"module 'nodekeeper' has no attribute {name!r}")


__all__ = [
    "ApiError",
    "Client",
    "GroupWarning",
    "NodeWarning",
    "NodekeeperError",
    "Reservation",
    "RunningGroup",
    "Unreachable",
    "WorkerContext",
    "WorkerGroupError",
    "checkpointed",
    "current_worker",
    "node_warning",
    "protect_node",
    "report_broken_node",
]
