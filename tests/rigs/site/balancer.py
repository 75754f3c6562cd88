"""A balancer of connections, like a Kubernetes Service: new ones go to a ready replica, and open ones stay."""

import asyncio
import random
import threading
from contextlib import suppress

from tests.rigs.ports import free_port

_PROBE_SECONDS = 2


class Balancer:
    def __init__(self, address, replicas):
        """`replicas` are pairs of an address and a port."""
        port = free_port()
        self.url = f"http://{address}:{port}"
        self._own, self._replicas, self._ready = (address, 0), replicas, set()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(address, port),), daemon=True)
        self._thread.start()

    def close(self):
        self._closing.set()
        self._thread.join()

    async def _serve(self, address, port):
        server = await asyncio.start_server(self._connect, address, port)
        probes = [asyncio.create_task(self._probe(replica)) for replica in self._replicas]
        await asyncio.to_thread(self._closing.wait)
        server.close()
        for probe in probes:
            probe.cancel()

    async def _probe(self, replica):
        while True:
            status = b""
            with suppress(OSError):
                async with asyncio.timeout(_PROBE_SECONDS):
                    reader, writer = await asyncio.open_connection(*replica, local_addr=self._own)
                    try:
                        writer.write(b"GET /readyz HTTP/1.1\r\nHost: replica\r\n\r\n")
                        status = await reader.readline()
                    finally:
                        writer.close()
            (self._ready.add if b" 200 " in status else self._ready.discard)(replica)
            await asyncio.sleep(_PROBE_SECONDS)

    async def _connect(self, reader, writer):
        with suppress(OSError, IndexError, asyncio.CancelledError):
            replica = random.choice(sorted(self._ready))
            far_reader, far_writer = await asyncio.open_connection(*replica, local_addr=self._own)
            await asyncio.gather(_carry(reader, far_writer), _carry(far_reader, writer))
        writer.close()


async def _carry(reader, writer):
    try:
        while chunk := await reader.read(65_536):
            writer.write(chunk)
    finally:
        writer.close()
