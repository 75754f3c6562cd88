"""The scores for Ray's scheduler: the service's latest, lowered by setbacks that it has not heard of yet."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nodekeeper import types
from nodekeeper.base.timing import parse_time

_RECOVERY_SECONDS = 600
_SLOWEST_RECOVERY_SECONDS = 2_400
# KubeRay's provider turns a launch down for these reasons before any machine is looked for.
_NO_FAILURE = ("There are workers to be deleted", "capped by maxReplicas")


def is_failure(update: dict[str, Any]) -> bool:
    failed = update["new_instance_status"] in ("ALLOCATION_FAILED", "ALLOCATION_TIMEOUT")
    return failed and not any(words in update.get("details", "") for words in _NO_FAILURE)


def _is_blocked(item: types.NodeTypeAvailability) -> bool:
    return item["blocked_until"] is not None and time.time() < parse_time(item["blocked_until"])


class Scores:
    def __init__(self, setbacks: Mapping[str, float], clock: Callable[[], float] = time.monotonic) -> None:
        """`setbacks` are those that the advice keeps."""
        self._setbacks, self._clock = setbacks, clock
        self._known: types.Availability | None = None
        self._known_at = 0.0

    @property
    def available(self) -> bool:
        """False once our scores are so old that every type would have recovered. Ray's own are then better."""
        return self._known is not None and self._clock() - self._known_at < _SLOWEST_RECOVERY_SECONDS

    def replace(self, availability: types.Availability | None) -> None:
        self._known, self._known_at = availability, self._clock()

    def scores(self, node_types: Iterable[str]) -> dict[str, float]:
        """Ray counts a missing type as 1.0, so an unseen one is given the prior."""
        known = self._known
        scores = dict.fromkeys(node_types, known["prior"] if known else 1.0)
        scores.update({item["node_type"]: item["score"] for item in (known["items"] if known else ())})
        return {name: score * self._local_recovery(name) for name, score in scores.items()}

    def recoveries(self) -> dict[str, float]:
        # Through an outage a type goes on recovering, at the slowest rate that the service would give it.
        known, gain = self._known, (self._clock() - self._known_at) / _SLOWEST_RECOVERY_SECONDS
        recoveries = {
            item["node_type"]: 0.0 if _is_blocked(item) else min(1.0, item["recovery"] + gain)
            for item in (known["items"] if known else ())
        }
        for name in list(self._setbacks):
            recoveries[name] = min(recoveries.get(name, 1.0), self._local_recovery(name))
        return recoveries

    def _local_recovery(self, name: str) -> float:
        failed_at = self._setbacks.get(name)
        return 1.0 if failed_at is None else min(1.0, (self._clock() - failed_at) / _RECOVERY_SECONDS)
