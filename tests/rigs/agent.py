"""A head with no Ray: the real link and the real agent, given what the service would otherwise have in its config."""

import threading
from dataclasses import asdict, replace
from functools import partial

from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.adapter.link import Link
from nodekeeper.agent.agent import Agent
from nodekeeper.agent.work_api import HttpWorkApi
from nodekeeper.base.service_calls import HEAD_HEADER
from nodekeeper.transport import authorization, connection_options
from service.config.model import Config
from service.dispatch.access import access_to
from tests.rigs.service import CLUSTER, ProcessService, ThreadService
from tests.rigs.timers import QUICK
from tests.rigs.waiting import eventually

TIMERS = replace(QUICK, exchange=15, idle_exchange=300)
# The keys that stay on the head.
_SECRET = ("gcs_address", "ray_token_file", "runner", "ssh", "head_ip")


def greeting(session="first", **more):
    return {"session_name": session, "place": f"place-of-{session}", "agent": True, "installs": True, **more}


def start_agent(url, cluster, settings, autoscaler, session="first", token=None, timers=TIMERS):
    own = access_to(Config.model_validate({"clusters": {cluster: settings}}), cluster, None)
    headers = {**authorization(token), HEAD_HEADER: session}
    work_api = partial(HttpWorkApi, connection_options(url, None), cluster, lambda: headers)
    agent = Agent(
        cluster,
        work_api,
        lambda limits: replace(own, install=replace(own.install, **asdict(limits))),
        autoscaler,
        timers,
    )
    agent.start()
    return agent


class Head:
    def __init__(self, url, settings, session="first", cluster=CLUSTER, token=None, fallback_seconds=6, timers=TIMERS):
        client, greet = (
            HeadClient(url, cluster, token, retries=0),
            partial(HeadClient.greet, greeting=greeting(session)),
        )
        self.link = Link(client, greet, fallback_seconds, timers.operation_lease / 4)
        self.link.start()
        self.link.reconciled({})
        self.agent = start_agent(url, cluster, settings, self.link, session, token, timers)

    def tell(self, *groups):
        for item in (item for group in groups for item in group):
            self.link.notify(dict(item), item)

    def close(self, ended="nothing"):
        self.agent.stop()
        self.link.stop(ended)
        self.agent.join()


class PlayedAutoscaler:
    welcomed, updates_are_in, loop_age_seconds = True, True, 0

    def __init__(self):
        self.polled = threading.Event()
        self.poll_heard, self.poll_lost, self.nudge = self.polled.set, list, list


class _WithAgent:
    """In place of one that reaches `prod` directly. Its clients speak for the head, whose agent does the work."""

    _workers = True

    def __init__(self, folder, database_url, config, **options):
        self._own = config["clusters"][CLUSTER]
        kept = {key: value for key, value in self._own.items() if key not in _SECRET}
        kept["install"] = {key: value for key, value in kept.get("install", {}).items() if key != "commands"}
        super().__init__(folder, database_url, {**config, "clusters": {**config["clusters"], CLUSTER: kept}}, **options)
        self.client = HeadClient(self.url, CLUSTER, retries=0)
        self.http.headers[HEAD_HEADER] = "first"
        self.agent = None

    def start(self):
        super().start()
        if self.agent is None:
            self.client.greet(greeting())
        # The agent stands for the workers: without it, operations stay as they were made.
        if self.agent is None and self._workers:
            self.agent = start_agent(self.url, CLUSTER, self._own, autoscaler := PlayedAutoscaler(), timers=TIMERS)
            eventually(autoscaler.polled.is_set)
        return self

    def close(self):
        if self.agent:
            self.agent.stop()
            self.agent.join()
        super().close()


class AgentService(_WithAgent, ThreadService):
    def advance(self, seconds):
        """The agent would learn the time with its next poll."""
        super().advance(seconds)
        if self._thread:
            self.write(lambda change: change.wake("agent"))


class AgentProcessService(_WithAgent, ProcessService):
    pass
