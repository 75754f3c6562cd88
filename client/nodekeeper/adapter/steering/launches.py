"""What has become of launches: which hang, which types have just given a machine, and when each was last tried."""

from collections import Counter
from collections.abc import Collection, Iterable

from nodekeeper.adapter.steering.messages import COMING, WAITING, Machine

# A cloud answers within a minute or two. The service also counts a launch as failed after this long.
_REQUEST_SECONDS = 300
_PROOF_SECONDS = 300


class Launches:
    def __init__(self) -> None:
        self._waiting_since: dict[str, float] = {}
        self._gave_at: dict[str, float] = {}
        self._tried_at: dict[str, float] = {}
        self.hanging: list[Machine] = []
        self._waiting: Counter[str] = Counter()
        # Whether any machine is on its way that has not been given up on.
        self.any_coming = False

    def follow(self, machines: list[Machine], unschedulable: Collection[str], now: float) -> None:
        before, self._waiting_since, self.hanging = self._waiting_since, {}, []
        self._waiting, self.any_coming = Counter(), False
        for machine in machines:
            if machine.status in WAITING:
                # The clock starts at the request: Ray may keep a launch queued for reasons of its own.
                if machine.status != "QUEUED" or machine.id in before:
                    self._waiting_since[machine.id] = before.get(machine.id, now)
                if self._hangs(machine, unschedulable, now):
                    self.hanging.append(machine)
                    continue
                self._waiting[machine.node_type] += 1
            elif machine.id in before and (machine.status == "RAY_INSTALLING" or machine.running):
                self._gave_at[machine.node_type] = now
            self.any_coming = self.any_coming or machine.status in COMING

    def _hangs(self, machine: Machine, unschedulable: Collection[str], now: float) -> bool:
        if machine.status == "ALLOCATED":
            return machine.source.cloud_instance_id in unschedulable
        return now - self._waiting_since.get(machine.id, now) >= _REQUEST_SECONDS

    def note_tries(self, node_types: Iterable[str], now: float) -> None:
        self._tried_at.update(dict.fromkeys(node_types, now))

    def tried_at(self, node_type: str) -> float:
        return self._tried_at.get(node_type, float("-inf"))

    def distrust(self, node_types: Iterable[str]) -> None:
        for name in node_types:
            self._gave_at.pop(name, None)

    def has_just_given(self, node_type: str, now: float) -> bool:
        return now - self._gave_at.get(node_type, float("-inf")) < _PROOF_SECONDS

    def is_awaited(self, node_type: str) -> bool:
        return bool(self._waiting[node_type])
