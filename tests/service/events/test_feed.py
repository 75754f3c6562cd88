import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import httpx
import pytest

from tests.rigs.updates import allocated, requested
from tests.rigs.waiting import eventually


def streamed(response):
    return (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


def test_a_long_poll_returns_with_the_next_event_and_its_cursor_is_never_null(service):
    empty = service.client.poll_events(wait=0.05)
    assert empty == {"items": [], "next_cursor": "0"}
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(service.client.poll_events, after=empty["next_cursor"], wait=60)
        service.send(allocated("a"))
        assert [event["instance_id"] for event in waiting.result()["items"]] == ["a"]
    assert service.http.get("/events?after=99").status_code == 410


def test_a_reader_misses_nothing_while_two_replicas_write(serve):
    replicas = [serve({}, workers=False) for _ in range(2)]
    with ThreadPoolExecutor(8) as pool:
        writes = [pool.submit(replicas[n % 2].send, requested(f"i{n}")) for n in range(100)]
        seen = list(islice(replicas[0].client.stream_events(), 200))
    assert [write.result() for write in writes] == [[]] * 100
    assert [event["id"] for event in seen] == [str(n) for n in range(1, 201)]


def test_a_stream_resumes_without_a_gap_across_a_restart(service):
    service.send(requested("a"))
    with service.http.stream("GET", "/events/stream") as response:
        events = streamed(response)
        assert [next(events)["id"] for _ in range(2)] == ["1", "2"]
        service.send(allocated("b", details="two\nlines\u2028\n\ndata: forged"))
        assert next(events)["data"]["details"] == "two\nlines\u2028\n\ndata: forged"
        service.stop()
        assert list(events) == []
    service.start().send(allocated("c"))
    with service.http.stream("GET", "/events/stream?after=0", headers={"Last-Event-ID": "3"}) as response:
        assert next(streamed(response))["instance_id"] == "c"


def test_open_streams_are_capped_and_a_closed_one_frees_its_place(serve):
    service = serve({}, config={"limits": {"open_streams": 1}}, workers=False)
    with service.http.stream("GET", "/events/stream"):
        for path in ("/events/stream", "/events?wait=5"):
            reply = service.http.get(path)
            assert (reply.status_code, "open_streams" in reply.json()["detail"]) == (429, True)
    eventually(lambda: service.http.get("/events?wait=0.01").status_code == 200)
    with pytest.raises(httpx.ReadTimeout):
        service.http.get("/events?wait=300", timeout=0.2)
    eventually(lambda: service.http.get("/events?wait=0.01").status_code == 200)


def test_a_cluster_that_takes_every_stream_shuts_only_itself_out(serve):
    service = serve({}, config={"limits": {"open_streams": 6}, "clusters": {"other": {}}}, workers=False)

    def opened(cluster):
        path = f"{service.url}/v1/clusters/{cluster}/events/stream"
        return streams.enter_context(service.http.stream("GET", path)).status_code

    with ExitStack() as streams:
        assert [opened("prod") for _ in range(7)] == [200] * 6 + [429]
        assert [opened("other") for _ in range(4)] == [200] * 3 + [429]
