"""What the user asked for, and the shell commands that both kinds of file share."""

import json
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from service.errors import SetupError

WHEELS = "~/.nodekeeper-client"
# The client of release 1.0.0 has no agent, and lacks this command too.
HAS_CLIENT = "command -v nodekeeper-watch > /dev/null"
NO_CLOUD = "none"
_BRIEFLY = "-q --disable-pip-version-check --retries 1 --timeout 5"
_AT_ONCE = "-q --disable-pip-version-check --retries 0 --timeout 2"


@dataclass(frozen=True)
class AttachOptions:
    url: str
    cluster: str | None = None
    token_file: Path | None = None
    secret: str | None = None
    ca_file: Path | None = None
    cloud: str | None = None
    metadata_url: str | None = None

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    def keeping(self, commands: list[Any]) -> "AttachOptions":
        """Fill in the options that were not given from what an earlier `attach` wrote into these commands."""
        ours = " ".join(command for command in commands if str(command).startswith(": nodekeeper"))

        def earlier(flag: str) -> str | None:
            found = re.search(rf""" --{flag} ((?:'[^']*'|"'"|[^\s;)])+)""", ours)
            return shlex.split(found[1])[0] if found else None

        return replace(
            self,
            cluster=self.cluster or earlier("cluster"),
            cloud=self.cloud or earlier("cloud"),
            metadata_url=self.metadata_url or earlier("metadata-url"),
        )

    def fetch_client(self, ca_file: str | None, folder: str = WHEELS) -> str:
        """Only from the service, as an index's package may be a stranger's. Any Python gets it, to say if too old."""
        parts = urlsplit(self.url)
        trust = (
            f"--trusted-host {shlex.quote(parts.netloc)} "
            if parts.scheme == "http"
            else f"--cert {ca_file} " * bool(ca_file)
        )
        source = shlex.quote(f"{self.url}/client/")
        alone = "--no-index --no-deps --ignore-requires-python"
        # pip prefers these variables to --cert.
        unset = "REQUESTS_CA_BUNDLE= CURL_CA_BUNDLE= " * trust.startswith("--cert")
        download = f"{unset}pip download {_BRIEFLY} {alone} {trust}-f {source} -d {folder}/new nodekeeper-client"
        # Remove earlier wheels: after a rollback of the service, they would have the higher version.
        return f"({download} && rm -f {folder}/nodekeeper_client-* && mv {folder}/new/* {folder})"

    def watch(self, cloud: str) -> str:
        elsewhere = ["--metadata-url", self.metadata_url] if self.metadata_url else []
        return shlex.join(["nodekeeper-watch", "--detach", "--cloud", cloud, *elsewhere])


def client_wheel(folder: str = WHEELS) -> str:
    return f'"$(ls -t {folder}/nodekeeper_client-*.whl | head -n 1)"'


def fetch_dependencies() -> str:
    """Download the dependencies on the head, for workers that may have no route to an index."""
    return f"pip download {_BRIEFLY} -d {WHEELS} {client_wheel()}"


def install_client(folder: str = WHEELS) -> str:
    """With its dependencies from that folder, or else from an index, or else without them, as the watch needs none."""
    tries = (f'--no-index -f {folder} "$w" 2> /dev/null', '"$w"', '--no-index --no-deps "$w"')
    return f"(w={client_wheel(folder)}; {' || '.join(f'pip install {_AT_ONCE} {how}' for how in tries)})"


def run_autoscaler(flags: str, folder: str = WHEELS, verb: str = "") -> str:
    """If pip could not install the client, it runs from its wheel, to say why and to keep Ray's own autoscaler going.

    Fails if there is no client at all. `verb` may be "exec ".
    """
    from_wheel = f'w={client_wheel(folder)} && [ -n "$w" ] && PYTHONPATH=$w {verb}python3 -m nodekeeper.adapter "$@"'
    return f'set -- {flags}; if {HAS_CLIENT}; then {verb}nodekeeper-autoscaler "$@"; else {from_wheel}; fi'


def clean_url(text: str, flag: str) -> str:
    url = text.strip().rstrip("/")
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        readable = parts.hostname and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        readable = False
    if not readable or parts.scheme not in ("http", "https") or parts.query or parts.fragment:
        raise SetupError(f"{flag}: give an address such as https://nodekeeper.example.com:8600")
    if parts.username is not None:
        raise SetupError(f"{flag}: a password in the address would be written to the file; use a token")
    return parts.geturl()


def attached_url(document: Any) -> str | None:
    """The service that an earlier `attach` wrote into a `ray up` file or a manifest."""
    found = re.search(r"""-f '?([^\s']+)/client/'? -d """, json.dumps(document, default=str))
    return found and found[1]
