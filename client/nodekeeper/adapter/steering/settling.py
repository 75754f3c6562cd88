"""Which machines have had the same work for a while."""

from collections.abc import Iterable

from nodekeeper.planner.fleet import Machine


class Settling:
    def __init__(self) -> None:
        # By cloud id, what is free on the machine, and since when.
        self._seen: dict[str, tuple[dict[str, float], float]] = {}

    def follow(self, machines: Iterable[Machine], now: float, seconds: float) -> set[str]:
        """Returns the cloud ids of the workers that have been unchanged for `seconds`."""
        before, self._seen = self._seen, {}
        for machine in machines:
            if machine.phase == "running" and not machine.is_head:
                free = {**machine.free, "object_store_memory": 0}
                known = before.get(machine.cloud_id)
                self._seen[machine.cloud_id] = known if known and known[0] == free else (free, now)
        return {key for key, (_, since) in self._seen.items() if now - since >= seconds}
