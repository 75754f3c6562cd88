import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.rigs.updates import allocated, installing
from tests.rigs.waiting import eventually


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), server.status
            (server.accepted if status == 200 else server.refused).append((self.path, self.headers, body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.status, server.accepted, server.refused = 200, [], []
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_webhooks_are_signed_retried_in_order_and_survive_a_restart(serve, receiver, tmp_path):
    (tmp_path / "secret").write_text("shh\n")
    hook = {"name": "pager", "url": f"{receiver.url}/pager", "secret_file": "secret"}
    receiver.status = 503
    service = serve({}, config={"webhooks": [hook]})
    for name in "ab":
        service.reaches(*service.send(installing(name)), "failed")
    eventually(lambda: "webhook_failing" in service.client.get_cluster()["problems"])
    service.stop()
    receiver.status = 200
    service.start()
    eventually(lambda: len(receiver.accepted) == 2)
    bodies = [json.loads(body) for _, _, body in receiver.accepted]
    assert [(body["cluster"], body["type"], body["instance_id"]) for body in bodies] == [
        ("prod", "operation.failed", name) for name in "ab"
    ]
    _, headers, body = receiver.accepted[0]
    signed = f"{headers['Nodekeeper-Id']}.{headers['Nodekeeper-Timestamp']}.".encode() + body
    assert headers["Nodekeeper-Signature"] == "sha256=" + hmac.new(b"shh", signed, hashlib.sha256).hexdigest()
    assert {refused["Nodekeeper-Id"] for _, refused, _ in receiver.refused} == {headers["Nodekeeper-Id"]}
    eventually(lambda: not service.client.get_cluster()["problems"])


def test_a_new_slack_webhook_gets_only_new_events_once_and_as_plain_text(serve, receiver):
    serve({}, workers=False).send(allocated("before"))
    config = {"webhooks": [{"name": "slack", "url": receiver.url, "format": "slack", "events": "instance.*"}]}
    replicas = [serve({}, config=config) for _ in range(2)]
    # Delivery is at least once, so an event may be repeated while the webhook passes from one replica to the other.
    duties = [replica.runtime._duties for replica in replicas]
    eventually(lambda: all(len(own._dealt_from) == 2 and own._doing == own._share for own in duties))
    replicas[0].send(allocated("<!channel>"), allocated("last"))
    eventually(lambda: any(b"last" in body for _, _, body in receiver.accepted))
    texts = [json.loads(body)["text"] for _, _, body in receiver.accepted]
    assert texts == [f"[prod] instance.updated: {name} · ALLOCATED" for name in ("&lt;!channel&gt;", "last")]


def test_events_that_another_process_writes_are_delivered_for_a_cluster_that_is_new(serve, receiver):
    config = {"open_clusters": True, "webhooks": [{"name": "all", "url": receiver.url, "events": "instance.*"}]}
    worker, door = serve(config=config), serve(config=config, workers=False)
    worker.send(allocated("first"))
    eventually(lambda: receiver.accepted)
    door.http.post(f"{door.url}/v1/clusters/new/instance-updates", json={"updates": allocated("second")})
    eventually(lambda: [json.loads(body)["cluster"] for _, _, body in receiver.accepted] == ["prod", "new"])
