"""A stand-in for a cloud's metadata service, on loopback. It answers from a JSON file, of texts by path.

It insists on each cloud's own header, and on a live session token for AWS. `python metadata.py PORT FILE` runs it.
"""

import json
import secrets
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# On the machines of hosts.py.
PORT = 8169
URL = f"http://127.0.0.1:{PORT}"
SPOT = "/latest/meta-data/spot/instance-action"
_HEADERS = {"computeMetadata": ("Metadata-Flavor", "Google"), "metadata": ("Metadata", "true")}


def put_answers(file, answers):
    """An answer is a text, JSON, or a status."""
    (draft := file.with_suffix(".draft")).write_text(json.dumps(answers))
    draft.replace(file)


class Metadata(ThreadingHTTPServer):
    def __init__(self, file, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.file, self.tokens = file, set()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def says(self, answers):
        put_answers(self.file, answers)

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        seconds = int(self.headers.get("X-aws-ec2-metadata-token-ttl-seconds", 0))
        if self.path != "/latest/api/token" or not 1 <= seconds <= 21_600:
            return self._reply(400)
        self.server.tokens.add(token := secrets.token_hex(8))
        return self._reply(token)

    def do_GET(self):
        if header := _HEADERS.get(self.path.split("/")[1]):
            if self.headers.get(header[0]) != header[1]:
                return self._reply(403)
        elif self.headers.get("X-aws-ec2-metadata-token") not in self.server.tokens:
            return self._reply(401)
        answers = json.loads(self.server.file.read_text()) if self.server.file.exists() else {}
        return self._reply(answers.get(self.path, 404))

    def _reply(self, answer):
        status, body = (answer, "") if isinstance(answer, int) else (200, answer)
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    Metadata(Path(sys.argv[2]), int(sys.argv[1])).serve_forever()
