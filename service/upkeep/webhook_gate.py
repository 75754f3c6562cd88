"""Keep a webhook's calls waiting while its receiver wants none."""

import asyncio
from collections.abc import Callable
from functools import partial

import httpx
import structlog
from sqlalchemy import Connection

from service.config.model import Webhook
from service.database.store import Store
from service.events.webhook_pauses import WebhookPause, mark_gone, pause, pause_asked

log = structlog.get_logger()


class WebhookGate:
    """Reads the database before each call, since another replica may have stored or cleared a pause."""

    def __init__(self, store: Store, hook: Webhook) -> None:
        self._store, self._hook = store, hook
        # Pauses that are not stored yet. They block calls too, so that a failed write lets none through.
        self._unstored: list[Callable[[Connection], None]] = []
        # The first lock lets only one waiter poll. The second keeps a read from missing a concurrent write.
        self._line, self._database = asyncio.Lock(), asyncio.Lock()

    async def wait_until_open(self) -> None:
        async with self._line:
            while await self._is_shut():
                await asyncio.sleep(self._store.timers.webhook_retry)

    async def heed(self, response: httpx.Response) -> None:
        hook, now, headers = self._hook, self._store.clock(), response.headers
        seconds = pause_asked(headers.get("retry-after", ""), headers.get("date", ""), now)
        if response.status_code == httpx.codes.GONE:
            log.error("webhook_gone", webhook=hook.name, hint="change its entry, or reload the config to try again")
            self._unstored.append(partial(mark_gone, hook=hook, all_hooks=self._store.settings.webhooks, now=now))
        elif seconds and response.status_code in (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.SERVICE_UNAVAILABLE):
            log.warning("webhook_paused", webhook=hook.name, seconds=round(seconds, 1))
            self._unstored.append(partial(pause, hook=hook, until=now + seconds))
        async with self._database:
            await self._store_requests()

    async def _is_shut(self) -> bool:
        async with self._database:
            await self._store_requests()
            state = await self._store.query(partial(WebhookPause.of, hook=self._hook))
            return bool(self._unstored) or state.blocks(self._hook, self._store.clock())

    async def _store_requests(self) -> None:
        while self._unstored:
            await self._store.write_shared(self._unstored[0])
            del self._unstored[0]
