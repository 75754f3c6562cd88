"""One cluster's load waits behind itself. The benchmark `neighbours` has the times."""

import asyncio
import gc
import json
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPResponse

import httpx
import pytest

from api.routes import demand
from nodekeeper import ApiError
from nodekeeper.base.service_calls import HEAD_HEADER
from schemas import limits
from schemas.instances import UpdateBatch
from service.database.shares import Shares
from tests.rigs.updates import allocated, running, stop_requested
from tests.rigs.waiting import eventually

MEDIUM = {"updates": allocated("m", details="x" * 20_000)}


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def service(serve):
    service = serve({}, config={"clusters": {"quiet": {}}}, workers=False)
    service.quiet = f"{service.url}/v1/clusters/quiet"
    return service


@pytest.fixture
def slow_reads(service, monkeypatch):
    """Each read of demand is counted, and lasts until `release` is set."""
    read = demand.read_demand

    def slowly(view):
        slowly.begun += 1
        slowly.release.wait(30)
        return read(view)

    slowly.begun, slowly.release = 0, threading.Event()
    monkeypatch.setattr(demand, "read_demand", slowly)
    with ThreadPoolExecutor(8) as pool:
        slowly.start = lambda: pool.submit(service.http.get, "/demand")
        yield slowly
        slowly.release.set()


def waiting(shares):
    return sum(len(account.waiting) for account in list(shares._accounts.values()))


@contextmanager
def raw_request(service, line, *headers, body=b""):
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
        connection.settimeout(20)
        connection.connect(("127.0.0.1", service.port))
        head = [f"{line.replace('~', '/v1/clusters/prod')} HTTP/1.1", "Host: localhost", *headers, "", ""]
        connection.sendall("\r\n".join(head).encode() + body)
        yield connection


def test_slow_reads_hold_up_neither_another_cluster_nor_their_own_head(service, slow_reads):
    replies = [slow_reads.start() for _ in range(6)]
    eventually(lambda: waiting(service.store.callers) == 5)
    assert service.http.get(f"{service.quiet}/instances").status_code == 200
    assert service.http.get("/availability", headers={HEAD_HEADER: "session"}).status_code == 200
    assert slow_reads.begun == 1
    slow_reads.release.set()
    assert [reply.result().status_code for reply in replies] == [200] * 6


def test_a_read_whose_caller_has_left_is_not_carried_out(service, slow_reads):
    slow_reads.start()
    eventually(lambda: slow_reads.begun)
    with raw_request(service, "GET ~/demand"):
        eventually(lambda: waiting(service.store.callers))
    last = slow_reads.start()
    eventually(lambda: waiting(service.store.callers) == 2)
    slow_reads.release.set()
    assert (last.result().status_code, slow_reads.begun) == (200, 2)


def test_a_read_that_waits_too_long_gets_429(service, slow_reads, monkeypatch):
    monkeypatch.setattr(limits, "QUEUE_SECONDS", 0.05)
    slow_reads.start()
    eventually(lambda: slow_reads.begun)
    reply = service.http.get("/instances")
    assert (reply.status_code, reply.json()["code"], reply.headers["retry-after"]) == (429, "busy", "5")


@pytest.mark.parametrize(("code", "tries"), [("busy", 3), ("too_many", 1)])
def test_the_client_tries_again_when_the_service_is_busy_but_not_at_a_cap(service, monkeypatch, code, tries):
    sent, transport = [], service.client._transport
    refusal = httpx.Response(429, json={"code": code, "detail": ""})
    monkeypatch.setattr(transport._http, "send", lambda request: sent.append(request) or refusal)
    monkeypatch.setattr(transport, "_retries", 2)
    with pytest.raises(ApiError):
        service.client.get_demand()
    assert len(sent) == tries


def test_large_bodies_wait_unread_behind_their_own_clusters_but_a_notice_and_a_head_do_not(service, monkeypatch):
    monkeypatch.setattr(limits, "QUEUE_SECONDS", 0.05)
    service.send(running("a"))
    headers = ("Content-Type: application/json", f"Content-Length: {limits.BODY_BYTES}")
    with raw_request(service, "PUT ~/instances", *headers, body=b" " * 20_000):
        eventually(
            lambda: service.http.post("/instance-updates", json={"updates": [], "x": " " * 20_000}).status_code == 429
        )
        assert service.http.post(f"{service.quiet}/instance-updates", json=MEDIUM).status_code == 200
        assert service.http.post("/instance-updates", json=MEDIUM, headers={HEAD_HEADER: "s"}).status_code != 429
        notice = {"Events": [{"EventType": "Preempt", "Resources": ["vm-a"], "Description": " " * 20_000}]}
        assert service.http.post("/interruptions", json=notice).json()["items"][0]["outcome"] == "accepted"


def test_a_body_that_stands_still_gives_up_its_share(service, monkeypatch):
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.05)
    with raw_request(service, "PUT ~/instances", "Content-Length: 30000", body=b" " * 20_000) as connection:
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(service):
    with raw_request(service, "PUT ~/instances", f"Content-Length: {2**30}") as connection:
        (reply := HTTPResponse(connection)).begin()
        assert json.load(reply)["code"] == "body_too_large"


def test_a_client_that_sends_all_of_a_refused_body_first_still_gets_the_reply(service):
    with raw_request(service, "PUT ~/nothing", f"Content-Length: {2**23}", body=b" " * 2**23) as connection:
        (reply := HTTPResponse(connection)).begin()
        assert json.load(reply)["code"] == "not_found"


def test_refused_batches_that_share_a_commit_are_freed_without_a_collection(service, sqlite_url, request):
    gc.collect()
    gc.disable()
    request.addfinalizer(gc.enable)
    with ThreadPoolExecutor(3) as pool, closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as lock:
        lock.execute("BEGIN IMMEDIATE")
        body = {"updates": stop_requested("never-seen", handled=True)}
        replies = [pool.submit(service.http.post, "/instance-updates", json=body) for _ in range(3)]
        eventually(lambda: sum(each.writes.length("ordinary") for each in list(service.store._queues.values())) == 3)
    assert [reply.result().status_code for reply in replies] == [409] * 3
    eventually(lambda: not any(type(each) is UpdateBatch for each in gc.get_objects()), 5)


def test_large_replies_that_nobody_reads_are_bounded_and_then_dropped(service, monkeypatch):
    monkeypatch.setattr(limits, "UNSENT_BYTES", 2**20)
    # More than the kernel's buffers take.
    bundles = [{f"{number}-{key}".ljust(250, "x"): 1 for key in range(16)} for number in range(1_000)]
    service.client.put_resource_request("job", bundles)
    unsent = service.app.state.unsent
    with raw_request(service, "GET ~/resource-requests/job") as connection:
        connection.recv(12)
        assert service.http.get("/resource-requests/job").status_code == 429
        assert service.http.get("/instances").status_code == 200
    eventually(lambda: not unsent.sizes)
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.05)
    with raw_request(service, "GET ~/resource-requests/job") as connection:
        connection.recv(12)
        eventually(lambda: not unsent.sizes)


def served_in_order(shares, first, *asks):
    """Each is an owner and a size. The others ask while the first holds its share, which it does for a while."""

    async def scenario():
        order = []

        async def ask(owner, size):
            async with shares.take(owner, size):
                order.append(owner)
                await asyncio.sleep(0)

        async with shares.take(*first):
            tasks = [asyncio.create_task(ask(*each)) for each in asks]
            await asyncio.sleep(0.05)
            order.append("released")
        await asyncio.gather(*tasks)
        return order

    return asyncio.run(scenario())


def test_a_newcomer_is_served_before_a_cluster_that_has_had_its_turn():
    order = served_in_order(Shares("", 1, each=1), ("noisy", 1), ("noisy", 1), ("noisy", 1), ("quiet", 1))
    assert order == ["released", "quiet", "noisy", "noisy"]


def test_only_a_slight_share_passes_a_large_one_that_waits():
    order = served_in_order(Shares("", 8, each=8, slight=1), ("a", 4), ("large", 8), ("medium", 2), ("slight", 1))
    assert order == ["slight", "released", "large", "medium"]
