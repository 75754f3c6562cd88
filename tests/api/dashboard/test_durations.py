"""A length of time reads the same on a page, in the service's sentences and on the command line."""

import subprocess

from playwright.sync_api import expect

from nodekeeper.base.durations import format_duration
from tests.rigs.service import COMMAND
from tests.rigs.updates import running

SPANS = {
    -5: "0 s",
    0.49: "0 s",
    2.5: "3 s",
    59.5: "1 min",
    119: "1 min 59 s",
    150: "2 min 30 s",
    599.4: "9 min 59 s",
    779: "12 min",
    3_599: "59 min",
    3_659: "1 h",
    9_000: "2 h 30 min",
    39_540: "10 h 59 min",
    86_399: "23 h 59 min",
    86_460: "1 d",
    1_166_400: "13 d 12 h",
}


def test_one_rule_words_every_span(service, page, visit):
    visit(service)
    spans = [*SPANS, *(1.07**power for power in range(250))]
    in_browser = page.evaluate("async (all) => all.map((await import('./assets/parts/format.js')).span)", spans)
    assert in_browser[: len(SPANS)] == list(SPANS.values())
    assert in_browser == list(map(format_duration, spans))


def test_a_silence_is_as_long_in_the_problem_in_its_age_and_in_the_status(service, page, visit):
    service.send(running("a"))
    service.client.report_autoscaler({})
    service.advance(9_000)
    visit(service)
    for place in (".problems .kind", ".problems p >> nth=0", ".verdict .facts"):
        expect(page.locator(place)).to_contain_text("2 h 30 min")
    status = subprocess.run([COMMAND, "status", "--url", service.url], capture_output=True, text=True, check=True)
    assert status.stdout.count("2 h 30 min") == 3
