"""Ports that stay free until they are used, and through a restart, though other tests run at the same time."""

import itertools
import os
import socket

# Above those of Ray's workers and below those that the kernel hands out, with a range for each pytest process.
_FIRST = 20_000 + 1_000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw11").removeprefix("gw")) % 12)
_PORTS = itertools.cycle(range(_FIRST, _FIRST + 1_000))


def free_port():
    for port in itertools.islice(_PORTS, 1_000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise OSError(f"no port from {_FIRST} on is free")
