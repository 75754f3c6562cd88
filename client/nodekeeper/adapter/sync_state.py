"""Whether the service's view of the cluster is in sync with the adapter's."""

import logging
from enum import Enum

log = logging.getLogger("nodekeeper.adapter")


class SyncState(Enum):
    IN_SYNC = "The queued updates are all that the service lacks."
    BEHIND = "The service answers, and needs a snapshot. Until it has one, its lease is not extended."
    DISCONNECTED = "The latest call failed. Nobody knows how much of it arrived, so a snapshot follows."


class ResyncReason(Enum):
    """Why the queued updates are not enough, and the service needs a snapshot."""

    OVERFLOW = "the outbox overflowed"
    NOT_QUEUED = "an update could not be queued"
    REFUSED = "the service refused an update"
    OTHER_VERSION = "the service is at a version that we did not write"
    TAKEN_OVER = "Ray took over work that the service had been offered"
    OTHER_CAPABILITIES = "the service can do more or less than before"


class SyncTracker:
    """A state machine with a method for each event. Call them under the outbox's lock."""

    def __init__(self) -> None:
        self.state = SyncState.BEHIND

    def call_failed(self) -> None:
        self.state = SyncState.DISCONNECTED

    def answered(self) -> None:
        if self.state is SyncState.DISCONNECTED:
            self.state = SyncState.BEHIND

    def request_resync(self, gap: ResyncReason) -> None:
        if self.state is SyncState.IN_SYNC:
            log.debug("A snapshot is due: %s.", gap.value)
            self.state = SyncState.BEHIND

    def snapshot_taken(self) -> None:
        self.state = SyncState.IN_SYNC
