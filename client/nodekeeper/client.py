import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from nodekeeper.base.service_calls import DEFAULT_URL
from nodekeeper.discovery import discover, present_job_id
from nodekeeper.leases import Reservation
from nodekeeper.routes import Json, Resources, Routes
from nodekeeper.transport import Transport
from nodekeeper.worker_groups import RunningGroup


class Client(Routes):
    """A client for one cluster of a Nodekeeper service. Threads may share it.

    `url`, `cluster`, `token` and `ca_file` default to NODEKEEPER_URL, NODEKEEPER_CLUSTER, NODEKEEPER_TOKEN and
    NODEKEEPER_CA_FILE. With no URL and no token, a job on an attached cluster gets that cluster, under its job token.
    A call that gets no answer, a 502, 503 or 504, or a 429 with the code `busy`, is tried `retries` more times.
    """

    def __init__(
        self,
        url: str | None = None,
        cluster: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 30,
        retries: int = 4,
        ca_file: str | None = None,
    ) -> None:
        setting = os.environ.get
        url, token = url or setting("NODEKEEPER_URL"), token or setting("NODEKEEPER_TOKEN")
        # Only the variable is stripped. An argument is kept exact, so that any listed cluster can be named.
        cluster = cluster or setting("NODEKEEPER_CLUSTER", "").strip() or None
        ca_file = ca_file or setting("NODEKEEPER_CA_FILE")
        # Discover the service only if no token was given, so that a given token never goes to a discovered address.
        found = None if url or token else discover()
        if found is None or cluster not in (None, found["cluster"]):
            super().__init__(Transport(url or DEFAULT_URL, token, timeout, retries, ca_file), cluster)
            return
        transport = Transport(
            found["url"], found["token"], timeout, retries, ca_file, found["certificates"], _present_job_token
        )
        super().__init__(transport, found["cluster"])

    def __repr__(self) -> str:
        return f"Client({self.url!r}, cluster={self._cluster!r})"

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        return self._transport.url

    def close(self) -> None:
        self._transport.close()

    @contextmanager
    def reserve(
        self,
        bundles: Iterable[Resources] | None = None,
        *,
        shapes: Iterable[Json] | None = None,
        execution_id: str | None = None,
        ttl_seconds: float = 60,
        priority: int = 0,
        owner: str | None = None,
    ) -> Iterator[Reservation]:
        """Hold a request, without padding, for as long as the block runs. It does not wait for the nodes."""
        reservation = Reservation(
            self, execution_id or f"reserve-{uuid.uuid4().hex[:12]}", ttl_seconds, priority, owner
        )
        reservation.update(bundles, shapes=shapes)
        with reservation.held():
            yield reservation

    @contextmanager
    def worker_group(
        self,
        num_workers: int,
        resources_per_worker: Resources | None = None,
        *,
        name: str | None = None,
        strategy: str = "PACK",
        label_selector: Mapping[str, str] | None = None,
        ttl_seconds: float = 60,
        start_timeout_seconds: float = 600,
        patience_seconds: float = 5,
        owner: str | None = None,
        hook_lead_seconds: float | None = None,
    ) -> Iterator[RunningGroup]:
        """Start a group, wait until all of it runs, renew its lease, and shut it down after the block.

        After `ray.init()`, the workers get this job's `runtime_env`, and the job gets their output.
        """
        created = self.put_worker_group(
            name or f"group-{uuid.uuid4().hex[:12]}",
            num_workers,
            resources_per_worker,
            strategy=strategy,
            label_selector=label_selector,
            ttl_seconds=ttl_seconds,
            start_timeout_seconds=start_timeout_seconds,
            owner=owner,
            job_id=present_job_id(),
            hook_lead_seconds=hook_lead_seconds,
        )
        group = RunningGroup(self, created)
        with group.held(patience_seconds):
            yield group


def _present_job_token() -> str | None:
    """Read again after a 401, since the job token changes whenever the head's token does."""
    return found["token"] if (found := discover()) else None
