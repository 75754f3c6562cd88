"""How a head is known: by Ray's name for its session, which anyone may read, and a secret that only the head has."""

from nodekeeper.base.service_calls import SECRET_FOLLOWS
from service.config.loading import token_digest


def head_id(header: str) -> str:
    """From a call's `Nodekeeper-Head`. It holds a digest of the secret, and is never shown."""
    session_name, separator, secret = header.partition(SECRET_FOLLOWS)
    return session_name + separator + token_digest(secret) if separator else session_name


def session_of(head: str | None) -> str | None:
    return head and head.partition(SECRET_FOLLOWS)[0]
