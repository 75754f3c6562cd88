"""What a webhook is sent, and how far it has got in each cluster's feed."""

import hashlib
import hmac
import json
from typing import Any

from sqlalchemy import Connection, Text, and_, cast, or_, select

from nodekeeper.base.secret_files import read_secret
from service.clusters.facts import Fact
from service.clusters.tables import facts
from service.config.model import Webhook
from service.database.change import View, read_counters
from service.database.tables import clusters, events


class WebhookProgress(Fact):
    key = "webhook:"

    cursor: int | None = None
    failures: int = 0
    # How many of the failures blamed the message itself (400, 413 or 422).
    refusals: int = 0
    failing_since: float | None = None
    error: str = ""


def hooks_for(hooks: list[Webhook], cluster: str) -> list[Webhook]:
    return [hook for hook in hooks if hook.clusters is None or cluster in hook.clusters]


class _Start(Fact):
    """A new webhook starts at the present, and is not sent all that is still in the feeds."""

    key = "webhook-start:"

    at: float | None = None
    clusters: list[str] | None = None


def note_starts(db: Connection, hooks: list[Webhook], now: float) -> None:
    for hook in hooks:
        if (start := _Start.load_shared(db, hook.name)).at is None or start.clusters != hook.clusters:
            _Start(at=now, clusters=hook.clusters).save_shared(db, hook.name)


def delivery_of(view: View, hook: Webhook) -> WebhookProgress:
    if (delivery := WebhookProgress.load(view, hook.name)) != WebhookProgress():
        return delivery
    earlier = (events.c.cluster == view.cluster) & (events.c.at < (_Start.load_shared(view.db, hook.name).at or 0))
    last = view.db.scalar(select(events.c.position).where(earlier).order_by(events.c.position.desc()).limit(1))
    return WebhookProgress(cursor=max(last or 0, read_counters(view).pruned_event))


def clusters_behind(db: Connection, hook: Webhook) -> list[str]:
    delivery = and_(facts.c.cluster == clusters.c.name, facts.c.name == WebhookProgress.key + hook.name)
    # The stored JSON of a cursor that has caught up. Comparing text avoids parsing thousands of rows.
    caught_up = '{"cursor":' + cast(clusters.c.last_event, Text) + "}"
    has_news = clusters.c.stirred_at >= (_Start.load_shared(db, hook.name).at or 0)
    behind = or_(facts.c.value != caught_up, facts.c.value.is_(None) & has_news)
    query = select(clusters.c.name).outerjoin(facts, delivery).where(clusters.c.removed_at.is_(None), behind)
    return list(db.execute(query).scalars())


def message(hook: Webhook, payload: dict[str, Any], message_id: str, now: float) -> tuple[bytes, dict[str, str]]:
    body, timestamp = json.dumps(payload).encode(), str(int(now))
    headers = {"Content-Type": "application/json", "Nodekeeper-Id": message_id, "Nodekeeper-Timestamp": timestamp}
    if hook.secret_file:
        signed = f"{message_id}.{timestamp}.".encode() + body
        digest = hmac.new(read_secret(hook.secret_file).encode(), signed, hashlib.sha256)
        headers["Nodekeeper-Signature"] = f"sha256={digest.hexdigest()}"
    return body, headers
