"""Schemathesis on the OpenAPI document: no 5xx, and no reply that the document does not describe."""

from collections import Counter

import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.rigs.updates import installing, launched

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
# Random names find nothing, so most calls are pointed at things that exist.
EXISTING = {
    "cluster": "prod",
    "instance_id": "a",
    "operation_id": "op-1",
    "execution_id": "job",
    "node_type": "gpu",
    "name": "g",
}


def test_no_request_gets_a_5xx_or_a_reply_outside_the_schema(serve, long):
    service, statuses = serve(), Counter()
    schema = schemathesis.openapi.from_url(f"{service.url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    # Nothing can be done in a cluster once it is removed.
    for operation in sorted(operations, key=lambda operation: operation.label == "DELETE /v1/clusters/{cluster}"):
        # Its reply never ends. tests/service/events/test_feed.py covers it.
        if operation.path.endswith("/stream"):
            continue
        service.client.send_snapshot(launched("a")[-1:] + installing("b")[-1:])
        service.client.send_updates(launched("seen"), partial=True)
        service.client.put_resource_request("job", [{"CPU": 1}])
        service.http.put("/worker-groups/g", json={"num_workers": 1})
        modes = [GenerationMode.POSITIVE] + [GenerationMode.NEGATIVE] * ("{" in operation.path)
        for mode in modes:

            @settings(max_examples=160 if long else 6, phases=[Phase.generate])
            @given(operation.as_strategy(generation_mode=mode), st.integers(0, 3))
            def call(case, aim):
                if aim != 1:
                    case.path_parameters = {key: EXISTING.get(key, "x") for key in case.path_parameters or {}}
                if "wait" in (case.query or {}):
                    case.query["wait"] = 0
                reply = case.call()
                statuses[reply.status_code] += 1
                case.validate_response(reply, checks=CHECKS)

            call()
    print(f"\n{statuses.total():,} requests, by status: {dict(sorted(statuses.items()))}")
    assert statuses.total() >= (10_000 if long else 300) and statuses[200] > statuses.total() / 10
