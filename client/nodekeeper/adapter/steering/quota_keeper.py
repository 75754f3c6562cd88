"""Keeps a cluster within its quotas: nothing is launched before the service has granted its room.

The service counts `share` for this cluster until the head itself asks for less. So the head may use that while the
service is away, as long as it lowers its own copy before each request, whose reply may be lost.
"""

import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from nodekeeper.errors import NodekeeperError
from nodekeeper.planner.fleet import Machine, Offer, QuotaRoom
from nodekeeper.planner.plan import Plan
from nodekeeper.protocol.quotas import Amounts, fits, larger, plus, smaller, total

log = logging.getLogger("nodekeeper.adapter")

# A machine that dies at work keeps its room for this long. Ray takes a minute to notice, and to ask for another.
_LOST_SECONDS = 90
# For this long the room of a failed launch goes to the next try. A type that is sold out must not hold it for ever.
_RETRYING_SECONDS = 90
# Prices and limits change without news.
_REFRESH_SECONDS = 240
# The second try is made with what the first has learned, and the third if the first was out of date.
_TRIES = 3


@dataclass(frozen=True)
class _Terms:
    """The service's last reply, as schemas/quotas.py describes it."""

    version: int = -1
    share: Amounts = field(default_factory=dict)
    ceiling: Amounts = field(default_factory=dict)
    limit: Amounts = field(default_factory=dict)
    charges: Mapping[str, Amounts] = field(default_factory=dict)
    unpriced: Collection[str] = ()


@dataclass
class _State:
    """The cluster's part of a request."""

    has: Counter[str]
    replacing: Counter[str]
    moving: Counter[str] = field(default_factory=Counter)
    wants: Counter[str] = field(default_factory=Counter)
    too_large: bool = False
    for_moves: bool = False


class QuotaKeeper:
    def __init__(
        self, send: Callable[[dict[str, Any]], dict[str, Any]], in_touch: Callable[[], bool], file: Path | None
    ) -> None:
        """`file` keeps the terms through a restart."""
        self._send, self._in_touch, self._file = send, in_touch, file
        self._terms = _Terms()
        # What the file holds. None if there is known to be no file.
        self._stored: str | None = ""
        # By cloud id: the workers at work in the last round, those that are being replaced, and those that have died.
        self._busy: dict[str, str] = {}
        self._replacing: set[str] = set()
        self._lost: dict[str, tuple[str, float]] = {}
        self._waits = False
        self._retrying_since = math.inf
        # What the service was last told. None after a launch, so that it next hears whether that came.
        self._told: _State | None = None
        self._refresh_at = -math.inf
        self._applies = bool(file and file.exists())
        if file and self._applies:
            self._restore(file)

    @property
    def applies(self) -> bool:
        return self._applies

    @applies.setter
    def applies(self, applies: bool) -> None:
        if self._file and not applies and self._stored is not None:
            self._file.unlink(missing_ok=True)
            self._stored = None
        self._applies = applies

    def charged(self, offers: list[Offer]) -> list[Offer]:
        return [replace(offer, charge=self._charge(offer.name)) for offer in offers]

    def holds(self, launches: Mapping[str, int], room: QuotaRoom) -> bool:
        return fits(total(launches, {name: self._charge(name) for name in launches}), room.free)

    def settle(
        self, workers: Mapping[str, str], machines: list[Machine], plan_within: Callable[[QuotaRoom], Plan], now: float
    ) -> Plan:
        """Returns a plan whose launches have their room. `workers` has the type of each live one, by cloud id."""
        state = self._follow(workers, machines, now)
        away = not self._in_touch() or (not self._terms.limit and self._ask(state) is None)
        staying = state.has - state.replacing
        wanted = plan_within(QuotaRoom(self._left(self._terms.limit, staying), reserves_in_part=True))
        moving = (move.machine for move in wanted.moves if not move.held_by)
        state.moving = Counter(machine.node_type for machine in moving if machine.phase == "running")
        state.wants, state.too_large = Counter() if wanted.for_moves else wanted.launches, wanted.lacks_quota
        state.for_moves = wanted.for_moves

        def within(most: Amounts) -> Plan:
            room = QuotaRoom(self._left(most, staying - state.moving if wanted.for_moves else staying))
            if self.holds(wanted.launches, room):
                return wanted
            if wanted.for_moves:
                return _without_launches(wanted)
            result = plan_within(replace(room, reserves_in_part=wanted.unplaced.reserved))
            # Ray must not cancel as infeasible what only waits for room.
            return replace(_without_launches(result) if result.for_moves else result, unplaced=wanted.unplaced)

        has_news = wanted.launches or wanted.lacks_quota or state != self._told or now > self._refresh_at
        # A cluster that has not been waiting knows nothing recent of the room, and asks for all that it wants.
        result = within(self._terms.ceiling if self._waits else self._terms.limit)
        if result.launches and self._has_retried_enough(state, now):
            # To ask for nothing gives the room back. It then asks again, from its place in the line.
            result = _without_launches(result)
        for _ in range(_TRIES if has_news and not away else 0):
            if away := (granted := self._ask(state, result.launches)) is None:
                break
            self._waits, self._told, self._refresh_at = result is not wanted, None, now + _REFRESH_SECONDS
            if granted and result.launches:
                return result
            # The reply has the room as it is now.
            result = within(self._terms.ceiling)
            if granted and not result.launches:
                self._told = state
                break
        if away:
            self._told = None
            if self._terms.limit and not wanted.for_moves:
                return within(self._terms.share)
        return _without_launches(result)

    def _follow(self, workers: Mapping[str, str], machines: list[Machine], now: float) -> _State:
        at_work = [machine for machine in machines if machine.cloud_id in workers and machine.free != machine.total]
        self._lost = {key: lost for key, lost in self._lost.items() if now < lost[1]}
        self._lost |= {key: (name, now + _LOST_SECONDS) for key, name in self._busy.items() if key not in workers}
        self._busy = {machine.cloud_id: machine.node_type for machine in at_work if machine.phase == "running"}
        self._replacing = (self._replacing & workers.keys()) | {m.cloud_id for m in at_work if m.phase == "draining"}
        lost = Counter(name for name, _ in self._lost.values())
        return _State(Counter(workers.values()) + lost, Counter(workers[key] for key in self._replacing) + lost)

    def _has_retried_enough(self, state: _State, now: float) -> bool:
        """Call it before a launch. If the cluster has room that no machine uses, its last launch has failed."""
        unused = self._left(self._terms.share, state.has)
        if fits(unused, dict.fromkeys(unused, 0)):
            self._retrying_since = math.inf
        else:
            self._retrying_since = min(self._retrying_since, now)
        return now > self._retrying_since + _RETRYING_SECONDS

    def _charge(self, node_type: str) -> Amounts:
        terms = self._terms
        known = node_type in terms.charges and node_type not in terms.unpriced
        return terms.charges[node_type] if known else dict.fromkeys(terms.limit, math.inf)

    def _left(self, most: Amounts, machines: Counter[str]) -> Amounts:
        return plus(most, total(machines, self._terms.charges), -1)

    def _ask(self, state: _State, launches: Counter[str] | None = None) -> bool | None:
        """Returns whether the launches are granted, or None if there is no answer."""
        terms, launches = self._terms, launches or Counter()
        afterwards = state.has - state.replacing - state.moving + launches
        needed = larger(total(state.has, terms.charges), total(afterwards, terms.charges))
        self._keep(replace(terms, share=smaller(terms.share, needed)))
        try:
            reply = self._send({**vars(state), "launches": launches, "version": terms.version})
        except NodekeeperError as error:
            log.warning("Nodekeeper did not answer for the quota, so the cluster does not grow. %s", error)
            return None
        self._keep(_terms_of(reply))
        return bool(reply["granted"])

    def _keep(self, terms: _Terms) -> None:
        self._terms = terms
        # The version changes with each request, and a restarted head learns it from its first.
        text = json.dumps({**asdict(replace(terms, version=-1)), "replacing": sorted(self._replacing)})
        if self._file and text != self._stored:
            try:
                (draft := self._file.with_suffix(".new")).write_text(text)
                draft.replace(self._file)
                self._stored = text
            except OSError as error:
                log.warning("Could not store the quota, which a restart during an outage would need. %s", error)

    def _restore(self, file: Path) -> None:
        try:
            stored = json.loads(file.read_text())
            self._terms, self._replacing = _terms_of(stored), set(stored["replacing"])
        except (OSError, ValueError, KeyError) as error:
            log.warning("Could not read %s, so nothing is launched until Nodekeeper answers. %r", file, error)


def _terms_of(values: Mapping[str, Any]) -> _Terms:
    return _Terms(**{item.name: values[item.name] for item in fields(_Terms)})


def _without_launches(plan: Plan) -> Plan:
    return replace(plan, launches=Counter(), decisions={})
