"""What each cloud's metadata service says of this machine. A source that cannot tell raises an error."""

from collections.abc import Callable
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from nodekeeper.base.timing import parse_time
from nodekeeper.notice_watcher.metadata import CannotRead, MetadataReply, MetadataService, Throttled
from nodekeeper.notice_watcher.pacing import Pace, Steady, Turns
from nodekeeper.notice_watcher.rules import CloudEvent
from nodekeeper.protocol.watches import AZURE_KINDS

_PREEMPTION_SECONDS = 1
# Maintenance is announced many minutes ahead.
_MAINTENANCE_SECONDS = 5


@dataclass(frozen=True)
class NoticeSource:
    """Each is read by a thread of its own, so that none waits for another."""

    read: Callable[[], list[CloudEvent]]
    pace: Pace


@dataclass(frozen=True)
class CloudMetadata:
    url: str
    # The first source is the one that reports a preemption.
    sources: Callable[[MetadataService], list[NoticeSource]]


def _http_date(text: str) -> float:
    return parsedate_to_datetime(text).timestamp()


class _Aws:
    """Uses IMDSv2 if a session token can be had, and else falls back to IMDSv1."""

    def __init__(self, service: MetadataService) -> None:
        self._service = service
        # None until it is known how this service can be read.
        self._headers: dict[str, str] | None = None

    def _get(self, path: str, headers: dict[str, str]) -> MetadataReply:
        return self._service.ask(f"/latest/meta-data/{path}", headers)

    def _open_session(self) -> dict[str, str]:
        lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
        try:
            return {"X-aws-ec2-metadata-token": self._service.ask("/latest/api/token", lifetime, "PUT").text}
        except Throttled:
            raise
        except CannotRead:
            # With a hop limit of 1, this one reply never reaches a container. Try without a token.
            pass
        # Check that a known path answers, since a 404 will later be read as "no notice".
        reply = self._get("instance-id", {})
        if reply.status == 401:
            raise CannotRead("The metadata service requires a token, and none arrives, as with a hop limit of 1.")
        if not reply.text:
            raise CannotRead("The metadata service gives no instance id.")
        return {}

    def _read(self, path: str) -> MetadataReply | None:
        for _ in range(2):
            if self._headers is None:
                self._headers = self._open_session()
            reply = self._get(path, self._headers)
            if reply.status != 401:
                break
            self._headers = None
        return None if reply.status == 404 else reply

    def interruption(self) -> list[CloudEvent]:
        reply = self._read("spot/instance-action")
        return [CloudEvent("preemption", "spot", parse_time(reply.json()["time"]))] if reply else []

    def rebalance(self) -> list[CloudEvent]:
        reply = self._read("events/recommendations/rebalance")
        return [CloudEvent("rebalance", "rebalance")] if reply and reply.text else []

    def maintenance(self) -> list[CloudEvent]:
        reply = self._read("events/maintenance/scheduled")
        return [
            CloudEvent("maintenance", event["EventId"], _http_date(event["NotBefore"]))
            for event in (reply.json() if reply else [])
            if event.get("State", "active") == "active"
        ]


def _aws(service: MetadataService) -> list[NoticeSource]:
    return [
        NoticeSource(_Aws(service).interruption, Steady(_PREEMPTION_SECONDS)),
        NoticeSource(_Aws(service).rebalance, Steady(_MAINTENANCE_SECONDS)),
        NoticeSource(_Aws(service).maintenance, Steady(_MAINTENANCE_SECONDS)),
    ]


class _Gcp:
    _WAIT_SECONDS = 30

    def __init__(self, service: MetadataService) -> None:
        self._service = service
        self._etag: str | None = None
        self.pace = Steady(_PREEMPTION_SECONDS)

    def _get(self, path: str, waits: float = 0) -> MetadataReply:
        return self._service.ask(f"/computeMetadata/v1/instance/{path}", {"Metadata-Flavor": "Google"}, waits=waits)

    def preemption(self) -> list[CloudEvent]:
        """Long-poll, as shutdown may start when this changes. The ETag catches a change between two requests."""
        etag, self._etag, self.pace.seconds = self._etag, None, _PREEMPTION_SECONDS
        if etag is None:
            reply = self._get("preempted")
        else:
            query = f"wait_for_change=true&timeout_sec={self._WAIT_SECONDS}&last_etag={etag}"
            reply = self._get(f"preempted?{query}", self._WAIT_SECONDS)
        if reply.text not in ("TRUE", "FALSE"):
            raise CannotRead("The metadata service says neither TRUE nor FALSE of preemption.")
        if etag := reply.headers.get("ETag"):
            self._etag, self.pace.seconds = etag, 0.1
        return [CloudEvent("preemption", "preempted", within=None)] if reply.text == "TRUE" else []

    def host_maintenance(self) -> list[CloudEvent]:
        """A machine with GPUs cannot migrate, and is told an hour before it is stopped."""
        stops = self._get("maintenance-event").text == "TERMINATE_ON_HOST_MAINTENANCE"
        return [CloudEvent("maintenance", "host-maintenance", within=3_600)] if stops else []

    def window(self) -> list[CloudEvent]:
        if self._get("scheduling/on-host-maintenance").text != "TERMINATE":
            return []
        reply = self._get("upcoming-maintenance?alt=json")
        if reply.status == 404 or "no notifications" in reply.body or reply.body.strip('"\n ') == "NONE":
            return []
        window = reply.json()
        # The documentation shows both spellings.
        return [
            CloudEvent(
                "maintenance", "window", parse_time(window.get("windowStartTime") or window["window_start_time"])
            )
        ]


def _gcp(service: MetadataService) -> list[NoticeSource]:
    gcp = _Gcp(service)
    return [
        NoticeSource(gcp.preemption, gcp.pace),
        NoticeSource(gcp.host_maintenance, Steady(_MAINTENANCE_SECONDS)),
        NoticeSource(gcp.window, Steady(_MAINTENANCE_SECONDS)),
    ]


class _Azure:
    # The first request turns Scheduled Events on, and may take two minutes.
    _FIRST_READ_SECONDS = 130

    def __init__(self, service: MetadataService) -> None:
        self._service, self._name, self._waits = service, "", self._FIRST_READ_SECONDS
        self.pace = Turns()

    def _get(self, path: str, waits: float = 0) -> MetadataReply:
        return self._service.ask(f"/metadata/{path}", {"Metadata": "true"}, waits=waits)

    def scheduled_events(self) -> list[CloudEvent]:
        if not self._name:
            self._name = self._get("instance/compute/name?api-version=2021-02-01&format=text").text
            # That used up our turn, so wait for the next.
            self.pace.wait()
        events = self._get("scheduledevents?api-version=2020-07-01", self._waits).json()["Events"]
        self._waits = 0
        # Each machine of a scale set is shown the events of all. NotBefore is blank once one has started.
        return [
            CloudEvent(kind, event["EventId"], _http_date(event["NotBefore"]) if event.get("NotBefore") else None)
            for event in events
            if (kind := AZURE_KINDS.get(event["EventType"]))
            and self._name.lower() in map(str.lower, event["Resources"])
        ]


def _azure(service: MetadataService) -> list[NoticeSource]:
    azure = _Azure(service)
    return [NoticeSource(azure.scheduled_events, azure.pace)]


CLOUDS = {
    "aws": CloudMetadata("http://169.254.169.254", _aws),
    "gcp": CloudMetadata("http://metadata.google.internal", _gcp),
    "azure": CloudMetadata("http://169.254.169.254", _azure),
}
