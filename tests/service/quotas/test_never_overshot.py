"""Many heads at once, on two replicas, while heads and replicas die and messages are lost."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.base.service_calls import HEAD_HEADER
from nodekeeper.errors import NodekeeperError
from service.quotas import grants
from tests.rigs.quota_heads import Cloud, PlayedHead, attach
from tests.rigs.waiting import eventually

LIMITS = {"a-": 8, "b-": 10, "": 14}
CONFIG = {
    "open_clusters": True,
    "quotas": [
        {"name": prefix or "all", "cluster_patterns": [f"{prefix}*"], "resources": {"GPU": gpus}}
        for prefix, gpus in LIMITS.items()
    ],
}


@pytest.fixture
def database_url(postgres_url):
    return postgres_url


class Way:
    """From one head to the replicas. It may lose a request or a reply, or deliver a request much later."""

    def __init__(self, clients, seed):
        self._clients, self._choices, self._held_up = clients, random.Random(seed), []
        self.trouble, self.cut = 0.15, False

    def __call__(self, work):
        client, fate = self._choices.choice(self._clients), self._choices.random()
        if self.cut:
            raise NodekeeperError("unreachable", "cut off")
        if fate < self.trouble / 2:
            self._held_up.append(work)
            raise NodekeeperError("unreachable", "held up")
        reply = work(client)
        if fate < self.trouble:
            raise NodekeeperError("unreachable", "the reply was lost")
        return reply

    def deliver_late(self):
        while self._held_up:
            with suppress(NodekeeperError):
                self._held_up.pop()(_OnlyRoom(self._clients[0]))


class _OnlyRoom:
    def __init__(self, client):
        self.ask_for_room = client.ask_for_room
        self.greet = self.report_autoscaler = self.send_snapshot = lambda _body: None


@pytest.mark.parametrize("seed", [1, 2])
def test_no_quota_is_overshot_no_room_leaks_and_every_gang_is_served(serve, tmp_path, request, seed):
    replicas, choices, cloud = [serve(config=CONFIG) for _ in range(2)], random.Random(seed), Cloud(LIMITS)
    ways = {}
    for name in (f"{team}-{n}" for team in "ab" for n in range(5)):
        clients = [HeadClient(replica.url, name, retries=0) for replica in replicas]
        for client in clients:
            client._transport.headers[HEAD_HEADER] = "first"
            request.addfinalizer(client.close)
        ways[name] = Way(clients, f"{seed}{name}")
        head = PlayedHead(name, cloud, ways[name], tmp_path / f"{name}.json")
        head.jobs = [(choices.choice([1, 2, 3, 4, 8]), choices.randint(1, 3)) for _ in range(3)]

    def one_round():
        for replica in replicas:
            replica.advance(5)
        list(threads.map(lambda head: head.round(replicas[0].now()), cloud.heads))
        for way in ways.values():
            way.deliver_late()
        assert cloud.violations == []

    with ThreadPoolExecutor(len(ways)) as threads:
        for number in range(40):
            for head in cloud.heads:
                fault, way = choices.random(), ways[head.name]
                way.cut = (way.cut and fault < 0.7) or fault < 0.03
                if 0.1 < fault < 0.15:
                    head.restart()
                elif 0.2 < fault < 0.35 and head.machines and head.jobs[0][1]:
                    head.warned.setdefault(choices.choice(sorted(head.machines)), 2)
                elif 0.4 < fault < 0.43 and head.machines:
                    head.machines.popitem()
            # One replica goes, then both are away, and then they come back.
            for replica, (goes, returns) in zip(replicas, [(10, 20), (15, 19)], strict=True):
                {goes: replica.stop, returns: replica.start}.get(number, list)()
            one_round()
        for way in ways.values():
            way.trouble, way.cut = 0, False
        for _ in range(400):
            if any(head.jobs for head in cloud.heads):
                one_round()
        assert [head.done for head in cloud.heads] == [3] * len(ways)
        assert cloud.peak > LIMITS["a-"]
        for replica in replicas:
            replica.advance(100)
        one_round()

    with closing(HeadClient(replicas[0].url)) as client:
        taken = lambda: [(q["limits"][0]["used"], q["limits"][0]["granted"]) for q in client.get_quotas()["items"]]  # noqa: E731
        eventually(lambda: taken() == [(0, 0)] * 3)


def test_of_many_that_ask_two_replicas_for_the_same_room_at_once_one_gets_it(serve, monkeypatch, request):
    """A grant is slowed between its reading and its writing, so that all would overlap but for the lock."""
    save_share, replicas = grants.save_share, [serve(config=CONFIG, workers=False) for _ in range(2)]
    monkeypatch.setattr(grants, "save_share", lambda *share: (time.sleep(0.2), save_share(*share)))
    clients = [HeadClient(replicas[n % 2].url, f"{'ab'[n // 3]}-{n}", retries=0) for n in range(6)]
    for client in clients:
        request.addfinalizer(client.close)
        attach(client, {"eight": {"GPU": 8}})
    with ThreadPoolExecutor(len(clients)) as threads:
        replies = threads.map(lambda client: client.ask_for_room({"version": 0, "launches": {"eight": 1}}), clients)
        assert sum(reply["granted"] for reply in replies) == 1
