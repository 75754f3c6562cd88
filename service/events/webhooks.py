"""What a webhook is sent, and how far it has got in each cluster's feed."""

import hashlib
import hmac
import json
from typing import Any

from sqlalchemy import Connection, and_, select

from nodekeeper.base.secret_files import read_secret
from schemas.events import Event
from service.clusters.facts import Fact
from service.clusters.tables import facts
from service.config.model import Webhook
from service.database.change import Change
from service.database.tables import clusters


class Delivery(Fact):
    key = "webhook:"

    cursor: int | None = None
    failures: int = 0
    # Those of the failures that blamed the message.
    refusals: int = 0
    failing_since: float | None = None
    error: str = ""


def hooks_for(hooks: list[Webhook], cluster: str) -> list[Webhook]:
    return [hook for hook in hooks if hook.clusters is None or cluster in hook.clusters]


def start_cursors(change: Change) -> None:
    """A new webhook starts at the present, and is not sent all that is still in the feed."""
    for hook in hooks_for(change.settings.webhooks, change.cluster):
        if Delivery.load(change, hook.name).cursor is None:
            Delivery(cursor=change.counters.last_event).save(change, hook.name)


def clusters_behind(db: Connection, hook: Webhook) -> list[str]:
    delivery = and_(facts.c.cluster == clusters.c.name, facts.c.name == Delivery.key + hook.name)
    rows = db.execute(
        select(clusters.c.name, clusters.c.last_event, facts.c.value)
        .outerjoin(facts, delivery)
        .where(clusters.c.removed_at.is_(None))
    )
    return [name for name, last, text in rows if (Delivery.model_validate_json(text or "{}").cursor or 0) != last]


def message(hook: Webhook, cluster: str, event: Event, message_id: str, now: float) -> tuple[bytes, dict[str, str]]:
    if hook.format == "slack":
        payload = {"text": slack_text(cluster, event), "mrkdwn": False}
    else:
        payload = {"cluster": cluster, **event.model_dump(mode="json")}
    body, timestamp = json.dumps(payload).encode(), str(int(now))
    headers = {"Content-Type": "application/json", "Nodekeeper-Id": message_id, "Nodekeeper-Timestamp": timestamp}
    if hook.secret_file:
        signed = f"{message_id}.{timestamp}.".encode() + body
        digest = hmac.new(read_secret(hook.secret_file).encode(), signed, hashlib.sha256)
        headers["Nodekeeper-Signature"] = f"sha256={digest.hexdigest()}"
    return body, headers


def slack_text(cluster: str, event: Event) -> str:
    data: dict[str, Any] = event.data
    subject = event.instance_id or data.get("worker_group") or data.get("execution_id") or data.get("node_type")
    detail = (data.get("error") or {}).get("message") or data.get("reason") or data.get("status")
    parts = [
        data.get("kind"),
        subject,
        detail,
        f"deadline {data['deadline']}" if data.get("deadline") else None,
    ]
    text = f"[{cluster}] {event.type}: " + " · ".join(str(part) for part in parts if part)
    # Escaped as Slack asks, so that a node's name cannot mention a channel or forge a link.
    return text[:3_000].replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
