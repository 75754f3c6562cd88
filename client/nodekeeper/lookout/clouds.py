"""What each cloud's metadata service says of this machine. A source that cannot tell raises an error."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Literal, Protocol

import httpx

Kind = Literal["preemption", "maintenance", "rebalance"]


@dataclass(frozen=True)
class Event:
    kind: Kind
    id: str
    # The cloud's own time, or else how long there is from when the event is first seen.
    deadline: float | None = None
    within: float = 0


class Cloud(Protocol):
    url: str
    # The most urgent first.
    sources: list[Callable[[], list[Event]]]


def _iso(text: str) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def _http_date(text: str) -> float:
    return parsedate_to_datetime(text).timestamp()


class Aws:
    """IMDSv2: each read carries a session's token."""

    url = "http://169.254.169.254"

    def __init__(self, http: httpx.Client) -> None:
        self._http, self._token = http, ""
        self.sources = [self._interruption, self._rebalance, self._maintenance]

    def _read(self, path: str) -> httpx.Response | None:
        for _ in range(2):
            if not self._token:
                lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
                self._token = self._http.put("/latest/api/token", headers=lifetime).raise_for_status().text
            reply = self._http.get(f"/latest/meta-data/{path}", headers={"X-aws-ec2-metadata-token": self._token})
            if reply.status_code != 401:
                break
            self._token = ""
        return None if reply.status_code == 404 else reply.raise_for_status()

    def _interruption(self) -> list[Event]:
        reply = self._read("spot/instance-action")
        return [Event("preemption", "spot", _iso(reply.json()["time"]))] if reply else []

    def _rebalance(self) -> list[Event]:
        return [Event("rebalance", "rebalance")] if self._read("events/recommendations/rebalance") else []

    def _maintenance(self) -> list[Event]:
        reply = self._read("events/maintenance/scheduled")
        return [
            Event("maintenance", event["EventId"], _http_date(event["NotBefore"]))
            for event in (reply.json() if reply else [])
            if event.get("State", "active") == "active"
        ]


class Gcp:
    url = "http://metadata.google.internal"

    def __init__(self, http: httpx.Client) -> None:
        self._http = http
        self.sources = [self._preemption, self._host_maintenance, self._window]

    def _read(self, path: str) -> httpx.Response:
        return self._http.get(f"/computeMetadata/v1/instance/{path}", headers={"Metadata-Flavor": "Google"})

    def _word(self, path: str) -> str:
        return self._read(path).raise_for_status().text.strip()

    def _preemption(self) -> list[Event]:
        return [Event("preemption", "preempted", within=30)] if self._word("preempted") == "TRUE" else []

    def _host_maintenance(self) -> list[Event]:
        """A machine with GPUs cannot migrate, and is told an hour before it is stopped."""
        stops = self._word("maintenance-event") == "TERMINATE_ON_HOST_MAINTENANCE"
        return [Event("maintenance", "host-maintenance", within=3_600)] if stops else []

    def _window(self) -> list[Event]:
        if self._word("scheduling/on-host-maintenance") != "TERMINATE":
            return []
        reply = self._read("upcoming-maintenance?alt=json")
        if reply.status_code == 404 or "no notifications" in reply.text or reply.text.strip('"\n ') == "NONE":
            return []
        window = reply.raise_for_status().json()
        # The documentation shows both spellings.
        return [Event("maintenance", "window", _iso(window.get("windowStartTime") or window["window_start_time"]))]


class Azure:
    url = "http://169.254.169.254"
    # Freeze is missing on purpose: it pauses a machine for seconds, and loses nothing.
    _KINDS: dict[str, Kind] = {
        "Preempt": "preemption",
        "Terminate": "maintenance",
        "Redeploy": "maintenance",
        "Reboot": "maintenance",
    }
    # The first request turns Scheduled Events on, and may take two minutes.
    _FIRST_READ_SECONDS = 130

    def __init__(self, http: httpx.Client) -> None:
        self._http, self._name = http, ""
        self._timeout = httpx.Timeout(self._FIRST_READ_SECONDS, connect=http.timeout.connect)
        self.sources = [self._scheduled_events]

    def _read(self, path: str) -> httpx.Response:
        return self._http.get(
            f"/metadata/{path}", headers={"Metadata": "true"}, timeout=self._timeout
        ).raise_for_status()

    def _scheduled_events(self) -> list[Event]:
        self._name = self._name or self._read("instance/compute/name?api-version=2021-02-01&format=text").text.strip()
        events = self._read("scheduledevents?api-version=2020-07-01").json()["Events"]
        self._timeout = self._http.timeout
        # Each machine of a scale set is shown the events of all. NotBefore is blank once one has started.
        return [
            Event(kind, event["EventId"], _http_date(event["NotBefore"]) if event.get("NotBefore") else None)
            for event in events
            if (kind := self._KINDS.get(event["EventType"]))
            and self._name.lower() in map(str.lower, event["Resources"])
        ]


CLOUDS: dict[str, type[Aws | Gcp | Azure]] = {"aws": Aws, "gcp": Gcp, "azure": Azure}
