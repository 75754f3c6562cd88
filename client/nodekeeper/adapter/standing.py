"""How the service's picture of the cluster stands to the adapter's."""

import logging
from enum import Enum

log = logging.getLogger("nodekeeper.adapter")


class State(Enum):
    IN_STEP = "The queued updates are all that the service lacks."
    BEHIND = "The service answers, and needs a snapshot. Until it has one, its lease is not extended."
    CUT_OFF = "The latest call failed. Nobody knows how much of it arrived, so a snapshot follows."


class Gap(Enum):
    """Why the updates alone no longer tell the service everything."""

    OVERFLOW = "the outbox overflowed"
    NOT_QUEUED = "an update could not be queued"
    REFUSED = "the service refused an update"
    OTHER_VERSION = "the service is at a version that we did not write"
    TAKEN_OVER = "Ray took over work that the service had been offered"
    OTHER_CAPABILITIES = "the service can do more or less than before"


class Standing:
    """Each method is one event. The outbox's lock guards them."""

    def __init__(self) -> None:
        self.state = State.BEHIND

    def call_failed(self) -> None:
        self.state = State.CUT_OFF

    def answered(self) -> None:
        if self.state is State.CUT_OFF:
            self.state = State.BEHIND

    def gap_found(self, gap: Gap) -> None:
        if self.state is State.IN_STEP:
            log.debug("A snapshot is due: %s.", gap.value)
            self.state = State.BEHIND

    def snapshot_taken(self) -> None:
        self.state = State.IN_STEP
