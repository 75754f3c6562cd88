"""The node that a job's process runs on."""

from nodekeeper import types
from nodekeeper.client import Client
from nodekeeper.errors import NodekeeperError

# The job waits for these calls, so a service that is away must not hold it up for long.
TIMEOUT_SECONDS = 5


def own_node_id(caller: str) -> str:
    import ray

    if not ray.is_initialized():
        raise RuntimeError(f"{caller}() works only in a Ray task or actor, or after ray.init()")
    return str(ray.get_runtime_context().get_node_id())


def own_instance(client: Client, node_id: str) -> types.Instance:
    instance = next(client.list_instances(live=True, search=node_id), None)
    if instance is None:
        raise NodekeeperError("unknown_node", "The autoscaler has not reported this node yet.")
    return instance
