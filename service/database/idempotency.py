"""Idempotency keys: a repeated request gets the first reply and changes nothing."""

from collections.abc import Callable

from sqlalchemy import bindparam, select

from schemas.errors import Code
from service.database.bulk import insert_rows
from service.database.change import Change
from service.database.statements import select_rows
from service.database.tables import idempotency_keys as keys
from service.errors import ServiceError

_FIND = select(keys.c.fingerprint, keys.c.reply).where(
    keys.c.cluster == bindparam("cluster"), keys.c.key == bindparam("key")
)


def once(change: Change, key: str, fingerprint: str, work: Callable[[Change], str]) -> str:
    """The key is stored in the transaction of the work, so a refused request does not use it up."""
    for earlier_fingerprint, earlier_reply in select_rows(change.db, _FIND, cluster=change.cluster, key=key):
        if earlier_fingerprint != fingerprint:
            raise ServiceError(
                Code.IDEMPOTENCY_KEY_REUSED,
                "Idempotency-Key: this key was used for a different request; use a new key for each request.",
            )
        return str(earlier_reply)
    reply = work(change)
    insert_rows(change.db, keys, [(change.cluster, key, fingerprint, reply, change.now)])
    return reply
