"""Requests to a metadata service. They use the standard library, as a worker may have no way to install httpx."""

import json
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

_CONNECT_SECONDS = 2
_READ_SECONDS = 2
_LONGEST_REPLY = 2**20
_LONGEST_RETRY_AFTER = 60


class CannotRead(Exception):
    pass


class Throttled(CannotRead):
    def __init__(self, seconds: float) -> None:
        super().__init__("The metadata service answers 429: this machine asks it too often.")
        self.seconds = seconds


@dataclass(frozen=True)
class MetadataReply:
    path: str
    status: int
    headers: Message
    body: str

    @property
    def text(self) -> str:
        if self.status != 200:
            raise CannotRead(f"The metadata service answers {self.status} to {self.path.partition('?')[0]}.")
        return self.body.strip()

    def json(self) -> Any:
        return json.loads(self.text)


class MetadataService:
    """Follows no redirect, and uses no proxy: a proxy would return its own machine's metadata."""

    def __init__(self, url: str) -> None:
        self._parts = urlsplit(url)
        self._host, self._port = self._parts.hostname or "", self._parts.port
        if self._parts.scheme not in ("http", "https") or not self._host:
            raise ValueError("it must start with http:// and name a host")

    def ask(self, path: str, headers: dict[str, str], method: str = "GET", waits: float = 0) -> MetadataReply:
        """`waits` is how long the service may hold the request on purpose."""
        kind = HTTPSConnection if self._parts.scheme == "https" else HTTPConnection
        try:
            with closing(kind(self._host, self._port or kind.default_port, timeout=_CONNECT_SECONDS)) as connection:
                connection.connect()
                connection.sock.settimeout(waits + _READ_SECONDS)
                connection.request(method, self._parts.path.rstrip("/") + path, headers=headers)
                with connection.getresponse() as response:
                    body = response.read(_LONGEST_REPLY).decode(errors="replace")
        except (OSError, HTTPException) as error:
            raise CannotRead(
                f"The metadata service at {self._host} does not answer ({type(error).__name__})."
            ) from None
        if response.status == 429:
            asked = response.headers.get("Retry-After", "")
            raise Throttled(min(int(asked), _LONGEST_RETRY_AFTER) if asked.isdecimal() else 1)
        return MetadataReply(path, response.status, response.headers, body)
