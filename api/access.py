"""Who is calling, and whether they may."""

from starlette.datastructures import Headers

from api import job_tokens
from nodekeeper.base.service_calls import is_loopback
from schemas.clusters import Caller, Role
from schemas.errors import Code
from service.config.loading import token_digest
from service.config.model import Config
from service.database.store import Store
from service.errors import ServiceError

_GRANTS: dict[Role, tuple[Role, ...]] = {
    "notify": ("notify",),
    "read": ("read",),
    "job": ("read", "job"),
    "write": ("read", "job", "write"),
    "admin": ("read", "job", "write", "admin"),
}
_ANYONE = Caller(name="anonymous", role="admin", clusters=None)


def bearer_token(headers: Headers) -> str | None:
    scheme, _, secret = headers.get("authorization", "").strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


async def identify(headers: Headers, store: Store, any_host: bool) -> Caller:
    settings = store.settings
    if not settings.needs_token:
        _refuse_web_pages(headers, settings, any_host)
        return _ANYONE
    if not settings.tokens:
        detail = (
            "Authorization: this service has had a token, and now has none. Give it one again, "
            "or to open it to everyone, start it once with --allow-unauthenticated."
        )
        raise ServiceError(Code.UNAUTHENTICATED, detail)
    if (secret := bearer_token(headers)) is None:
        raise ServiceError(Code.UNAUTHENTICATED, "Authorization: send the header `Authorization: Bearer TOKEN`.")
    # Only digests are compared, so the time that this takes says nothing about a token.
    if token := settings.tokens_by_digest.get(token_digest(secret)):
        return token.caller
    if secret.startswith(job_tokens.PREFIX) and (found := await job_tokens.look_up(store, secret)):
        job, issuer = found
        if "write" in _GRANTS[issuer.role] and all(issuer.caller.may_see(name) for name in job.clusters or ()):
            return job
    raise ServiceError(Code.UNAUTHENTICATED, "Authorization: this token is not known to the service.")


def authorize(caller: Caller, role: Role, cluster: str | None, also: Role | None = None) -> None:
    """`also` is a narrower role that is let in too."""
    if cluster is not None and not caller.may_see(cluster):
        raise ServiceError(Code.FORBIDDEN, f"The token {caller.name!r} is not scoped to this cluster.")
    if role not in _GRANTS[caller.role] and also not in _GRANTS[caller.role]:
        raise ServiceError(Code.FORBIDDEN, f"This needs the role {role}; the token {caller.name!r} has {caller.role}.")


def _refuse_web_pages(headers: Headers, settings: Config, any_host: bool) -> None:
    """With no tokens, any page in the operator's browser could call us, directly or by DNS rebinding."""
    host = headers.get("host", "").lower()
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    if not (any_host or is_loopback(name) or name in map(str.lower, settings.allowed_hosts)):
        raise ServiceError(Code.UNTRUSTED_ORIGIN, "Host: without tokens only localhost is served; see allowed_hosts.")
    origin = headers.get("origin")
    if origin is not None and origin.lower() not in (
        f"http://{host}",
        f"https://{host}",
        *settings.cors_origins,
    ):
        raise ServiceError(Code.UNTRUSTED_ORIGIN, "Origin: other sites may not call this service; see cors_origins.")
