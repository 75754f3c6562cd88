"""Waiting for events: long polls and streams."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from schemas.errors import Code
from schemas.events import EventPage
from service.database.change import View
from service.database.store import Store
from service.errors import ServiceError
from service.events.filters import EventFilter
from service.events.queries import Cursor, events_after, has_more
from service.events.search import Reader, read_page

_POLL_SECONDS = 1.0
# Streams read at aligned times, so that all those at one cursor share one query and one encoding.
_BEAT_SECONDS = 0.1
_STREAM_PAGE = 500
# Each open stream may hold a page that its reader has not taken.
_STREAM_BYTES = 96 * 1024


@dataclass(frozen=True)
class Frames:
    """Server-sent events, ready for the wire."""

    text: bytes
    cursor: int
    more: bool


class Feed:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._readers: Counter[str] = Counter()
        self._reads: dict[tuple[str, int], asyncio.Task[Frames]] = {}
        self._closing = False

    def close(self) -> None:
        self._closing = True
        self._store.signals.publish_everywhere()

    @contextmanager
    def count_reader(self, cluster: str) -> Iterator[None]:
        """Count an open reader. Past the limit, refuse only clusters that already have their fair share."""
        limit, readers = self._store.settings.limits.open_streams, self._readers
        if readers.total() >= limit and readers[cluster] >= limit / len({*readers, cluster}):
            detail = f"This cluster has {readers[cluster]:,} streams and long polls open; see limits.open_streams."
            raise ServiceError(Code.TOO_MANY, detail)
        readers[cluster] += 1
        try:
            yield
        finally:
            readers -= Counter([cluster])

    async def poll(
        self,
        cluster: str,
        read: Reader,
        wanted: EventFilter,
        after: Cursor,
        limit: int,
        wait_seconds: float,
        hung_up: Callable[[], Awaitable[bool]],
    ) -> EventPage:
        until = time.monotonic() + wait_seconds
        with self._store.signals.listen("events", cluster) as alarm:
            page = await read_page(read, wanted, after, limit)
            if page.items or not wait_seconds:
                return page
            with self.count_reader(cluster):
                while not page.items and not self._closing and (left := until - time.monotonic()) > 0:
                    await alarm.sleep(min(left, _POLL_SECONDS))
                    if await hung_up():
                        break
                    page = await read_page(read, wanted, int(page.next_cursor), limit)
        return page

    async def stream(self, cluster: str, cursor: int) -> AsyncIterator[bytes]:
        """Yields at least once a second; an empty chunk means that nothing happened."""
        with self._store.signals.listen("events", cluster) as alarm:
            while not self._closing:
                frames = await self._shared_frames(cluster, cursor)
                cursor = frames.cursor
                yield frames.text
                if not frames.more:
                    await alarm.sleep(_POLL_SECONDS - time.monotonic() % _POLL_SECONDS)
                    await asyncio.sleep(_BEAT_SECONDS - time.monotonic() % _BEAT_SECONDS)

    async def _read_frames(self, cluster: str, cursor: int) -> Frames:
        async with self._store.callers.take((cluster, "streams"), patient=True):
            return await self._store.read(cluster, partial(_frames, cursor=cursor))

    async def _shared_frames(self, cluster: str, cursor: int) -> Frames:
        key = (cluster, cursor)
        if key not in self._reads:
            self._reads[key] = task = asyncio.create_task(self._read_frames(cluster, cursor))
            loop = asyncio.get_running_loop()
            task.add_done_callback(lambda _: loop.call_later(_BEAT_SECONDS / 2, self._reads.pop, key))
        return await asyncio.shield(self._reads[key])


def _frames(view: View, cursor: int) -> Frames:
    page = events_after(view, cursor, _STREAM_PAGE, _STREAM_BYTES)
    text = "".join(f"id: {event.id}\ndata: {event.model_dump_json()}\n\n" for event in page.items)
    # Some clients also split lines at these, which JSON leaves unescaped.
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return Frames(text.encode(), int(page.next_cursor), has_more(view, page))
