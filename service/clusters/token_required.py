"""A service that has had a token always needs one, so that losing the tokens does not make everyone an admin."""

from sqlalchemy import Connection

from service.clusters.facts import Fact


class _Access(Fact):
    key = "access"

    closed: bool = False


def requires_token(db: Connection, has_tokens: bool) -> bool:
    if has_tokens:
        _Access(closed=True).save_shared(db)
    return _Access.load_shared(db).closed


def allow_anonymous(db: Connection) -> None:
    _Access().save_shared(db)
