import hashlib
import hmac
import json

import pytest

from service.events.webhook_pauses import pause_asked
from service.events.webhooks import WebhookProgress
from service.upkeep import webhook_delivery
from tests.rigs.updates import allocated, installing
from tests.rigs.waiting import eventually
from tests.rigs.webhook import receiving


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
    eventually(lambda: all(len(own._assigned_from) == 2 and own._doing == own._share for own in duties))
    replicas[0].send(allocated("<!channel>"), allocated("last"))
    eventually(lambda: any(b"last" in body for _, _, body in receiver.accepted))
    texts = [json.loads(body)["text"] for _, _, body in receiver.accepted]
    assert [text.splitlines()[:3] for text in texts] == [
        [f"[prod] instance.updated: {name} · ALLOCATED", f"Machine: vm-{name}", "Type: gpu"]
        for name in ("&lt;!channel&gt;", "last")
    ]
    assert texts[0].endswith("/#/clusters/prod/instances/%3C%21channel%3E")


def test_events_that_another_process_writes_are_delivered_for_a_cluster_that_is_new(serve, receiver):
    config = {"open_clusters": True, "webhooks": [{"name": "all", "url": receiver.url, "events": "instance.*"}]}
    worker, door = serve(config=config), serve(config=config, workers=False)
    worker.send(allocated("first"))
    eventually(lambda: receiver.accepted)
    door.http.post(f"{door.url}/v1/clusters/new/instance-updates", json={"updates": allocated("second")})
    eventually(lambda: [json.loads(body)["cluster"] for _, _, body in receiver.accepted] == ["prod", "new"])


class Hooked:
    """Two clusters, and beside the webhook under test a witness at another address, to show that time has passed."""

    def __init__(self, serve, receiver, witness):
        self.receiver, self.witness = receiver, witness
        self.hook = {"name": "pager", "url": receiver.url, "events": "instance.*"}
        hooks = [self.hook, {**self.hook, "name": "witness", "url": witness.url}]
        self.config, witness.status = {"clusters": {"prod": {}, "other": {}}, "webhooks": hooks}, 500
        self.service = serve(config=self.config)

    def send(self, name, cluster="prod"):
        url = f"{self.service.url}/v1/clusters/{cluster}/instance-updates"
        self.service.http.post(url, json={"updates": allocated(name)}).raise_for_status()

    def assert_no_more_calls(self):
        calls, witnessed = len(self.receiver.refused), len(self.witness.refused)
        eventually(lambda: len(self.witness.refused) >= witnessed + 3)
        assert (len(self.receiver.refused), self.receiver.accepted) == (calls, [])

    def delivered(self):
        return [json.loads(body)["instance_id"] for _, _, body in self.receiver.accepted]

    def problems(self, cluster="prod"):
        items = self.service.http.get(f"{self.service.url}/v1/clusters/{cluster}/problems").json()["items"]
        return [item for item in items if "pager" in item["detail"]]


@pytest.fixture
def hooked(serve, receiver):
    with receiving() as witness:
        yield Hooked(serve, receiver, witness)


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_pauses_every_cluster_through_a_reload_and_a_restart(hooked, receiver, status):
    receiver.status, receiver.retry_after = status, "600"
    hooked.send("a")
    eventually(lambda: hooked.service.write(lambda change: WebhookProgress.load(change, "pager").failures))
    receiver.status = 200
    hooked.send("b", "other")
    hooked.assert_no_more_calls()
    hooked.service.reload(hooked.config)
    hooked.service.stop()
    hooked.service.start()
    hooked.assert_no_more_calls()
    hooked.service.advance(600)
    eventually(lambda: sorted(hooked.delivered()) == ["a", "b"])


@pytest.mark.parametrize("remedy", ["reload", "new url", "new events"])
def test_an_address_that_is_gone_is_left_alone_until_the_operator_acts_and_no_event_is_lost(hooked, receiver, remedy):
    receiver.status, service = 410, hooked.service
    hooked.send("a")
    (problem,) = eventually(lambda: hooked.problems("other"))
    assert problem["kind"] == "webhook_failing" and "410" in problem["detail"] and "reload" in problem["remedy"]
    assert all("webhook_failing" in cluster["problems"] for cluster in service.client.list_clusters())
    receiver.status = 200
    hooked.send("b")
    service.stop()
    service.start()
    hooked.assert_no_more_calls()
    assert len(receiver.refused) == 1
    if remedy == "reload":
        service.reload(hooked.config)
    else:
        hooked.hook.update({"url": f"{receiver.url}/new"} if remedy == "new url" else {"events": "instance.updated"})
        service.stop()
        service.write_config(hooked.config)
        service.start()
    eventually(lambda: hooked.delivered() == ["a", "b"])
    assert hooked.problems() == []


def test_other_failures_do_not_count_toward_skipping_a_message(serve, receiver):
    service = serve({}, config={"webhooks": [{"name": "pager", "url": receiver.url, "events": "instance.*"}]})
    service.write(lambda change: WebhookProgress(cursor=0, failures=4).save(change, "pager"))
    receiver.status = 400
    service.send(allocated("a"))
    eventually(lambda: receiver.refused)
    receiver.status = 200
    eventually(lambda: receiver.accepted)


@pytest.mark.parametrize(
    ("retry_after", "date", "seconds"),
    [
        ("1.5", "", 1.5),
        ("999999", "", 3600),
        ("Thu, 01 Jan 1970 00:20:00 GMT", "", 200),
        ("Thu, 01 Jan 1970 00:20:00 GMT", "Thu, 01 Jan 1970 00:19:30 GMT", 30),
        *((useless, "", 0) for useless in ("", "soon", "-5", "nan", "Thu, 01 Jan 1970 00:01:00 GMT")),
    ],
)
def test_retry_after_is_seconds_or_a_date_by_the_receivers_clock(retry_after, date, seconds):
    assert pause_asked(retry_after, date, now=1000) == seconds


def test_a_webhook_goes_on_at_once_after_a_page_that_long_events_have_cut_short(serve, receiver, monkeypatch):
    monkeypatch.setattr(webhook_delivery, "_CHECK_SECONDS", 3_600)
    service = serve({}, config={"webhooks": [{"name": "all", "url": receiver.url, "events": ["instance.*"]}]})
    service.send(*(allocated(f"n{number}", details="x" * 65_536) for number in range(12)))
    eventually(lambda: len(receiver.accepted) == 12)
