"""Find out which of the installs and stops that the service took have failed."""

from nodekeeper.adapter.outbox import NodeTask, Outbox
from nodekeeper.client import Client
from nodekeeper.errors import ApiError
from nodekeeper.protocol.claims import NOT_REACHED


class Results:
    """The event feed says which instances to check. Each one's latest operation then gives the result."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._cursor: str | None = None
        self._feed_suffices = True

    def feed_is_at(self, cursor: str) -> None:
        if self._cursor is None or not self._outbox.awaited():
            self._cursor = cursor

    def distrust_feed(self) -> None:
        """Check every awaited task next time, as its operation may have ended before our cursor."""
        self._feed_suffices = False

    def collect(self, client: Client) -> None:
        if not (awaited := self._outbox.awaited()):
            return
        ended = set()
        try:
            while (page := client.poll_events(after=self._cursor))["items"]:
                self._cursor = page["next_cursor"]
                ended |= {
                    e["instance_id"] for e in page["items"] if e["type"] in ("operation.failed", "operation.cancelled")
                }
        except ApiError as error:
            if error.code != "cursor_expired":
                raise
            self._cursor = client.get_cluster()["event_cursor"]
            self.distrust_feed()
        for task in awaited:
            if task.instance_id in ended or not self._feed_suffices:
                self._check(client, task)
        self._feed_suffices = True

    def _check(self, client: Client, task: NodeTask) -> None:
        operations = client.list_operations(instance_id=task.instance_id, origin="autoscaler", order="newest")
        latest = next((item for item in operations if (item["kind"] == "install") == (task.kind == "install")), None)
        error = latest["error"] if latest and latest["state"] in ("failed", "cancelled") else None
        if latest is None or (error and error["code"] in NOT_REACHED):
            self._outbox.take_over(task)
        elif error:
            task.failure = f"{error['message']} ({error['code']}, {latest['id']})"
