import json

from scripts.generate import generated_files
from tests.rigs.service import ROOT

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


def test_descriptions_write_routes_in_full():
    assert "~" not in json.dumps(DOCUMENT)
