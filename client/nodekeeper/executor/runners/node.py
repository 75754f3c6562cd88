"""Run the commands of one install attempt on a node, each under supervise.bash."""

import asyncio
import hashlib
import math
import secrets
import shlex
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from nodekeeper.base.background import timeout
from nodekeeper.executor.runners.local import LocalShell
from nodekeeper.executor.runners.output import Output
from nodekeeper.executor.runners.shell import Channel, Shell, ShellError

_SUPERVISOR = Path(__file__).with_name("supervise.bash").read_text()
_ENDING_SECONDS = 4
# The node ends a command after this long without a beat, as a frozen or cut-off replica never hangs up.
_SILENCE_SECONDS = 20
_CAPTURE_BYTES = 2**20
# Not a newline: the reader holds back what may start the marker, which would delay each line's end.
_RESULT_START = b"\x1e"


class RayletPresent(Exception):
    """The node already runs Ray for this instance and this head. A second `ray start` would make a second node."""


class CommandFailed(Exception):
    def __init__(self, step: int, exit_code: int) -> None:
        super().__init__(f"Command {step} exited with {exit_code}.")
        self.exit_code = exit_code


class NodeRunner:
    def __init__(
        self,
        shell: Shell,
        output: Output,
        *,
        lock_name: str,
        turn: int,
        seconds: float,
        session_name: str,
        environment: dict[str, str],
    ) -> None:
        """Of the attempts that share a `lock_name`, only the one with the highest `turn` goes on."""
        self._shell = shell
        self._output = output
        self._lock = hashlib.sha256(lock_name.encode()).hexdigest()[:32]
        self._turn = turn
        # The node also enforces the time limit itself, a little later, in case we cannot.
        self._limit = math.ceil(seconds) + 5
        self._session_name = session_name
        self._environment = environment
        self._steps = 0

    async def run(self, command: str) -> None:
        await self._supervise(self._shell, command, self._output.add)

    async def capture(self, command: str) -> bytes:
        """Run a command for its standard output."""
        captured = bytearray()
        await self._supervise(
            self._shell,
            command,
            lambda chunk: captured.extend(chunk[: _CAPTURE_BYTES - len(captured)]),
            quiet=True,
        )
        return bytes(captured)

    async def upload(self, rsync_options: list[str], source: str, target: str) -> None:
        if shutil.which("rsync") is None:
            raise ShellError("not_configured", "file_mounts need rsync and ssh on Nodekeeper's machine; install them.")
        # rsync would send a link as a link, and every file of a Kubernetes Secret is one.
        source = str(Path(source).resolve()) + ("/" if source.endswith("/") else "")
        with self._shell.rsync_target(target) as destination:
            command = shlex.join(["rsync", *rsync_options, source, *destination])
            await self._supervise(LocalShell(), command, self._output.add)

    async def _supervise(self, shell: Shell, command: str, sink: Callable[[bytes], None], quiet: bool = False) -> None:
        self._steps += 1
        marker = secrets.token_hex(12)
        # sshd drops variables that are sent with a command, so they go into its text.
        exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in self._environment.items())
        arguments = [self._lock, self._turn, marker, self._limit]
        arguments += [self._environment["RAY_CLOUD_INSTANCE_ID"], self._environment["NODEKEEPER_GCS_ADDRESS"]]
        arguments += [int(self._steps == 1), int(quiet), _SILENCE_SECONDS, f"export {exports}\n{command}"]
        arguments += [self._session_name]
        line = shlex.join(["exec", "bash", "--norc", "-c", _SUPERVISOR, "nodekeeper", *map(str, arguments)])
        with closing(await shell.open(line)) as channel:
            reader = _ResultReader(channel, marker, sink)
            beating = asyncio.create_task(_beat(channel))
            try:
                result = await reader.result()
            except asyncio.CancelledError:
                beating.cancel()
                channel.write_eof()
                with suppress(TimeoutError):
                    async with timeout(_ENDING_SECONDS):
                        await reader.result()
                raise
            finally:
                beating.cancel()
        if result == "present":
            raise RayletPresent
        if result == "overtaken":
            raise ShellError("overtaken", "A later attempt has taken over this node.", transient=True)
        if result is None:
            raise ShellError("connection_lost", "The connection ended before the command did.", transient=True)
        if result != "0":
            raise CommandFailed(self._steps, int(result))


async def _beat(channel: Channel) -> None:
    while True:
        await asyncio.sleep(_SILENCE_SECONDS / 8)
        channel.write(b"\n")


class _ResultReader:
    """Passes output on until the supervisor's last line. Daemons may keep the channel open after it."""

    def __init__(self, channel: Channel, marker: str, sink: Callable[[bytes], None]) -> None:
        self._channel = channel
        self._marker = _RESULT_START + f"{marker} ".encode()
        self._sink = sink
        self._pending = b""

    async def result(self) -> str | None:
        while chunk := await self._channel.read():
            before, marker, after = (self._pending + chunk).partition(self._marker)
            if not marker:
                # Hold back only what could be the start of the marker.
                start = before.rfind(_RESULT_START, -len(self._marker))
                if start >= 0 and self._marker.startswith(before[start:]):
                    before, after = before[:start], before[start:]
            self._sink(before)
            self._pending = marker + after
            if marker and b"\n" in after:
                return after.partition(b"\n")[0].decode()
            # Yield to the event loop, as reads return at once while a command floods us.
            await asyncio.sleep(0)
        self._sink(self._pending)
        return None
