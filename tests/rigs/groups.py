"""Worker groups that run, with no Ray."""

from schemas.worker_groups import Worker
from service.worker_groups.lifecycle import end_group, enter
from service.worker_groups.records import require_group
from tests.rigs.updates import node_id


def seat_group(service, name, nodes, **settings):
    """One worker on each of `nodes`, which are named as in `updates.running`. For a service with no workers."""
    created = service.client.put_worker_group(name, len(nodes), **{"ttl_seconds": 600, **settings})

    def start(change):
        group = require_group(change, name)
        group.started_at = change.now
        group.workers = [
            Worker(
                rank=rank,
                local_rank=nodes[:rank].count(node),
                actor_name=group.parts.worker(rank),
                node_id=node_id(node),
            )
            for rank, node in enumerate(nodes)
        ]
        enter(change, group, "running")

    service.write(start)
    return created["id"]


def finish_group(service, name):
    service.client.delete_worker_group(name)
    service.write(lambda change: end_group(change, require_group(change, name)))
