"""A stand-in for a cloud's metadata service, on loopback. It answers from a JSON file, of texts by path.

It insists on each cloud's own header, and on a live session token for AWS. GCP's can be asked to wait for a change.
`python metadata.py PORT FILE` runs it.
"""

import hashlib
import json
import secrets
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

# On the machines of hosts.py.
PORT = 8169
URL = f"http://127.0.0.1:{PORT}"
SPOT = "/latest/meta-data/spot/instance-action"
PREEMPTED = "/computeMetadata/v1/instance/preempted"
_ALWAYS = {"/latest/meta-data/instance-id": "i-0123456789abcdef0"}
_HEADERS = {"computeMetadata": ("Metadata-Flavor", "Google"), "metadata": ("Metadata", "true")}


def put_answers(file, answers):
    """An answer is a text, JSON, or a status."""
    (draft := file.with_suffix(".draft")).write_text(json.dumps(answers))
    draft.replace(file)


class Metadata(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, file, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.file, self.tokens = file, set()
        self.url = f"http://127.0.0.1:{self.server_port}"
        # AWS: whether a token's reply is lost, as with a hop limit of 1, and whether a read needs a token.
        self.drops_tokens, self.needs_token = False, True
        # Azure: the most requests in any second, and the pause that a 429 asks for.
        self.limit, self.retry_after = None, 1
        # The time and the path of each request, and the times of those that got a 429.
        self.requests, self.throttled = [], []
        self.changed, self.closed = threading.Condition(), threading.Event()

    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def says(self, answers):
        put_answers(self.file, answers)
        with self.changed:
            self.changed.notify_all()

    def answer(self, path):
        return {**_ALWAYS, **(json.loads(self.file.read_text()) if self.file.exists() else {})}.get(path, 404)

    def await_change(self, path, etag, seconds):
        """Another process may write the file, so that is also looked at now and then."""
        until = time.monotonic() + seconds
        with self.changed:
            while _etag(self.answer(path)) == etag and time.monotonic() < until and not self.closed.is_set():
                self.changed.wait(0.1)

    def admit(self, path):
        with self.changed:
            self.requests.append((now := time.time(), path))
            if over := self.limit is not None and sum(at > now - 1 for at, _ in self.requests) > self.limit:
                self.throttled.append(now)
        return not over

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


def _etag(answer):
    return hashlib.sha256(json.dumps(answer).encode()).hexdigest()[:16]


class _Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.admit(self.path)
        if self.server.drops_tokens:
            return self.server.closed.wait(5)
        seconds = int(self.headers.get("X-aws-ec2-metadata-token-ttl-seconds", 0))
        if self.path != "/latest/api/token" or not 1 <= seconds <= 21_600:
            return self._reply(400)
        self.server.tokens.add(token := secrets.token_hex(8))
        return self._reply(token)

    def do_GET(self):
        server, token = self.server, self.headers.get("X-aws-ec2-metadata-token")
        if not server.admit(self.path):
            return self._reply(429, {"Retry-After": str(server.retry_after)})
        if header := _HEADERS.get(self.path.split("/")[1]):
            if self.headers.get(header[0]) != header[1]:
                return self._reply(403)
        elif token not in server.tokens and (token is not None or server.needs_token):
            return self._reply(401)
        path, _, query = self.path.partition("?")
        if (options := dict(parse_qsl(query))).get("wait_for_change") == "true":
            etag = options.get("last_etag", _etag(server.answer(path)))
            server.await_change(path, etag, int(options.get("timeout_sec", 3_600)))
        else:
            path = self.path
        answer = server.answer(path)
        return self._reply(answer, {"ETag": _etag(answer)})

    def _reply(self, answer, headers=None):
        status, body = (answer, "") if isinstance(answer, int) else (200, answer)
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    Metadata(Path(sys.argv[2]), int(sys.argv[1])).serve_forever()
