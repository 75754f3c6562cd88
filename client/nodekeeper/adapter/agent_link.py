"""The link of a head that runs the agent. The agent's poll is its heartbeat and brings its news, so it asks little."""

import random
import time
from collections.abc import Callable
from typing import Any

from nodekeeper import types
from nodekeeper.adapter.check import CannotRun
from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.adapter.link import Link
from nodekeeper.adapter.scores import is_failure
from nodekeeper.adapter.standing import State
from nodekeeper.base.timing import parse_time

# Scores drift, and stand-ins fall due, with no news to say so. So does the time when a GCS counts as out of reach.
_CALM_SECONDS = 300
_RETURNING_SECONDS = 30
_UNREACHABLE_SECONDS = 5
_REPORT_SECONDS = 10
_LAUNCHING = ("REQUESTED", "ALLOCATED", "RAY_INSTALLING")


class AgentLink(Link):
    def __init__(
        self,
        client: HeadClient,
        fallback_seconds: float,
        renewal_seconds: float,
        reconnect: Callable[[], HeadClient] | None = None,
    ) -> None:
        """`renewal_seconds` is how long the agent may take to learn that an install is to be ended."""
        super().__init__(client, fallback_seconds, reconnect=reconnect)
        self._notice_seconds += renewal_seconds
        self._nudged = self._scores_moved = False
        self._heard_at = self._reported_at = float("-inf")
        # When a rest or a block is over.
        self._advice_ends_at = float("inf")
        # Heads that came together would otherwise go on asking together.
        self._stagger = random.uniform(0.7, 1)

    @property
    def updates_are_in(self) -> bool:
        return self.welcomed and self.outbox.state is State.IN_STEP

    def give_up(self, reason: str) -> None:
        self.hopeless = CannotRun(reason)

    def poll_heard(self) -> None:
        self._heard_at = time.monotonic()

    def poll_lost(self) -> None:
        self.welcomed = False
        self.outbox.call_failed()

    def nudge(self) -> None:
        self._nudged = True
        self.outbox.filled.set()

    def notify(self, update: dict[str, Any], event: Any) -> None:
        super().notify(update, event)
        self._scores_moved |= is_failure(update) or update["new_instance_status"] in (
            "RAY_RUNNING",
            "RAY_INSTALL_FAILED",
        )

    def _step(self) -> None:
        if self.cluster is not None and not self.cluster.get("agent"):
            # The cluster is direct, or the service knows of no agents.
            return super()._step()
        nudged, self._nudged = self._nudged, False
        due = nudged or not self.welcomed or time.monotonic() - self._contact_at > self._refresh_seconds()
        if due or self.outbox.state is State.CUT_OFF:
            self._contact()
        if (report := self._report) is not None and report != self._sent_report:
            self._send_report(report)
        changed = self._send_batch()
        resynced = self.outbox.state is State.BEHIND and self._has_reconciled and self._send_snapshot()
        if report is not None:
            self._keep_lease(report, resynced)
        if due or resynced:
            self._results.collect(self._client)
        outdated = time.monotonic() > self._advice_ends_at or (changed and self._scores_moved)
        if due or resynced or outdated or self._advice_wanted:
            self._scores_moved = bool(len(self.outbox))
            self._read_advice()
        if decisions := list(self._decisions):
            self._send_decisions(decisions)
        return None

    def _keep_lease(self, report: dict[str, Any], resynced: bool) -> None:
        """Ray's parts wait for as long as the poll lives. The service gets its lease only when it has use for one."""
        if not self.outbox.extend_lease(max(self.outbox.take_over_at, self._heard_at + self._patience_seconds)):
            return
        self.advice.confirm(self._heard_at)
        late = time.monotonic() - self._reported_at > min(_REPORT_SECONDS, self._fallback_seconds / 3)
        if resynced or (late and self.outbox.has_any(_LAUNCHING)):
            self._reported_at = time.monotonic()
            self._send_report(report)

    def _refresh_seconds(self) -> float:
        if self.cluster and (gcs := self.cluster["gcs"]) and not gcs["reachable"]:
            return _UNREACHABLE_SECONDS
        guidance = self.advice.current()
        return (_RETURNING_SECONDS if guidance and guidance.plan.get("returning") else _CALM_SECONDS) * self._stagger

    def _read_advice(self) -> types.Availability:
        availability = super()._read_advice()
        ends = (item["steering"]["until"] for item in availability["items"])
        soonest = min((parse_time(end) for end in ends if end), default=float("inf"))
        self._advice_ends_at = max(self._contact_at + soonest - self._service_time, time.monotonic()) + 1
        return availability
