"""The token that each head gets for its jobs. It includes the cluster's name; only its digest is stored."""

import base64
import hmac

from schemas.clusters import JOB_TOKEN_NAME, Caller
from service.clusters.facts import HeadRecord
from service.config.loading import token_digest
from service.config.model import Token
from service.database.store import Store
from service.errors import ServiceError, Unavailable

PREFIX = "nk_job_"


def issue(head_token: str, cluster: str, session_name: str) -> str:
    """The same head gets the same token again, so its jobs outlast a restart of either side."""
    proof = hmac.digest(head_token.encode(), f"job\0{cluster}\0{session_name}".encode(), "sha256")
    return f"{PREFIX}{proof.hex()}_{base64.urlsafe_b64encode(cluster.encode()).decode().rstrip('=')}"


async def look_up(store: Store, token: str) -> tuple[Caller, Token] | None:
    """The job's caller, and the head's token that it was derived from. None if that has left the config."""
    try:
        cluster = base64.urlsafe_b64decode(token.removeprefix(PREFIX).partition("_")[2] + "==").decode()
        head = await store.read(cluster.replace("\0", ""), HeadRecord.load)
    except Unavailable:
        raise
    except (ValueError, ServiceError):
        return None
    issuer = store.settings.tokens_by_digest.get(head.issuer)
    if issuer is None or head.job_token != token_digest(token):
        return None
    return Caller(name=JOB_TOKEN_NAME, role="job", clusters=[cluster]), issuer
