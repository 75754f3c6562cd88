"""What a webhook's receiver has asked of us: to pause, or to call no more. It holds for every cluster and replica."""

import hashlib
import math
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Self

from sqlalchemy import Connection, bindparam, select

from service.clusters.facts import SERVICE, Fact
from service.clusters.tables import facts
from service.config.model import Webhook
from service.database.batches import PerCluster
from service.database.change import View
from service.database.tables import clusters

# Cap a Retry-After, so that a receiver's mistake cannot silence a pager for days.
LONGEST_PAUSE_SECONDS = 3_600
_IS_THE_PAUSE = (facts.c.cluster == SERVICE) & (facts.c.name == bindparam("name"))
_PAUSE_IN_VIEW = PerCluster(select(facts.c.value).join_from(clusters, facts, _IS_THE_PAUSE), clusters.c.name)


class WebhookPause(Fact):
    """One for each address, which several entries of the config may share."""

    key = "webhook-embargo:"

    paused_until: float = 0
    gone_since: float = 0
    # Digests of the entries that had the address when it answered 410. One that has changed since may call again.
    gone_for: list[str] = []

    @classmethod
    def of(cls, db: Connection, hook: Webhook) -> Self:
        return cls.load_shared(db, _key(hook))

    @classmethod
    def seen_from(cls, view: View, hook: Webhook) -> Self:
        rows = view.rows(_PAUSE_IN_VIEW, name=cls.key + _key(hook))
        return cls.model_validate_json(rows[0][0] if rows else "{}")

    def is_gone(self, hook: Webhook) -> bool:
        return bool(self.gone_for) and _entry_digest(hook) in self.gone_for

    def blocks(self, hook: Webhook, now: float) -> bool:
        return now < self.paused_until or self.is_gone(hook)


def pause(db: Connection, hook: Webhook, until: float) -> None:
    state = WebhookPause.of(db, hook)
    state.paused_until = max(state.paused_until, until)
    state.save_shared(db, _key(hook))


def mark_gone(db: Connection, hook: Webhook, all_hooks: list[Webhook], now: float) -> None:
    state = WebhookPause.of(db, hook)
    entries = {_entry_digest(other) for other in (hook, *all_hooks) if other.url == hook.url}
    state.gone_since, state.gone_for = now, sorted(entries)
    state.save_shared(db, _key(hook))


def forget_gone(db: Connection, hooks: list[Webhook]) -> None:
    """Clear the 410 marks. A pause from Retry-After stays until it runs out."""
    for hook in hooks:
        if (state := WebhookPause.of(db, hook)).gone_for:
            WebhookPause(paused_until=state.paused_until).save_shared(db, _key(hook))


def pause_asked(retry_after: str, answered_at: str, now: float) -> float:
    """In seconds, or 0. A date is taken against the answer's own `Date`, as the receiver's clock may be wrong."""
    try:
        seconds = float(retry_after)
    except ValueError:
        seconds = (_http_date(retry_after) or 0) - (_http_date(answered_at) or now)
    return 0 if math.isnan(seconds) else min(max(seconds, 0), LONGEST_PAUSE_SECONDS)


def _http_date(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def _key(hook: Webhook) -> str:
    """A digest, since a Slack webhook's URL is a secret."""
    return _digest(str(hook.url))


def _entry_digest(hook: Webhook) -> str:
    """Without the secret's folder, which may differ between replicas."""
    secret = hook.secret_file and hook.secret_file.name
    return _digest(ascii((hook.name, hook.events, hook.clusters, hook.format, secret)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
