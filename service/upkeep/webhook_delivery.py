"""Deliver chosen events to a webhook: in each cluster's order, at least once, from a cursor in the database."""

import asyncio
import fnmatch
import time
from typing import Any

import httpx
import structlog

from nodekeeper.base.background import Alarm, Tasks, repeat
from nodekeeper.base.timing import backoff
from schemas.errors import Code
from schemas.events import Event, EventPage
from service.config.model import Webhook
from service.database.change import Change, View, read_counters
from service.database.store import Store
from service.errors import ServiceError
from service.events.queries import events_after, has_more, require_cursor
from service.events.webhooks import WebhookProgress, clusters_behind, delivery_of, hooks_for, message
from service.explanations.slack import slack_text
from service.upkeep.webhook_gate import WebhookGate

log = structlog.get_logger()
_PAGE = 500
# Each cluster holds a page for as long as its webhook fails.
_PAGE_BYTES = 128 * 1024
_TIMEOUT_SECONDS = 10
# These say that the one message is at fault. Any other failure is retried for as long as the event is kept.
_REFUSALS = (400, 413, 422)
_TRIES_WHEN_REFUSED = 5
_CALLS_AT_ONCE = 20
_CHECK_SECONDS = 60
# Wait this long between reads, so that events that come close together are read as one page.
_GATHER_SECONDS = 0.2


class WebhookDelivery:
    """A cluster has a task only while it has events to deliver."""

    def __init__(self, store: Store, hook: Webhook, own_url: str) -> None:
        self._own_url = own_url
        self._store, self._hook, self._gate = store, hook, WebhookGate(store, hook)
        # Clusters that have had news since their feed was last read.
        self._news: set[str] = set()
        # When all clusters are next checked, in case a wake-up was missed.
        self._check_at = 0.0
        self._alarm, self._rounds, self._calls = Alarm(), Tasks(), asyncio.Semaphore(_CALLS_AT_ONCE)

    async def run(self) -> None:
        # A proxy variable meant for the internet cannot reach this machine's loopback.
        local = (self._hook.url.host or "").startswith(("localhost", "127.", "[::1]"))
        signals = self._store.signals
        async with httpx.AsyncClient(timeout=_TIMEOUT_SECONDS, trust_env=not local) as self._http:
            with signals.subscribe(self._hear, "events"), signals.subscribe(self._hear, "stirred"):
                try:
                    await repeat("webhook", self._start_rounds, self._alarm)
                finally:
                    await self._rounds.cancel()

    def _hear(self, cluster: str | None) -> None:
        if cluster is None:
            self._check_at = 0
        else:
            self._news.add(cluster)
        self._alarm.set()

    async def _start_rounds(self) -> float:
        if time.monotonic() >= self._check_at:
            self._check_at = time.monotonic() + _CHECK_SECONDS
            try:
                self._news.update(await self._store.query(lambda db: clusters_behind(db, self._hook)))
            except Exception:
                self._check_at = 0
                raise
        for cluster in list(self._news):
            if not (self._store.settings.serves(cluster) and hooks_for([self._hook], cluster)):
                self._news.discard(cluster)
            elif cluster not in self._rounds:
                self._rounds.start(self._catch_up(cluster), cluster)
        await asyncio.sleep(_GATHER_SECONDS)
        return self._check_at - time.monotonic()

    async def _catch_up(self, cluster: str) -> None:
        while cluster in self._news:
            self._news.discard(cluster)
            try:
                more = await self._deliver_page(cluster)
            except Exception as error:
                if isinstance(error, ServiceError) and error.code in (Code.UNKNOWN_CLUSTER, Code.CLUSTER_REMOVED):
                    return
                await asyncio.sleep(1)
                self._hear(cluster)
                if isinstance(error, ServiceError) and error.code is Code.CURSOR_EXPIRED:
                    return
                raise
            if more:
                self._news.add(cluster)
            else:
                await asyncio.sleep(_GATHER_SECONDS)

    def _next_page(self, view: View) -> tuple[WebhookProgress, EventPage, str, bool]:
        delivery, uid = delivery_of(view, self._hook), read_counters(view).uid
        try:
            page = events_after(view, delivery.cursor, _PAGE, _PAGE_BYTES)
        except ServiceError as error:
            if error.code is not Code.CURSOR_EXPIRED:
                raise
            log.error("webhook_missed_events", webhook=self._hook.name, cluster=view.cluster)
            page = events_after(view, None, _PAGE, _PAGE_BYTES)
        return delivery, page, uid, has_more(view, page)

    async def _deliver_page(self, cluster: str) -> bool:
        """Returns whether there may be more."""
        delivery, page, uid, more = await self._store.read(cluster, self._next_page)
        for event in page.items:
            if any(fnmatch.fnmatchcase(event.type, pattern) for pattern in self._hook.events):
                payload = await self._payload(cluster, event)
                while not await self._try(cluster, delivery, payload, f"{uid}-{event.id}"):
                    await asyncio.sleep(backoff(self._store.timers.webhook_retry, delivery.failures - 1, 60))
                await self._save(cluster, delivery := WebhookProgress(cursor=int(event.id)))
        if delivery.cursor != int(page.next_cursor):
            await self._save(cluster, WebhookProgress(cursor=int(page.next_cursor)))
        return more

    async def _payload(self, cluster: str, event: Event) -> dict[str, Any]:
        if self._hook.format == "json":
            return {"cluster": cluster, **event.model_dump(mode="json")}
        url = str(self._store.settings.public_url or self._own_url).rstrip("/")
        return {"text": await self._store.read(cluster, lambda view: slack_text(view, event, url)), "mrkdwn": False}

    async def _try(self, cluster: str, delivery: WebhookProgress, payload: dict[str, Any], message_id: str) -> bool:
        """Returns whether we are done with the event."""
        async with self._calls:
            await self._gate.wait_until_open()
            try:
                response = await self._post(payload, message_id)
            except (httpx.HTTPError, OSError) as error:
                # Only the kind of error: its text may hold the URL, which for Slack is the secret.
                delivery.error = type(error).__name__
            else:
                if response.is_success:
                    return True
                await self._gate.heed(response)
                delivery.error = f"it answered {response.status_code}"
                delivery.refusals += response.status_code in _REFUSALS
        delivery.failures += 1
        delivery.failing_since = delivery.failing_since or self._store.clock()
        skip = delivery.refusals >= _TRIES_WHEN_REFUSED
        log.warning("webhook_failed", webhook=self._hook.name, id=message_id, error=delivery.error, skipped=skip)
        await self._save(cluster, delivery)
        return skip

    async def _post(self, payload: dict[str, Any], message_id: str) -> httpx.Response:
        """The answer's body is not read."""
        body, headers = message(self._hook, payload, message_id, self._store.clock())
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            self._http.stream("POST", str(self._hook.url), content=body, headers=headers) as response,
        ):
            return response

    async def _save(self, cluster: str, delivery: WebhookProgress) -> None:
        def save(change: Change) -> None:
            # If the page was read before a restore, this fails, and it is read again from the stored cursor.
            if delivery.cursor is not None and delivery.cursor > change.counters.pruned_event:
                require_cursor(change, delivery.cursor)
            delivery.save(change, self._hook.name)

        await self._store.write(cluster, save)
