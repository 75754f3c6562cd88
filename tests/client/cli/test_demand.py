import json
from collections import Counter

import pytest

from nodekeeper.protocol.shapes import Shape
from service.demand.requests import put_request
from tests.client.cli.test_cli import run


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def test_demand_names_the_largest_owners_lists_few_requests_and_says_what_is_not_sent(service):
    def fill(change):
        for number in range(70):
            owner = "late-team" if number >= 60 else None
            put_request(change, f"job-{number}", Counter({Shape.of({"CPU": 1}): 1}), 600, False, owner)

    service.write(fill, reach="any")
    text = run(service, "demand").stdout
    assert text.partition("Largest owners (10 of 61)\n")[2].splitlines()[1].split() == ["late-team", "10", "CPU=10"]
    assert "NOT SENT" in text and "SENT TO RAY" not in text and "gcs_address" in text
    assert "\njob-69 " not in text and "\njob-69 " in run(service, "demand", "--all").stdout
    report = json.loads(run(service, "demand", "--json").stdout)
    assert (len(report["requests"]), report["largest_owners"]["items"][0]["owner"]) == (70, "late-team")
