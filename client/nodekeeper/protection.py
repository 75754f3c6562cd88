"""A job keeps the node that it runs on."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from nodekeeper.client import Client
from nodekeeper.errors import NodekeeperError
from nodekeeper.leases import renewing

log = logging.getLogger("nodekeeper")

# The job waits for the first call and the last, so a service that is away must not hold it up for long.
_TIMEOUT_SECONDS = 5
_LONGEST_SECONDS = 3_600


@contextmanager
def protect_node(reason: str = "", *, ttl_seconds: float = 300) -> Iterator[None]:
    """Protect this process's node from voluntary drains while the block runs. The cloud can still take it.

    The block runs even if the node cannot be protected. If the process dies, protection ends within `ttl_seconds`.
    """
    import ray

    if not ray.is_initialized():
        raise RuntimeError("protect_node() works only in a Ray task or actor, or after ray.init()")
    if not 1 <= ttl_seconds <= _LONGEST_SECONDS:
        raise ValueError(f"ttl_seconds must be from 1 to {_LONGEST_SECONDS}; the block may run for longer")
    context = ray.get_runtime_context()
    node_id, holder = context.get_node_id(), uuid.uuid4().hex
    reason = reason or f"The job {context.get_job_id()} asked for it."

    def send(protect: bool = True) -> None:
        # Both are found anew each time: the head may not have reached the service yet, and instance ids can change.
        with Client(timeout=_TIMEOUT_SECONDS, retries=0) as client:
            instance = next(client.list_instances(live=True, search=node_id), None)
            if instance is None:
                raise NodekeeperError("unknown_node", "The autoscaler has not reported this node yet.")
            if instance["node_kind"] == "HEAD":
                return
            if protect:
                client.protect_instance(instance["instance_id"], ttl_seconds=ttl_seconds, reason=reason, holder=holder)
            else:
                client.unprotect_instance(instance["instance_id"], holder=holder)

    def attempt(protect: bool, warning: str) -> bool:
        try:
            send(protect)
        except NodekeeperError as error:
            log.warning("%s: %s", warning, error)
            return False
        return True

    began = attempt(True, "This node is not protected yet")
    try:
        with renewing("this node's protection", ttl_seconds, send, overdue=not began):
            yield
    finally:
        attempt(False, "Could not end this node's protection, which will expire instead")
