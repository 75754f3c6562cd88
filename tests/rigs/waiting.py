import socket
import time


def eventually(check, seconds=20, pause=None):
    """Return the first true value of `check`. The limit is generous: no test measures speed."""
    started = time.monotonic()
    while not (value := check()):
        waited = time.monotonic() - started
        assert waited < seconds, f"still {value!r} after {seconds} s"
        # Asking less often as it drags on leaves the cores to the other tests.
        time.sleep(pause or min(0.03 + waited / 3, 0.25))
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
