import json

import pytest

from scripts.generate import generated_files
from tests.rigs.service import ROOT
from tests.rigs.waiting import eventually

DOCUMENT = json.loads((ROOT / "docs" / "openapi.json").read_text())
OPERATIONS = [(path, method, op) for path, methods in DOCUMENT["paths"].items() for method, op in methods.items()]


def test_the_committed_document_and_client_types_have_not_drifted():
    assert [path.name for path, text in generated_files().items() if path.read_text() != text] == [], (
        "run make generate"
    )


def test_every_route_has_a_summary_its_own_id_and_its_errors():
    assert len({operation["operationId"] for _, _, operation in OPERATIONS}) == len(OPERATIONS)
    for path, _, operation in OPERATIONS:
        errors = [response for status, response in operation["responses"].items() if status >= "400"]
        assert operation["summary"] and (errors or path == "/healthz")
        assert all(list(response["content"]) == ["application/problem+json"] for response in errors)


def example_request(path, method, operation):
    names = {p["name"]: p["examples"]["example"]["value"] for p in operation.get("parameters", []) if p["required"]}
    query = {
        p["name"]: p["examples"]["example"]["value"]
        for p in operation.get("parameters", [])
        if p["in"] == "query" and "examples" in p
    }
    body = None
    if "requestBody" in operation:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        body = DOCUMENT["components"]["schemas"][schema["$ref"].rpartition("/")[2]]["examples"][0]
    return {"method": method, "url": path.format(**names), "params": query, "json": body}


@pytest.mark.parametrize("configured", [False, True])
def test_the_examples_succeed_from_the_top_as_they_stand(serve, gcs, request, configured):
    """A new service has neither a GCS to hold a worker group nor a host key to forget."""
    gcs.stop()
    needs_a_cluster = {"renew_worker_group", "forget_host_key"}
    service = serve()
    if configured:
        sshd = request.getfixturevalue("sshd")
        cluster = {"gcs_address": gcs.address, "ssh": sshd.config, "install": {"commands": "false", "max_attempts": 1}}
        service.stop()
        service = serve(config={"clusters": {"example": cluster}})
    for path, method, operation in sorted(OPERATIONS, key=lambda entry: entry[1] == "delete"):
        if operation["operationId"] in needs_a_cluster and not configured:
            continue
        example = example_request(path, method, operation)
        with service.http.stream(**{**example, "url": service.url + example["url"]}) as reply:
            assert reply.is_success, (example, reply.read())
        if operation["operationId"] == "send_updates":
            eventually(
                lambda: service.http.get(f"{service.url}/v1/clusters/example/operations/op-1").json()["ended_at"]
            )
