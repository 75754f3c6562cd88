"""The notices that `nodekeeper-watch` leaves in a cluster's GCS."""

import json
from dataclasses import replace

import structlog

from service.database.change import Change
from service.errors import ServiceError
from service.interruptions.notices import Irrelevant, read_notices
from service.interruptions.rules import STALE_SECONDS
from service.updates.notices import record_notices

log = structlog.get_logger()


def take_gcs_notices(change: Change, notices: dict[str, str]) -> list[str]:
    """Returns the keys of the notices that can be removed from the GCS."""
    taken = []
    for key, text in sorted(notices.items()):
        try:
            (message,) = read_notices(json.loads(text), change.now)
        except (ValueError, RecursionError, ServiceError):
            # Any job can write to the GCS.
            log.warning("notice_unreadable", cluster=change.cluster)
            taken.append(key)
            continue
        if not isinstance(message, Irrelevant):
            items = record_notices(change, [replace(message, source="watch")]).items
            # Keep it for later: after an outage, the update that creates its instance may still be on its way.
            if not items[0].instance_id and 0 < change.now - message.occurred_at < STALE_SECONDS:
                continue
        taken.append(key)
    return taken
