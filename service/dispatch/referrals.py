"""What this replica leaves to its peers, because its config or its way to a GCS does not let it do the work."""

import time
from collections.abc import Callable

from nodekeeper.protocol.claims import Done, Failed, Outcome, Ticket, Wait
from service.clusters.capabilities import Capabilities
from service.clusters.peers import workers_differ_on
from service.database.change import Change
from service.operations.records import load_operations
from service.operations.rules import Lane

# Failures that a replica with another config might not have.
_OF_THE_CONFIG = (
    "not_configured",
    "gcs_unauthenticated",
    "unknown_node",
    "head_moved",
    "left_to_ray",
    "address_not_allowed",
    "ssh_login_refused",
)
_UNKNOWN_NODE = Failed("unknown_node", "Its GCS does not know the node.")
# If every replica has done nothing but pass an operation on for this long, none can do it.
_REFERRAL_SECONDS = 30


class Referrals:
    def __init__(self, only_peers_reach: Callable[[str], bool], stand_back_seconds: float) -> None:
        """`only_peers_reach` says of a cluster that another replica can call its GCS, and this one cannot."""
        self._only_peers_reach, self._stand_back_seconds = only_peers_reach, stand_back_seconds
        self._standing_back: dict[tuple[str, Lane], float] = {}
        self._reloaded_at = 0.0

    def note_reload(self, now: float) -> None:
        """Work under way still uses the old config, so its failures get another try after a reload."""
        self._reloaded_at = now

    def left_to_peers(self, cluster: str, lane: Lane) -> bool:
        if time.monotonic() < self._standing_back.get((cluster, lane), 0):
            return True
        return lane != "install" and self._only_peers_reach(cluster)

    def refer(self, change: Change, ticket: Ticket, outcome: Outcome) -> tuple[Wait, float] | None:
        """If a peer should try in our place: the outcome to store, and since when it has been passed around."""
        failure = _UNKNOWN_NODE if isinstance(outcome, Done) and outcome.node_unknown else outcome
        if not isinstance(failure, Failed) or failure.code not in _OF_THE_CONFIG or Capabilities(change).by_agent:
            return None
        refused_only_us = failure.code == "gcs_unauthenticated" and self._only_peers_reach(change.cluster)
        peers_may = refused_only_us or workers_differ_on(change.db, change.now, change.cluster)
        if not (peers_may or change.now - self._reloaded_at < _REFERRAL_SECONDS):
            return None
        for operation in load_operations(change, [ticket.operation_id]):
            since = operation.referred_at or change.now
            if change.now - since < _REFERRAL_SECONDS and (
                peers_may or (operation.referred_at or 0) < self._reloaded_at
            ):
                self._standing_back[change.cluster, operation.lane] = time.monotonic() + self._stand_back_seconds
                why = "One replica has left it to the others" if peers_may else "The config has just been reloaded"
                return Wait(0, f"{why}. {failure.message}"), since
        return None
