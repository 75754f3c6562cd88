"""The Nodekeeper client, and the adapter that runs Ray's autoscaler on the service."""

from nodekeeper.client import Client
from nodekeeper.errors import ApiError, NodekeeperError, Unreachable, WorkerGroupError
from nodekeeper.leases import Reservation
from nodekeeper.worker import GroupWarning, NodeWarning, WorkerContext, current_worker, node_warning
from nodekeeper.worker_groups import RunningGroup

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
    "current_worker",
    "node_warning",
]
