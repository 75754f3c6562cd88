"""Clusters that keep asking for more than their quota has, at whichever replica answers."""

import random
import threading
import time

from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.base.service_calls import HEAD_HEADER
from nodekeeper.errors import NodekeeperError
from tests.rigs.quota_heads import Cloud, PlayedHead

_GPUS, _ROUND_SECONDS = 8, 1.5
SITE_QUOTA = {
    "cluster_patterns": {"team-*": {}},
    "quotas": [{"name": "team", "cluster_patterns": ["team-*"], "resources": {"GPU": _GPUS}}],
}


class Team:
    def __init__(self, urls, folder, size):
        self.cloud, self._stopping = Cloud({"team-": _GPUS}), threading.Event()
        self._threads = [threading.Thread(target=self._run, args=(f"team-{n}", urls, folder)) for n in range(size)]
        for thread in self._threads:
            thread.start()

    def _run(self, name, urls, folder):
        choices, clients = random.Random(name), [HeadClient(url, name, timeout=3, retries=0) for url in urls]
        for client in clients:
            client._transport.headers[HEAD_HEADER] = "first"

        def call(work):
            *first, last = choices.sample(clients, len(clients))
            for client in first:
                try:
                    return work(client)
                except NodekeeperError:
                    continue
            return work(last)

        head = PlayedHead(name, self.cloud, call, folder / f"{name}.json")
        try:
            while not self._stopping.wait(_ROUND_SECONDS):
                head.jobs = head.jobs or [(choices.randint(3, _GPUS), choices.randint(1, 3))]
                # A real head sends its instances again when it finds that the database has gone back.
                head.round(time.monotonic(), resend=choices.random() < 0.3)
        except Exception as error:
            self.cloud.violations.append(f"the head of {name} failed: {error!r}")
        for client in clients:
            client.close()

    def close(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
