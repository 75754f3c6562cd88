import re

import pytest

from tests.rigs.service import token_entry
from tests.rigs.updates import running

TOKENS = [token_entry(role, role) for role in ("read", "write", "admin")] + [
    token_entry("elsewhere", "admin", ["other"])
]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def guarded(serve):
    config = {"tokens": TOKENS, "clusters": {"other": {}}, "cors_origins": ["https://charts.example/"]}
    return serve({}, config=config, workers=False)


def test_every_route_is_denied_to_a_missing_a_weak_and_an_out_of_scope_token(guarded):
    document, roles, open_paths = guarded.http.get(f"{guarded.url}/openapi.json").json(), ["read", "write", "admin"], []
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            if "security" not in operation:
                open_paths.append(path)
                continue
            assert (operation["x-role"] == "read") == (method == "get"), path
            denied = {None: 401, "unknown": 401, **dict.fromkeys(roles[: roles.index(operation["x-role"])], 403)}
            if operation.get("x-also-role") == "job":
                denied.pop("write", None)
            denied |= {"elsewhere": 403} if "{cluster}" in path else {}
            for token, status in denied.items():
                url = guarded.url + re.sub(r"{\w+}", "prod", path)
                # A broken body shows that the token is checked before the body is read.
                reply = guarded.http.request(method, url, content="{", headers=bearer(token) if token else {})
                assert reply.status_code == status, (method, path, token)
                assert str(status) in operation["responses"]
    assert open_paths == ["/healthz", "/readyz"]


def test_operator_actions_need_the_admin_role(guarded):
    document = guarded.http.get(f"{guarded.url}/openapi.json").json()
    admin = {
        op["operationId"]
        for methods in document["paths"].values()
        for op in methods.values()
        if op.get("x-role") == "admin"
    }
    assert admin == {
        *("drain_instance", "protect_instance", "unprotect_instance", "cancel_operation", "retry_operation"),
        *("forget_host_key", "block_node_type", "unblock_node_type", "reset_node_type", "delete_cluster"),
        "correct_price",
    }


def test_a_scope_holds_for_lists_and_metrics_and_events_say_who_acted(guarded):
    http = guarded.http
    http.post("/instance-updates", json={"updates": running("a")}, headers=bearer("write")).raise_for_status()
    http.put("/instances/a/protection", headers=bearer("admin")).raise_for_status()
    assert [event["actor"] for event in http.get("/events", headers=bearer("read")).json()["items"]] == [
        "write",
        "write",
        "admin",
    ]
    assert [
        item["name"] for item in http.get(f"{guarded.url}/v1/clusters", headers=bearer("elsewhere")).json()["items"]
    ] == ["other"]
    assert 'cluster="prod"' in http.get(f"{guarded.url}/metrics", headers=bearer("read")).text
    assert 'cluster="prod"' not in http.get(f"{guarded.url}/metrics", headers=bearer("elsewhere")).text


def test_only_listed_origins_get_cors_headers(guarded):
    for origin, allowed in (("https://charts.example", True), ("https://other.example", False)):
        headers = {
            "Origin": origin,
            "Access-Control-Request-Method": "GET",
            "Access-Control-Request-Headers": "authorization",
        }
        assert ("access-control-allow-origin" in guarded.http.options("/demand", headers=headers).headers) == allowed


def test_without_tokens_a_web_page_cannot_drive_the_service(serve):
    service = serve({}, config={"allowed_hosts": "keeper.test"}, workers=False)
    for headers, status in (
        ({"Host": "rebound.example:8600"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": service.url}, 200),
        ({"Host": "[::1]:8600"}, 200),
        ({"Host": "Keeper.test:80"}, 200),
    ):
        assert service.http.post("/instance-updates", json={"updates": []}, headers=headers).status_code == status, (
            headers
        )


def test_a_cluster_that_is_not_configured_is_refused_with_the_fix(service):
    reply = service.http.post(f"{service.url}/v1/clusters/typo/instance-updates", json={"updates": []})
    assert (reply.status_code, "open_clusters" in reply.json()["detail"]) == (404, True)
