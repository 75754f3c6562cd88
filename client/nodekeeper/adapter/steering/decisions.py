"""What steering did, or would have done, in words for the service's feed."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from nodekeeper.adapter.steering.advice import Guidance
from nodekeeper.adapter.steering.messages import empty_room
from nodekeeper.adapter.steering.needs import Need

# Retries and observe mode's decisions recur in every loop, so each is published only this often.
_REPEAT_SECONDS = 300
_REASON_LENGTH = 1_000


class DecisionLog:
    def __init__(self, publish: Callable[[dict[str, Any]], None]) -> None:
        self._publish = publish
        self._said_at: dict[tuple[str, str], float] = {}

    def add(self, kind: str, node_type: str, count: int, reason: str, *, applied: bool, now: float) -> None:
        if kind == "retry" or not applied:
            if now < self._said_at.get((kind, node_type), float("-inf")) + _REPEAT_SECONDS:
                return
            self._said_at[kind, node_type] = now
        decision = {"kind": kind, "node_type": node_type, "count": count, "reason": reason[:_REASON_LENGTH]}
        self._publish({**decision, "applied": applied})


def explain_launch(
    node_type: str,
    work: set[Need],
    guidance: Guidance,
    node_types: Mapping[str, Any],
    warned: Counter[Need],
    spare: Counter[Need],
) -> tuple[str, str] | None:
    """The kind of decision and its reason. None if the type was simply the best fit."""
    closed = [
        f"{name} is {guidance[name].state}. {guidance[name].reason}"
        for name, config in node_types.items()
        if guidance[name].state in ("resting", "blocked") and any(map(empty_room(config).holds, work))
        if name != node_type
    ]
    why = " ".join(closed[:3])
    if guidance[node_type].state == "resting":
        return "retry", "It rests, but nothing else can serve the demand."
    if not work.isdisjoint(warned):
        return "replacement", f"A draining node's work needs a place. {why}".strip()
    if closed:
        return "fallback" if guidance[node_type].state == "fallback" else "passed_over", why
    return ("spare", "It keeps the spare capacity free.") if work and work <= spare.keys() else None
