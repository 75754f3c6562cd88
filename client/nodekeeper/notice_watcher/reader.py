"""Keep reading a cloud's metadata service, and track its current events and whether it can be read."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from nodekeeper.notice_watcher.clouds import NoticeSource
from nodekeeper.notice_watcher.metadata import CannotRead, Throttled
from nodekeeper.notice_watcher.rules import CloudEvent
from nodekeeper.protocol.watches import Blindness, one_line

log = logging.getLogger("nodekeeper.watch")

# A metadata service may be away for a few seconds, as while its host is updated.
BLIND_SECONDS = 15
_BLIND_FAILURES = 3


class MetadataReader:
    def __init__(self, sources: list[NoticeSource]) -> None:
        self.sources = sources
        self._by_source: list[list[CloudEvent]] = [[] for _ in sources]
        # These two are about the source that tells of a preemption.
        self.has_read = False
        self.blind: Blindness | None = None
        # Reading pauses while this is clear: when there is no node, or its cluster is detached.
        self.wanted = threading.Event()
        self._closed = False

    @property
    def events(self) -> list[CloudEvent]:
        return [event for events in self._by_source for event in events]

    def start(self, on_news: Callable[[], object]) -> None:
        """`on_news` is called from other threads."""
        for index in range(len(self.sources)):
            threading.Thread(target=self._keep_reading, args=(index, on_news), daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self.wanted.set()

    def _keep_reading(self, index: int, on_news: Callable[[], object]) -> None:
        source, failures, failing_since, complaint = self.sources[index], 0, 0.0, ""
        while self.wanted.wait():
            source.pace.wait()
            if self._closed:
                return
            before, began_at = (self._by_source[index], self.has_read, self.blind), time.monotonic()
            if (trouble := self._read(index)) is None:
                failures = 0
                if complaint:
                    log.info("The metadata service answers again.")
            else:
                failures, failing_since = failures + 1, failing_since if failures else began_at
                if trouble.detail != complaint:
                    log.warning("%s", trouble.detail)
            complaint = trouble.detail if trouble else ""
            if index == 0:
                lasting = failures >= _BLIND_FAILURES and time.monotonic() - failing_since >= BLIND_SECONDS
                # The first reason is kept, so that one that varies causes no stream of reports.
                self.blind = (self.blind or trouble) if lasting else None
                self.has_read |= trouble is None
            if (self._by_source[index], self.has_read, self.blind) != before:
                on_news()

    def _read(self, index: int) -> Blindness | None:
        """Returns why the read failed, if it did. A failure keeps the earlier events: it is no withdrawal."""
        source = self.sources[index]
        try:
            events = source.read()
        except Throttled as error:
            source.pace.slow_down(error.seconds)
            return Blindness("throttled", str(error))
        except CannotRead as error:
            return Blindness("unreadable", one_line(str(error)))
        except Exception as error:
            return Blindness("unreadable", f"The metadata service's answer makes no sense ({type(error).__name__}).")
        known = {(event.kind, event.id): event for event in self._by_source[index]}
        self._by_source[index] = [_dated(event, known.get((event.kind, event.id))) for event in events]
        return None


def _dated(event: CloudEvent, earlier: CloudEvent | None) -> CloudEvent:
    """Azure leaves out the time of an event that has started."""
    if earlier and event.deadline in (None, earlier.deadline):
        return earlier
    return replace(event, seen_at=time.time())
