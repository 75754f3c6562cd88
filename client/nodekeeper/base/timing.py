"""Leases, paces and pauses."""

import math
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Timers:
    """In seconds. Tests shorten them."""

    operation_lease: float = 10
    replica_lease: float = 6
    # How often each replica asks the database what is due. Wake-ups only make things faster.
    poll: float = 0.5
    # How long after a change a cluster is sampled, and its steering announced.
    review: float = 10
    # A gap this long between two polls means that the process was frozen, or its database stalled.
    outage_gap: float = 10
    # How often a GCS is polled: normally, and after `calm_after` seconds without a change.
    gcs_poll: float = 1
    idle_gcs_poll: float = 7
    calm_after: float = 30
    # How often to look for stray parts of worker groups and for workers' notices: normally, and when idle.
    sweep: float = 10
    idle_sweep: float = 60
    # How long the desired state is reused while the GCS shows no change: with reservations or groups, and without.
    exchange: float = 0
    idle_exchange: float = 60
    # The least time between two reports of changes to the node table.
    node_changes: float = 0
    # The least pause between queries for the owners of pending work and of running work, and the longest.
    backlog: float = 5
    usage: float = 2
    longest_query_pause: float = 30
    # The least pause between queries for failed tasks.
    failures: float = 5
    # How often a booting machine is looked at, and a draining node.
    node_poll: float = 2
    drain_poll: float = 2
    # The first check comes soon, since a node with no work exits as soon as it is drained.
    first_drain_poll: float = 0.2
    # How long the service may go on refusing an agent's calls of one kind before the agent gives up.
    refusals: float = 60
    # The first pause after a webhook has failed.
    webhook_retry: float = 1


def backoff(first: float, failures: int, longest: float = math.inf) -> float:
    return float(min(first * 2 ** min(failures, 30), longest))


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
