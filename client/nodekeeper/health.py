"""A job says that the node it runs on is broken."""

import logging

from nodekeeper.client import Client
from nodekeeper.errors import NodekeeperError
from nodekeeper.own_node import TIMEOUT_SECONDS, own_instance, own_node_id

log = logging.getLogger("nodekeeper")

_REASON_LENGTH = 1_000


def report_broken_node(reason: str) -> bool:
    """Have this process's node taken out of use. It counts as a suspicion, so work that may not be moved is not ended.

    Returns whether the service has the report. It is made for an `except` block, so a service that is away is no error.
    """
    node_id = own_node_id("report_broken_node")
    try:
        with Client(timeout=TIMEOUT_SECONDS, retries=0) as client:
            instance_id, text = own_instance(client, node_id)["instance_id"], str(reason).replace("\0", "")
            client.report_health(instance_id, healthy=False, reason=text[:_REASON_LENGTH], certain=False)
    except NodekeeperError as error:
        log.warning("Could not report that this node is broken: %s", error)
        return False
    return True
