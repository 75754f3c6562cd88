"""The thread that talks to the service, so that the reconcile loop never has to.

The service installs under a lease that each heartbeat extends. When no heartbeat has gone out for
`fallback_seconds`, the service stops installing and Ray's own parts take over. The next heartbeat goes out
only after a snapshot has told the service what they took, so no node is installed twice.
"""

import logging
import re
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nodekeeper import types
from nodekeeper.adapter.check import CannotRun
from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.adapter.outbox import Entry, Outbox, Task
from nodekeeper.adapter.refused_fields import without_refused
from nodekeeper.adapter.results import Results
from nodekeeper.adapter.scores import Scores, is_failure
from nodekeeper.adapter.standing import Gap, State
from nodekeeper.adapter.steering.advice import Advice
from nodekeeper.base.timing import parse_time
from nodekeeper.errors import ApiError, NodekeeperError

log = logging.getLogger("nodekeeper.adapter")

_BATCH_SIZE = 1_000
_DETAILS_LENGTH = 4_000
_DECISIONS_KEPT = 200
_CATCH_UP_SECONDS = 1
_TICK_SECONDS = 0.5
_HEARTBEAT_SECONDS = 5
# After its lease has ended, the service needs this long to notice and to end its commands.
_MARGIN_SECONDS = 5
_BAD_CONTENT = (400, 413, 422)


@dataclass
class _Batch:
    """Kept until it is answered, so that a retry has the same body under the same key."""

    key: str
    updates: list[dict[str, Any]]
    tasks: list[Task | None]


class Link:
    def __init__(
        self,
        client: HeadClient,
        fallback_seconds: float = 30,
        capacity: int = 20_000,
        reconnect: Callable[[], HeadClient] | None = None,
    ) -> None:
        """`reconnect` makes a client with the token as it is now."""
        self._patience_seconds = fallback_seconds + _MARGIN_SECONDS
        # An earlier adapter's lease may still be running.
        self.outbox = Outbox(capacity, time.monotonic() + self._patience_seconds)
        self.scores = Scores()
        self.advice = Advice(self._patience_seconds)
        self._decisions: deque[dict[str, Any]] = deque(maxlen=_DECISIONS_KEPT)
        self._advice_wanted, self._advice_fresh = False, threading.Event()
        self.cluster: types.Cluster | None = None
        # Given a status and a cloud instance id, the `address` or `host_id` to send with the update.
        self.locate: Callable[[str, str], dict[str, str]] = lambda _status, _machine: {}
        # Says which head this is, and returns the token for its jobs, if the service gives one.
        self.greet: Callable[[HeadClient], str | None] = lambda _client: None
        self.welcomed = False
        self.job_token: str | None = None
        # Why the service will not work with this head, as when that is too old.
        self.hopeless: CannotRun | None = None
        self._client, self._reconnect = client, reconnect
        self._farewell: tuple[str, bool] | None = None
        self._fallback_seconds = fallback_seconds
        # How long before Ray takes over the service's lease ends.
        self._notice_seconds: float = _MARGIN_SECONDS
        self._report: dict[str, Any] | None = None
        self._sent_report: dict[str, Any] | None = None
        self._has_reconciled = False
        self._reconciled_at, self._contact_at = time.monotonic(), float("-inf")
        self._service_time = 0.0
        self._version: int | None = None
        self._batch: _Batch | None = None
        self._results = Results(self.outbox)
        self._trouble = ""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="nodekeeper-link", daemon=True)

    @property
    def active(self) -> bool:
        return self.cluster is not None and self.cluster["mode"] == "active"

    @property
    def loop_age_seconds(self) -> float:
        return round(time.monotonic() - self._reconciled_at)

    def start(self) -> None:
        self._attempt(self._contact)
        self._thread.start()

    def stop(self, ended: str = "nothing", by_ray_stop: bool = False) -> None:
        """`ended` is what has stopped along with the autoscaler."""
        self._farewell = ended, by_ray_stop
        self._stopping.set()
        self.outbox.filled.set()
        self._thread.join(10)

    def notify(self, update: dict[str, Any], event: Any) -> None:
        if "details" in update:
            update["details"] = update["details"][:_DETAILS_LENGTH]
        located = True
        if machine := update.get("cloud_instance_id") or self.outbox.machine_of(update["instance_id"]):
            try:
                update.update(self.locate(update["new_instance_status"], machine))
            except Exception as error:
                log.warning("Could not look up %r: %s", machine, error)
                located = False
        if is_failure(whole := self.outbox.add(update, event, located)):
            self.scores.set_back(whole.get("instance_type", ""))
            self.advice.set_back(whole.get("instance_type", ""))

    def decided(self, decision: dict[str, Any]) -> None:
        would = "" if decision["applied"] else " would"
        log.info("Steering%s: %s, %d x %s. %s", would, *map(decision.get, ("kind", "count", "node_type", "reason")))
        self._decisions.append(decision)

    def catch_up(self, seconds: float = _CATCH_UP_SECONDS) -> None:
        """Wait for fresh advice. The reconcile loop does so only before its first round and at a warning."""
        self._advice_fresh.clear()
        self._advice_wanted = True
        self.outbox.filled.set()
        if self.outbox.state is not State.CUT_OFF:
            self._advice_fresh.wait(seconds)

    def describe(self, report: dict[str, Any]) -> None:
        self._report = report

    def reconciled(self, report: dict[str, Any]) -> None:
        """After the first full loop the autoscaler knows every instance, so only then may a snapshot go."""
        self._report, self._reconciled_at, self._has_reconciled = report, time.monotonic(), True

    def _run(self) -> None:
        while not self._stopping.is_set():
            self.outbox.filled.clear()
            if not self._attempt(self._step):
                self._stopping.wait(1)
            elif not len(self.outbox):
                self.outbox.filled.wait(_TICK_SECONDS)
        self._attempt(self._leave)

    def _attempt(self, step: Callable[[], None]) -> bool:
        try:
            step()
        except Exception as error:
            self.outbox.call_failed()
            self._sent_report, self.welcomed = None, False
            if isinstance(error, ApiError) and error.code == "agent_outdated":
                self.hopeless = CannotRun(error.detail, outdated=True)
            if self._reconnect and isinstance(error, ApiError) and error.status in (401, 403):
                with suppress(NodekeeperError, OSError):
                    refused, self._client = self._client, self._reconnect()
                    refused.close()
            if (trouble := error.code if isinstance(error, ApiError) else str(error)) != self._trouble:
                self._trouble = trouble
                log.warning(
                    "Nodekeeper is out of reach, or refuses us; Ray's own parts take over within %g s. %s",
                    self._patience_seconds,
                    error,
                    exc_info=not isinstance(error, NodekeeperError),
                )
            return False
        if self._trouble:
            self._trouble = ""
            log.info("Nodekeeper answers again.")
        return True

    def _step(self) -> None:
        pause = min(_HEARTBEAT_SECONDS, self._fallback_seconds / 3)
        due = self.outbox.state is State.CUT_OFF or time.monotonic() - self._contact_at > pause
        if due:
            self._contact()
        if (report := self._report) is not None and report != self._sent_report:
            # An install depends on this head's session and node types, and so does who is to do it.
            self._send_report(report)
            self._contact()
        changed = self._send_batch()
        if self.outbox.state is State.BEHIND and self._has_reconciled and self._send_snapshot():
            due = True
        # Counted from when we learned the service's time, so that a delayed heartbeat cannot stretch it.
        if due and report is not None and self.outbox.extend_lease(self._contact_at + self._patience_seconds):
            self._send_report(report)
        self._results.collect(self._client)
        if due or changed or self._advice_wanted:
            self._read_advice()
        if decisions := list(self._decisions):
            self._send_decisions(decisions)

    def _read_advice(self) -> types.Availability:
        asked, self._advice_wanted = self._advice_wanted, False
        complete_as_of = time.monotonic()
        if len(self.outbox):
            complete_as_of, self._advice_wanted, asked = 0, asked, False
        availability = self._client.get_availability()
        self.advice.replace(availability, complete_as_of)
        if self.active:
            self.scores.replace(availability, complete_as_of)
        if asked:
            self._advice_fresh.set()
        return availability

    def _send_decisions(self, decisions: list[dict[str, Any]]) -> None:
        """They are dropped first: a decision that is lost does less harm than one that holds up the link."""
        for _ in decisions:
            self._decisions.popleft()
        try:
            self._client.send_decisions(decisions)
        except ApiError as error:
            log.warning("Nodekeeper did not take %d decisions of steering. %s", len(decisions), error)

    def _contact(self) -> None:
        if not self.welcomed:
            self.job_token, self.welcomed = self.greet(self._client), True
        try:
            cluster = self._client.get_cluster()
        except ApiError as error:
            if error.code != "unknown_cluster":
                raise
            # On a service with open clusters, this creates it.
            self._client.send_updates([])
            cluster = self._client.get_cluster()
        self._contact_at = time.monotonic()
        self._service_time = parse_time(cluster["time"])
        can = cluster["capabilities"]
        if self.cluster is None or (self.cluster["mode"], self.cluster["capabilities"]) != (cluster["mode"], can):
            taken = [part for part, able in can.items() if able] + ["scores"] * (cluster["mode"] == "active")
            log.info(
                "Cluster %r is in %s mode. Nodekeeper does: %s.",
                cluster["name"],
                cluster["mode"],
                ", ".join(taken) or "nothing but record",
            )
        left = cluster.get("installs_left_to_ray", {})
        if left != (self.cluster or cluster).get("installs_left_to_ray", {}) or self.cluster is None:
            for node_type, reason in left.items():
                log.info("Ray's own installer does the type %s: %s.", node_type, reason)
        self.cluster = cluster
        self.outbox.answered(can["install"], can["stop"], left)
        if cluster["mode"] != "active":
            self.scores.replace(None)
        if self._batch is None and cluster["version"] != self._version:
            self.outbox.gap_found(Gap.OTHER_VERSION)
        self._results.feed_is_at(cluster["event_cursor"])

    def _prepare(self, entry: Entry) -> dict[str, Any]:
        # On the service's clock, so that the head's need not agree with it.
        update = {**entry.update, "occurred_at": self._service_time + entry.at - self._contact_at}
        if entry.task is not None:
            update["handled"] = not self.outbox.offer(entry.task)
        return update

    def _send_batch(self) -> bool:
        if self._batch is None and (entries := self.outbox.next_batch(_BATCH_SIZE)):
            self._batch = _Batch(uuid.uuid4().hex, [self._prepare(e) for e in entries], [e.task for e in entries])
        if (batch := self._batch) is None:
            return False
        try:
            result = self._client.send_updates(batch.updates, partial=True, idempotency_key=batch.key)
        except ApiError as error:
            if error.status not in _BAD_CONTENT:
                raise
            log.warning("Nodekeeper refused a batch; a snapshot follows. %s", error)
            self._batch = None
            self.outbox.gap_found(Gap.REFUSED)
            return True
        self._batch = None
        if result["rejected"]:
            log.warning("Nodekeeper refused an update; a snapshot follows. %s", result["rejected"][0]["detail"])
            self.outbox.gap_found(Gap.REFUSED)
        elif result["version"] - 1 != self._version:
            self.outbox.gap_found(Gap.OTHER_VERSION)
        self._version = result["version"]
        if not result["rejected"]:
            _accept(batch.tasks)
        return True

    def _send_snapshot(self) -> bool:
        if (entries := self.outbox.snapshot()) is None:
            return False
        instances = [self._prepare(entry) for entry in entries]
        unreadable: list[str] = []
        while True:
            try:
                self._version = self._client.send_snapshot(instances, unchanged=unreadable)["version"]
                break
            except ApiError as error:
                # One entry that the service cannot read, such as a status of a newer Ray, must not block the rest.
                fields = [re.match(r"instances\[(\d+)]", item["field"]) for item in error.body.get("errors", [])]
                if not (bad := {int(found[1]) for found in fields if found}):
                    raise
                log.warning("%d instances keep the status that Nodekeeper last understood. %s", len(bad), error)
                unreadable += [instances[index]["instance_id"] for index in bad]
                instances = [entry for index, entry in enumerate(instances) if index not in bad]
        _accept([entry.task for entry in entries])
        self._results.distrust_feed()
        return True

    def _send_report(self, report: dict[str, Any], leaving: bool = False) -> None:
        """It states the lease that the outbox has granted, and never a longer one."""
        until = self._service_time + self.outbox.take_over_at - self._notice_seconds - self._contact_at
        body = {**report, "loop_age_seconds": self.loop_age_seconds, "install_lease_until": None if leaving else until}
        while True:
            try:
                self._client.report_autoscaler(body)
                break
            except ApiError as error:
                if error.status not in _BAD_CONTENT or (rest := without_refused(body, error.body)) == body:
                    raise
                if report != self._sent_report:
                    log.warning("Part of our report is left out, as Nodekeeper refuses it. %s", error)
                body = rest
        self._sent_report = report

    def _leave(self) -> None:
        if self.outbox.state is State.CUT_OFF:
            self._contact()
        while self._send_batch():
            pass
        if self._report is not None and self.outbox.state is State.IN_STEP:
            self._send_report(self._report, leaving=True)
        if self.job_token is not None and self._farewell:
            self._client.take_leave(*self._farewell)


def _accept(tasks: list[Task | None]) -> None:
    for task in tasks:
        if task is not None:
            task.accepted = True
