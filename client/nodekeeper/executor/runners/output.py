"""The tail of a command's output, with secrets masked."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

from nodekeeper.base.secret_files import read_secret
from nodekeeper.executor.access import Access

KEPT_BYTES = 64 * 1024
# More is held than is shown, so that a secret cut by the start of the tail is still recognised.
_HELD_BYTES = KEPT_BYTES + 16 * 1024
_MASK = "***"
_SHORTEST_SECRET = 6
_SECRET_NAME = r"(?:token|secret|password|passwd|(?:api|access|private)[_-]?key)"
_VALUE = r"""(?:(?<=")[^"\n]+|(?<=')[^'\n]+|[^\s"';]+)"""
_ASSIGNMENT = re.compile(rf"""(?i)({_SECRET_NAME}(?:[_-]?key)?["']?[ \t]{{0,8}}[=:][ \t]{{0,8}}["']?)({_VALUE})""")
_FLAG = re.compile(rf"""(?i)(--[\w-]{{0,40}}{_SECRET_NAME} +["']?)({_VALUE})""")
_NAME_WORDS = ("token", "secret", "passw", "key")
# A pattern takes milliseconds over a full tail, so it runs only on text that has one of its words.
_LOOKS_SECRET = (
    (_NAME_WORDS, _ASSIGNMENT),
    (_NAME_WORDS, _FLAG),
    (("bearer ", "basic "), re.compile(r"(?i)(\bbearer |authorization: basic )[\w.~+/=-]{8,}")),
    (("@",), re.compile(r"(://[^\s/:@]{0,200}:)[^\s/@]{1,500}(?=@)")),
    (
        ("nk_", "hf_", "ghp_", "gho_", "ghs_", "akia", "asia"),
        re.compile(r"()\b(?:nk_[\w-]{30,}|hf_\w{30,}|gh[pos]_\w{30,}|A[KS]IA[A-Z0-9]{16})"),
    ),
)
_PRIVATE_KEY = re.compile(r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----\s*).*?(?=-----END|\Z)")
# What an interactive bash, which Ray's updater uses, says when it has no terminal. It would only mislead.
_NO_TERMINAL = re.compile(r"bash: (?:cannot set terminal process group|no job control in this shell).*\n")


class Output:
    def __init__(self) -> None:
        self._earlier = ""
        self._tail = bytearray()
        self._secrets: list[str] = []
        self.unsaved_since: float | None = None

    def hide(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted({s for s in secrets if len(s) >= _SHORTEST_SECRET}, key=len, reverse=True)

    def resume(self, earlier: str) -> None:
        self._earlier = earlier

    def add(self, chunk: bytes) -> None:
        self._tail += chunk
        del self._tail[:-_HELD_BYTES]
        if chunk and self.unsaved_since is None:
            self.unsaved_since = time.monotonic()

    def note(self, line: str) -> None:
        self.add(line.encode() + b"\n")

    def text(self) -> str:
        """Empty if nothing was added."""
        if not self._tail:
            return ""
        text = _NO_TERMINAL.sub("", self._tail.decode(errors="replace").replace("\0", "\ufffd"))
        for secret in self._secrets:
            text = text.replace(secret, _MASK)
        text = _PRIVATE_KEY.sub(rf"\1{_MASK}", text)
        lowered = text.lower()
        for words, pattern in _LOOKS_SECRET:
            if any(word in lowered for word in words):
                text = pattern.sub(rf"\1{_MASK}", text)
        return (self._earlier + text).encode()[-KEPT_BYTES:].decode(errors="ignore")

    def take_unsaved(self) -> str:
        self.unsaved_since = None
        return self.text()

    def last_line(self) -> str:
        return self.text().strip().rpartition("\n")[2][-300:]


def secrets_of(access: Access) -> list[str]:
    """The secrets that we know of and that a command could print."""
    secrets = [value for name, value in os.environ.items() if re.search(rf"(?i){_SECRET_NAME}$", name)]
    for path in access.secret_files:
        with suppress(OSError):
            secrets += [line for line in read_secret(path).splitlines() if "-----" not in line]
    commands = chain(access.install.commands, *access.install.commands_by_type.values())
    typed = [
        found[2] for command in commands for pattern in (_ASSIGNMENT, _FLAG) for found in pattern.finditer(command)
    ]
    return [*access.secrets, *secrets, *typed]
