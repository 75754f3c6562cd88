import threading
from datetime import UTC, datetime

import httpx
import pytest

from nodekeeper import ApiError, Client, NodekeeperError, Unreachable, WorkerGroupError, current_worker
from tests.rigs.updates import allocated, installing, joined
from tests.rigs.waiting import eventually


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def test_there_is_a_method_for_every_route(service):
    paths = service.http.get(f"{service.url}/openapi.json").json()["paths"]
    names = {operation["operationId"] for methods in paths.values() for operation in methods.values()}
    assert {name for name in names if not callable(getattr(Client, name, None))} == set()


def test_a_write_whose_reply_is_lost_is_retried_and_applied_once(service, monkeypatch):
    real_send, lost = httpx.Client.send, []

    def lose_the_first_reply(self, request):
        response = real_send(self, request)
        if not lost:
            lost.append(response)
            raise httpx.ReadError("connection reset")
        return response

    with Client(service.url, "prod") as client, monkeypatch.context() as patch:
        patch.setattr(httpx.Client, "send", lose_the_first_reply)
        assert client.send_updates(installing("a")) == lost[0].json()
    assert service.client.get_cluster()["version"] == 1


def test_errors_carry_the_servers_code_and_an_absent_service_is_unreachable(service):
    with pytest.raises(ApiError) as raised:
        service.client.send_updates(joined("a"))
    assert (raised.value.code, raised.value.status, raised.value.body["index"]) == ("unknown_instance", 409, 0)
    service.stop()
    with pytest.raises(Unreachable, match=service.url):
        service.client.get_demand()
    threading.Timer(0.2, service.start).start()
    with Client(service.url, "prod", retries=8) as patient:
        assert patient.get_demand()["shapes"] == []


def test_lists_page_by_themselves_and_times_may_be_datetimes(service):
    service.send(*(allocated(f"i{number}", occurred_at=datetime(2026, 1, 1, tzinfo=UTC)) for number in range(1_001)))
    assert [item["created_at"] for item in service.client.list_instances()] == ["2026-01-01T00:00:00Z"] * 1_001
    assert service.client.get_availability(at=datetime(2030, 1, 1, tzinfo=UTC))["at"] == "2030-01-01T00:00:00Z"


def test_the_only_cluster_needs_no_name_and_one_of_several_does(serve):
    with Client(serve({}, workers=False).url.removeprefix("http://") + "/") as client:
        assert client.cluster == "prod"
    several = serve({}, config={"clusters": {"other": {}}}, workers=False)
    with Client(several.url) as client, pytest.raises(NodekeeperError, match="other, prod"):
        client.get_demand()


def test_a_reservation_is_unpadded_renewed_and_released_even_on_an_error(service):
    client = service.client
    client.put_resources({"CPU": 10})
    with pytest.raises(ZeroDivisionError), client.reserve(({"CPU": 1} for _ in range(2)), ttl_seconds=2) as reservation:
        first = client.get_resource_request(reservation.execution_id)
        assert (client.get_demand()["requested"], client.get_demand()["padding_cpus"]) == ({"CPU": 2}, 0)
        eventually(lambda: client.get_resource_request(reservation.execution_id)["updated_at"] > first["expires_at"])
        reservation.update([{"GPU": 1}])
        assert client.get_demand()["requested"] == {"GPU": 1}
        raise ZeroDivisionError
    assert client.get_demand()["shapes"] == []


def test_a_group_that_cannot_start_raises_with_the_reason(serve):
    with pytest.raises(WorkerGroupError, match="gcs_address") as raised, serve({}).client.worker_group(2):
        pytest.fail("the block must not run")
    assert raised.value.code == "not_configured"
    with pytest.raises(RuntimeError, match=r"group\.run"):
        current_worker()
