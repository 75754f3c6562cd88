"""A webhook that remembers what it was sent, and notices a call that it had asked not to get."""

import json
import math
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# A call may have been on its way when we refused another.
_IN_FLIGHT_SECONDS = 2


class Receiver:
    def __init__(self, address):
        self.events, self.violations = {}, []
        self._refusal, self._quiet = None, (0, 0)
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status, headers = receiver._answer(self.headers["Nodekeeper-Id"], json.loads(body))
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((address, 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"http://{address}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    @property
    def refused_for(self):
        """The seconds since its first refusal, if it is refusing."""
        return time.monotonic() - self._quiet[0] + _IN_FLIGHT_SECONDS if self._quiet[0] else 0

    @contextmanager
    def refusing(self, status, seconds=None):
        self._refusal = status, seconds
        try:
            yield
        finally:
            self._refusal, self._quiet = None, (0, 0)

    def _answer(self, message_id, event):
        now = time.monotonic()
        if refusal := self._refusal:
            status, seconds = refusal
            if not self._quiet[0]:
                self._quiet = now + _IN_FLIGHT_SECONDS, now + (seconds or math.inf)
            elif self._quiet[0] < now < self._quiet[1]:
                self.violations.append(f"webhook not heeded: called again after its {status}")
            if now < self._quiet[1]:
                return status, {"Retry-After": str(seconds)} if seconds else {}
        if self.events.setdefault(message_id, event) != event:
            self.violations.append(f"webhook id repeated: {message_id}")
        return 200, {}

    def close(self):
        self._server.shutdown()
        self._server.server_close()
