"""Leases and paces short enough for tests, and `nodekeeper` with them: `python -m tests.rigs.timers serve`."""

from functools import partial

from nodekeeper.base.timing import Timers

# The leases still leave room for a machine whose cores are all taken by other tests.
QUICK = Timers(
    operation_lease=4,
    replica_lease=3,
    poll=0.2,
    review=0.5,
    gcs_poll=0.15,
    idle_gcs_poll=0.3,
    calm_after=0.5,
    backlog=0.15,
    usage=0.15,
    longest_query_pause=1,
    node_poll=0.3,
    drain_poll=0.3,
    webhook_retry=0.1,
)

if __name__ == "__main__":
    from api import server
    from nodekeeper.cli.main import main

    server.Store = partial(server.Store, timers=QUICK)
    main()
