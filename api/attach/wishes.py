"""What the user asked for, and the shell commands that both kinds of file share."""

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
_BRIEFLY = "-q --retries 1 --timeout 5"


@dataclass(frozen=True)
class Wishes:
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

    def keeping(self, commands: list[Any]) -> "Wishes":
        """With what an earlier `attach` wrote into these, for the flags that are not given now."""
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
        """From the service alone: an index may have a stranger's package of that name."""
        parts = urlsplit(self.url)
        trust = (
            f"--trusted-host {shlex.quote(parts.netloc)} "
            if parts.scheme == "http"
            else f"--cert {ca_file} " * bool(ca_file)
        )
        source = shlex.quote(f"{self.url}/client/")
        return f"pip download {_BRIEFLY} --no-index --no-deps {trust}-f {source} -d {folder} nodekeeper-client"

    def watch(self, cloud: str) -> str:
        elsewhere = ["--metadata-url", self.metadata_url] if self.metadata_url else []
        return shlex.join(["nodekeeper-watch", "--detach", "--cloud", cloud, *elsewhere])


def install_client(folder: str = WHEELS) -> str:
    return f'pip install -q "$(ls -t {folder}/*.whl | head -n 1)"'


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
