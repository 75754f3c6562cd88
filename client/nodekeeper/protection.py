"""A job keeps the node that it runs on."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from nodekeeper.client import Client
from nodekeeper.errors import NodekeeperError
from nodekeeper.leases import renewing
from nodekeeper.own_node import TIMEOUT_SECONDS, own_instance, own_node_id

log = logging.getLogger("nodekeeper")

_LONGEST_SECONDS = 3_600


@contextmanager
def protect_node(reason: str = "", *, ttl_seconds: float = 300) -> Iterator[None]:
    """Protect this process's node from voluntary drains while the block runs. The cloud can still take it.

    The block runs even if the node cannot be protected. If the process dies, protection ends within `ttl_seconds`.
    """
    import ray

    node_id, holder = own_node_id("protect_node"), uuid.uuid4().hex
    if not 1 <= ttl_seconds <= _LONGEST_SECONDS:
        raise ValueError(f"ttl_seconds must be from 1 to {_LONGEST_SECONDS}; the block may run for longer")
    reason = reason or f"The job {ray.get_runtime_context().get_job_id()} asked for it."

    def send(protect: bool = True) -> None:
        # Both are found anew each time: the head may not have reached the service yet, and instance ids can change.
        with Client(timeout=TIMEOUT_SECONDS, retries=0) as client:
            instance = own_instance(client, node_id)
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
