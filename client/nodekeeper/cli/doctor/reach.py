"""Whether the service answers, and whether its certificate will do for a head."""

import re
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx

from nodekeeper import ApiError, Client
from nodekeeper.base.durations import format_duration
from nodekeeper.base.service_calls import is_loopback
from nodekeeper.cli.connection import Connection
from nodekeeper.cli.doctor.findings import Finding
from nodekeeper.discovery import discover
from nodekeeper.transport import connection_options, refusal

_SECONDS = 10
_NEAR_EXPIRY_SECONDS = 30 * 86_400
# OpenSSL's X509_V_ERR codes.
_NOT_YET_VALID, _EXPIRED = 9, 10
_UNKNOWN_ISSUER = (2, 7, 18, 19, 20, 21)
_OTHER_HOST = (62, 64)
_MEND_EXTENSIONS = "Make it again with the extension that it lacks, or use a certificate from `nodekeeper init`."


def _options(connection: Connection, client: Client) -> dict[str, Any]:
    """The client's connection options, for raw requests such as reading the certificate. They send no token."""
    # On a head, the client finds the service and its CA by itself.
    found = None if connection.url or connection.token else discover()
    return connection_options(client.url, connection.ca_file, found["certificates"] if found else None)


def served_client_version(connection: Connection, client: Client) -> str | None:
    """The version of the client wheel that the service offers. None if a proxy blocks that page."""
    with suppress(httpx.TransportError), httpx.Client(timeout=_SECONDS, **_options(connection, client)) as http:
        if found := re.search(r"nodekeeper_client-([^-]+)-", http.get("/client/").text):
            return found[1]
    return None


def check_reach(connection: Connection, client: Client) -> Iterator[Finding]:
    options = _options(connection, client)
    try:
        response, certificate = _knock(options)
    except httpx.TransportError as error:
        yield _explain(error, connection, client.url)
        return
    if not response.is_success:
        yield _not_ready(refusal(response, client.url), client.url)
        return
    try:
        client.get_health()
    except ApiError as error:
        yield _not_ready(error, client.url)
        return
    yield Finding("service", "ok", f"{client.url} answers, and can write to its database.")
    if certificate:
        yield from _check_certificate(certificate, options, connection)
    elif not is_loopback(options["base_url"].host):
        remedy = "Unless you trust that network, serve HTTPS (--tls-cert-file), or put a TLS proxy in front."
        yield Finding("certificate", "advice", "The service has none, so tokens cross the network as text.", remedy)


def _knock(options: dict[str, Any]) -> tuple[httpx.Response, dict[str, Any] | None]:
    with httpx.Client(timeout=_SECONDS, **options) as http, http.stream("GET", "/readyz") as response:
        tls = response.extensions["network_stream"].get_extra_info("ssl_object")
        certificate = tls.getpeercert() if tls and response.url.scheme == "https" else None
        response.read()
        return response, certificate


def _not_ready(error: ApiError, url: str) -> Finding:
    if error.code == "unexpected_reply":
        detail = f"{url} answers with the status {error.status}, but not as Nodekeeper does."
        return Finding("service", "fault", detail, "Check the URL, and that any proxy in front reaches the service.")
    remedy = "Check its database, and read its log." if error.status == 503 else "Read the service's log."
    return Finding("service", "fault", f"{url} is not ready. {error.detail}", remedy)


def _tls_error(error: BaseException | None) -> ssl.SSLError | None:
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error


def _explain(error: httpx.TransportError, connection: Connection, url: str) -> Finding:
    cause = _tls_error(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        detail = f"The certificate of {url} is refused: {cause.verify_message.rstrip('.')}."
        return Finding("certificate", "fault", detail, _certificate_remedy(cause.verify_code, connection))
    if cause and not isinstance(cause, ssl.SSLWantReadError) and isinstance(error, httpx.ConnectError):
        remedy = "If the service serves plain HTTP, use http:// in its URL."
        return Finding("service", "fault", f"{url} does not complete a TLS handshake: {cause.reason}.", remedy)
    if url.startswith("http:") and isinstance(error, httpx.RemoteProtocolError | httpx.ReadError):
        remedy = "If the service serves HTTPS, use https:// in its URL."
        return Finding("service", "fault", f"{url} hangs up without an answer.", remedy)
    if isinstance(error, httpx.UnsupportedProtocol):
        return Finding("service", "fault", f"{url} is not an http or https URL.", "Mend --url or NODEKEEPER_URL.")
    if isinstance(error, httpx.ProxyError):
        remedy = "Add the service's host to NO_PROXY."
        return Finding("service", "fault", f"This machine's proxy does not reach {url}: {error}.", remedy)
    remedy = (
        "Start it with `nodekeeper serve`. If it runs, compare the URL in its log, and check any firewall or proxy."
    )
    if connection.url is None:
        remedy = "Name yours with --url or NODEKEEPER_URL, or make one with `nodekeeper init` and `nodekeeper serve`."
    return Finding("service", "fault", f"{url} does not answer: {str(error) or type(error).__name__}.", remedy)


def _certificate_remedy(code: int, connection: Connection) -> str:
    if code == _EXPIRED:
        return _renewal(connection)
    if code == _NOT_YET_VALID:
        return "Set the clock of this machine, or of the one that made the certificate."
    if code in _OTHER_HOST:
        return "Use the host that it was made for, or add this one with `nodekeeper init --renew --host ADDRESS`."
    if code not in _UNKNOWN_ISSUER:
        return _MEND_EXTENSIONS
    if connection.setup and connection.ca_file == str(connection.setup.ca_file):
        return "What answers there has another certificate than the saved one. Stop it, and run `nodekeeper serve`."
    return "Set NODEKEEPER_CA_FILE to the certificate of the service's CA; `nodekeeper init` saves it as ca.crt."


def _renewal(connection: Connection) -> str:
    if connection.setup:
        return "Run `nodekeeper init --renew`, and restart the service."
    return "Give the service a new one, and restart it. If `init` set it up, run `nodekeeper init --renew` there."


def _check_certificate(
    certificate: dict[str, Any], options: dict[str, Any], connection: Connection
) -> Iterator[Finding]:
    private = options["verify"] if isinstance(options["verify"], ssl.SSLContext) else None
    left = _seconds_left(certificate)
    issuers = [ca for ca in private.get_ca_certs() if ca["subject"] == certificate["issuer"]] if private else []
    ca_left = max(map(_seconds_left, issuers), default=left)
    if ca_left < min(left, _NEAR_EXPIRY_SECONDS):
        remedy = "Make a new CA and certificate, and attach each cluster again with that CA."
        yield Finding("certificate", "advice", f"Its CA runs out in {format_duration(ca_left)}.", remedy)
    elif left < _NEAR_EXPIRY_SECONDS:
        detail = f"It runs out in {format_duration(left)}, and clusters then carry on as plain Ray."
        yield Finding("certificate", "advice", detail, _renewal(connection))
    else:
        yield Finding("certificate", "ok", f"It is trusted, and good for {int(min(left, ca_left) // 86_400):,} days.")
    if private:
        private.verify_flags |= ssl.VERIFY_X509_STRICT
        try:
            _knock(options)
        except httpx.TransportError as error:
            if isinstance(cause := _tls_error(error), ssl.SSLCertVerificationError):
                detail = f"A head on Python 3.13 or later would refuse it: {cause.verify_message}."
                yield Finding("certificate", "advice", detail, _MEND_EXTENSIONS)


def _seconds_left(certificate: dict[str, Any]) -> float:
    return ssl.cert_time_to_seconds(certificate["notAfter"]) - time.time()
