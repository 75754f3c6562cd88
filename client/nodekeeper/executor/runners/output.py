"""The tail of a command's output, with secrets masked."""

import re
import time
from collections.abc import Iterable

from nodekeeper.base.terminal import KEPT_BYTES, plain, render, tail
from nodekeeper.executor.runners.masking import mask

# More is held than is shown, so that a secret cut by the start of the tail is still recognised.
_HELD_BYTES = KEPT_BYTES + 16 * 1024
_SHORTEST_SECRET = 6
# What an interactive bash, which Ray's updater uses, says when it has no terminal. It would only mislead.
_NO_TERMINAL = re.compile(r"bash: (?:cannot set terminal process group|no job control in this shell).*\n")


class Output:
    def __init__(self) -> None:
        self._earlier = ""
        self._held = bytearray()
        self._cut = False
        self._secrets: set[str] = set()
        self.unsaved_since: float | None = None

    def hide(self, secrets: Iterable[str]) -> None:
        self._secrets = {secret for secret in map(plain, map(render, secrets)) if len(secret) >= _SHORTEST_SECRET}

    def resume(self, earlier: str) -> None:
        self._earlier = earlier

    def add(self, chunk: bytes) -> None:
        self._held += chunk
        if len(self._held) > 2 * _HELD_BYTES:
            self._shrink()
        if chunk and self.unsaved_since is None:
            self.unsaved_since = time.monotonic()

    def note(self, line: str) -> None:
        self.add(line.encode() + b"\n")

    def text(self) -> str:
        """Empty if nothing was added."""
        if not self._held:
            return ""
        self._shrink()
        text = mask(_NO_TERMINAL.sub("", render(self._held.decode(errors="replace"))), self._secrets)
        return tail(text, already_cut=True) if self._cut else tail(self._earlier + text)

    def take_unsaved(self) -> str:
        self.unsaved_since = None
        return self.text()

    def last_line(self) -> str:
        return plain(self.text()).strip().rpartition("\n")[2][-300:]

    def _shrink(self) -> None:
        """Render before cutting, or a progress bar's redraws would push out all earlier lines."""
        # Only up to the last line break, as the rest may end in the middle of a character or a colour code.
        end = max(0, self._held.rfind(b"\n"), self._held.rfind(b"\r"))
        self._held[:end] = render(self._held[:end].decode(errors="replace")).encode()
        if len(self._held) > _HELD_BYTES:
            del self._held[:-_HELD_BYTES]
            self._cut = True
