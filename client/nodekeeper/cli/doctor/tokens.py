"""Whether the service admits one's own token, and a head's."""

import shlex
from dataclasses import replace
from pathlib import Path

from nodekeeper import ApiError, Client
from nodekeeper.cli.connection import Connection
from nodekeeper.cli.doctor.findings import Finding

_ADMIT = "add the entry that it prints to the service's config, and reload"


def check_own_token(connection: Connection, client: Client) -> Finding:
    try:
        caller = client.get_caller()
    except ApiError as error:
        if error.status not in (401, 403):
            raise
        return Finding("token", "fault", *_why_refused(connection, error))
    if caller["role"] == "notify":
        detail = f"The token {caller['name']!r} has the role notify, which may read nothing."
        return Finding("token", "fault", detail, "Set NODEKEEPER_TOKEN to one with the role read or above.")
    return Finding("token", "ok", f"You are {caller['name']!r}, with the role {caller['role']}.")


def _why_refused(connection: Connection, error: ApiError) -> tuple[str, str]:
    if error.status == 403:
        return error.detail, "Give the service tokens, or call it by a host that it allows."
    if not connection.token:
        return "The service needs a token, and you gave none.", "Set NODEKEEPER_TOKEN."
    remedy = f"Use another token, or make one with `nodekeeper token`, {_ADMIT}."
    if connection.token_is_saved:
        return "The service does not know the saved admin token.", f"Check that it runs on the saved config. {remedy}"
    if connection.setup:
        remedy = "Leave out --token and unset NODEKEEPER_TOKEN, so that the saved admin token is used."
    return "The service does not know your token.", remedy


def check_head_token(connection: Connection, file: Path, cluster: str | None) -> Finding:
    scope = f" --cluster={shlex.quote(cluster)}" if cluster else ""
    remedy = (
        f"Make one with `nodekeeper token --name heads --role write{scope} --save FILE`, {_ADMIT}. "
        "Then give that file to `nodekeeper attach` as --token-file."
    )

    def fault(why: str) -> Finding:
        return Finding("head_token", "fault", f"{file} {why}.", remedy)

    try:
        token = file.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        return fault(f"cannot be read: {error.strerror}")
    # With no token, the client would send the one in the environment.
    if not token:
        return fault("is empty")
    # A file that was named by mistake may hold another secret.
    if len(token.split()) > 1 or not (token.isascii() and token.isprintable()):
        return fault("holds something other than a token")
    with replace(connection, token=token).client(cluster) as head:
        try:
            caller = head.get_caller()
        except ApiError as error:
            if error.status != 401:
                raise
            return fault("holds a token that the service does not know")
        holds = f"holds the token {caller['name']!r}"
        if caller["role"] not in ("write", "admin"):
            return fault(f"{holds}, which has the role {caller['role']}; a head needs write")
        if cluster and _is_forbidden(head):
            return fault(f"{holds}, which is not for a cluster called {cluster!r}")
    if caller["role"] == "admin" and caller["name"] != "anonymous":
        detail = f"{file} {holds}, which has the role admin; a job on the head could read it."
        return Finding("head_token", "advice", detail, remedy)
    return Finding("head_token", "ok", f"{file} admits {'its' if cluster else 'a'} head.")


def _is_forbidden(head: Client) -> bool:
    try:
        head.get_cluster()
    except ApiError as error:
        return error.status == 403
    return False
