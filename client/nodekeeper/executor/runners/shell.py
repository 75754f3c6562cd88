"""What all ways to run a command on a machine have in common."""

from contextlib import AbstractContextManager
from typing import Protocol


class NotReady(Exception):
    """Nothing answers at the address yet, as while a machine boots."""


class ShellError(Exception):
    def __init__(self, code: str, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.code = code
        # Whether trying again could help.
        self.transient = transient


class Channel(Protocol):
    """The input of a running command, and its output with errors merged in."""

    async def read(self) -> bytes:
        """Empty at the end, or when the connection is lost."""

    def write(self, data: bytes) -> None: ...

    def write_eof(self) -> None: ...

    def close(self) -> None: ...


class Shell(Protocol):
    async def open(self, command: str) -> Channel: ...

    def rsync_target(self, path: str) -> AbstractContextManager[list[str]]:
        """The last arguments of an rsync command, run here, that copies to this path on the node."""

    def close(self) -> None: ...
