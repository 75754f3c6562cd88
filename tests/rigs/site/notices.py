"""Spot warnings for busy nodes, one after another, and how long each took to reach Ray."""

import itertools
import threading
import time
from dataclasses import dataclass

from tests.rigs.storm import Forgotten
from tests.rigs.updates import node_id, running, update

LIMIT_SECONDS = 20
# Longer than the limit, and shorter than a skew, so that a wrong clock would take it for past.
_WARNING_SECONDS = 25
_PAUSE_SECONDS = 0.5


@dataclass
class Notice:
    name: str
    era: int
    sent_at: float
    acknowledged_at: float
    reached_at: float | None = None


class Notices:
    def __init__(self, storm, gcs):
        self._storm, self._gcs = storm, gcs
        self.sent, self.violations = [], []
        self._waiting, self._calls_read = {}, 0
        # When there was no way from the service to Ray: a start, and an end or None.
        self.pathless = []
        self._calm, self._lock = threading.Event(), threading.Lock()
        self._sender = storm.pool.submit(self._send)

    def wait_of(self, notice):
        """For how long, at most, there was a way to Ray without a break, and the notice had not taken it."""
        start, end, longest = notice.acknowledged_at, notice.reached_at or time.time(), 0
        for cut_at, mended_at in self.pathless:
            if cut_at < end:
                longest, start = max(longest, cut_at - start), max(start, mended_at or end)
        return max(longest, end - start)

    def check(self):
        if self._sender.done():
            self._sender.result()
        with self._lock:
            calls = self._gcs.calls[self._calls_read :]
            for kind, node, _, at in calls:
                if (notice := self._waiting.get(node)) and not notice.reached_at:
                    notice.reached_at = at
                    if kind != "preemption" and at < notice.sent_at + _WARNING_SECONDS - 1:
                        self.violations.append(f"stopped with no drain: {notice.name}")
            self._calls_read += len(calls)
            for node, notice in list(self._waiting.items()):
                if notice.acknowledged_at and self.wait_of(notice) > LIMIT_SECONDS:
                    self.violations.append(f"late notice: {self._storm.cluster} {notice.name}")
                    del self._waiting[node]

    def through_since(self, moment):
        """Whether one that was sent after that has reached Ray, and so have all before it."""
        self.check()
        for notice in [notice for notice in self.sent[-200:] if notice.name in self._storm.acknowledged]:
            if not notice.reached_at:
                return False
            if notice.sent_at > moment:
                return True
        return False

    def _send(self):
        for number in itertools.count():
            if self._calm.wait(_PAUSE_SECONDS):
                return
            self._end_machines()
            try:
                self._warn(f"spot-{number}")
            except Forgotten:
                continue

    def _warn(self, name):
        storm, era = self._storm, self._storm.era
        self._gcs.add_node(node_id(name), busy=True)
        storm.send(name, running(name), era)
        with storm.acting(era):
            notice = Notice(name, era, time.time(), 0)
            with self._lock:
                self._waiting[node_id(name)] = notice
            body = {"cloud_instance_id": f"vm-{name}", "kind": "preemption"}
            body["deadline"] = notice.sent_at + _WARNING_SECONDS
            (answer,) = storm.insist(lambda client: client.send_interruption(body))["items"]
            notice.acknowledged_at = time.time()
            self.sent.append(notice)
        if answer["outcome"] == "ignored":
            self.violations.append(f"notice ignored: {name}: {answer['reason']}")

    def _end_machines(self):
        self.check()
        for node, notice in list(self._waiting.items()):
            lost = notice.name not in self._storm.acknowledged
            if notice.reached_at or lost:
                self._gcs.kill(node)
                with self._lock:
                    self._waiting.pop(node, None)
                if not lost:
                    self._storm.end(notice.name, [update(notice.name, "TERMINATED")])

    def settle(self):
        self._calm.set()
        self._sender.result(120)
        while self._waiting:
            self._end_machines()
            time.sleep(0.1)

    def close(self):
        self._calm.set()
