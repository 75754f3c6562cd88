"""What the service and the workers' watches exchange through the GCS. Any job can write there, so reads check it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from nodekeeper.protocol.faults import MOST_FAULTS, Fault

CLOUD_NAMES = ("aws", "gcp", "azure")
# Freeze is missing on purpose: it pauses a machine for seconds, and loses nothing.
AZURE_KINDS: dict[str, Literal["preemption", "maintenance"]] = {
    "Preempt": "preemption",
    "Terminate": "maintenance",
    "Redeploy": "maintenance",
    "Reboot": "maintenance",
}
# A watch renews its report this often, and is taken for dead after three such periods and a little more.
REPORT_SECONDS = 60
SILENCE_SECONDS = 200
MOST_WAIVERS = 5_000
_LONGEST_REPORT = 4_000
_LONGEST_DETAIL = 300
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


@dataclass(frozen=True)
class Waiver:
    """A notice whose drain an operator has cancelled."""

    cloud_instance_id: str
    kind: str
    deadline: float


@dataclass(frozen=True)
class WatchRules:
    """The settings that the service publishes for the watches."""

    # False in observe mode.
    active: bool = True
    maintenance_lead_seconds: float = 900
    waivers: list[Waiver] = field(default_factory=list)
    # By node type, GCP's `preemptionNoticeDuration`, which a machine's metadata does not tell.
    notice_seconds: dict[str, float] = field(default_factory=dict)
    # The cluster no longer uses Nodekeeper.
    detached: bool = False

    def encode(self) -> bytes:
        return json.dumps(asdict(self), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, stored: bytes) -> "WatchRules | None":
        """None if it cannot be read. Fields that a later release adds are passed over."""
        try:
            values = json.loads(stored)
            waivers = [
                Waiver(str(item["cloud_instance_id"]), str(item["kind"]), _seconds(item["deadline"]))
                for item in values["waivers"][:MOST_WAIVERS]
            ]
            return cls(
                _flag(values["active"]),
                _seconds(values["maintenance_lead_seconds"]),
                waivers,
                {name: _seconds(seconds) for name, seconds in values["notice_seconds"].items()},
                _flag(values["detached"]),
            )
        except _UNREADABLE:
            return None


@dataclass(frozen=True)
class Blindness:
    """Why a watch cannot read its metadata service."""

    # `throttled` or `unreadable`. It chooses the remedy, which is never taken from a report.
    cause: str
    detail: str


@dataclass(frozen=True)
class WatchReport:
    cloud: str
    blind: Blindness | None = None
    faults: list[Fault] = field(default_factory=list)

    def encode(self, at: float) -> bytes:
        """Includes the time only so that each renewal differs from the last."""
        return json.dumps({**asdict(self), "at": at}).encode()

    @classmethod
    def decode(cls, stored: bytes) -> "WatchReport | None":
        try:
            values = json.loads(stored[:_LONGEST_REPORT])
            blind = values["blind"] and Blindness(values["blind"]["cause"], values["blind"]["detail"])
            faults = [Fault(one["kind"], one["reason"], _flag(one["certain"])) for one in values.get("faults", ())]
            return cls(values["cloud"], blind or None, faults).bounded()
        except _UNREADABLE:
            return None

    def bounded(self) -> "WatchReport | None":
        """A copy that is safe to store and show, or None if the cloud is unknown."""
        if self.cloud not in CLOUD_NAMES:
            return None
        named = (fault for fault in self.faults[:MOST_FAULTS] if fault.kind)
        faults = [Fault(one_line(fault.kind[:50]), one_line(fault.reason), fault.certain) for fault in named]
        if self.blind is None:
            return WatchReport(self.cloud, None, faults)
        cause = "throttled" if self.blind.cause == "throttled" else "unreadable"
        return WatchReport(self.cloud, Blindness(cause, one_line(self.blind.detail)), faults)


def one_line(text: str) -> str:
    return "".join(char if char.isascii() and char.isprintable() else "?" for char in text[:_LONGEST_DETAIL])


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(value)
    return value


def _seconds(value: Any) -> float:
    if not 0 <= value < 1e12:
        raise ValueError(value)
    return float(value)
