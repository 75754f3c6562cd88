"""What the supervisor itself tells the service."""

from __future__ import annotations

import argparse
import http.client
import json
import os
import re
import ssl
import urllib.error
import urllib.request
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

from nodekeeper.base.secret_files import read_secret
from nodekeeper.base.service_calls import HEAD_HEADER, versions
from nodekeeper.supervisor.folder import StateFolder

_CALL_SECONDS = 4
_REASON_LENGTH = 1_000


class NotTaken(Exception):
    def __init__(self, detail: str, code: str = "") -> None:
        super().__init__(detail)
        self.code = code


def read_token(arguments: argparse.Namespace) -> str:
    """Read on each use: the file may be copied to the head, or replaced, while the autoscaler runs."""
    if arguments.token_file is None:
        return os.environ.get("NODEKEEPER_TOKEN", "").strip()
    try:
        return read_secret(arguments.token_file)
    except FileNotFoundError:
        return ""


class Reports:
    def __init__(self, arguments: argparse.Namespace, folder: StateFolder) -> None:
        self._arguments, self._folder = arguments, folder

    def absence(self, reason: str, outdated: bool) -> None:
        self._call("PUT", "absence", {"reason": reason[:_REASON_LENGTH], "outdated": outdated, **versions()})

    def farewell(self, ended: str, by_ray_stop: bool = False) -> None:
        self._call("POST", "farewell", {"ended": ended, "by_ray_stop": by_ray_stop})

    def detach(self) -> Any:
        return self._call("POST", "detach", {})

    def _cluster(self) -> str:
        if self._arguments.cluster or self._arguments.kuberay:
            return str(self._arguments.cluster or os.environ["RAY_CLUSTER_NAME"])
        # No YAML reader may be at hand. `ray up` leaves the file as JSON, and a file given by hand is YAML.
        found = re.search(r"""cluster_name"?: *["']?([\w-]+)""", self._arguments.autoscaling_config.read_text())
        return found[1] if found else "default"

    def _call(self, method: str, route: str, body: dict[str, Any]) -> Any:
        try:
            with self._opener().open(self._request(method, route, body), timeout=_CALL_SECONDS) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            refusal = {"detail": str(error), "code": ""}
            with suppress(OSError, ValueError, TypeError):
                refusal.update(json.loads(error.read()))
            raise NotTaken(refusal["detail"], refusal["code"]) from None
        except (OSError, http.client.HTTPException) as error:
            raise NotTaken(str(error)) from None
        except ValueError:
            # Leave out the error's text, which could quote the token.
            raise NotTaken("The address, the token or the reply cannot be read.") from None

    def _request(self, method: str, route: str, body: dict[str, Any]) -> urllib.request.Request:
        url = f"{self._arguments.url}/v1/clusters/{quote(self._cluster(), safe='')}/head/{route}"
        request = urllib.request.Request(url, json.dumps(body).encode(), method=method)
        request.add_header("Content-Type", "application/json")
        if token := read_token(self._arguments):
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        if head := self._folder.read("head"):
            request.add_unredirected_header(HEAD_HEADER, head)
        return request

    def _opener(self) -> urllib.request.OpenerDirector:
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self._arguments.ca_file))
        # A proxy variable meant for the internet cannot reach this machine's loopback.
        local = (urlsplit(self._arguments.url).hostname or "").startswith(("localhost", "127.", "::1"))
        return urllib.request.build_opener(tls, urllib.request.ProxyHandler({} if local else None))
