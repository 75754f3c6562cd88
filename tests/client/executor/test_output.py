"""What is kept of a command's output."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekeeper.base.terminal import CUT, KEPT_BYTES, plain, render
from nodekeeper.executor.runners.output import Output
from tests.rigs.agent import greeting
from tests.rigs.updates import installing
from tests.rigs.waiting import eventually


def kept(*chunks, known=()):
    output = Output()
    output.hide(known)
    for chunk in chunks:
        output.add(chunk if isinstance(chunk, bytes) else chunk.encode())
    return output.text()


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("get\n 10%\r 50%\r100%\r\ndone\n", "get\n100%\ndone\n"),
        ("\r 10%\r 50%\r", " 50%"),
        ("one\x1b[2K\x1b[1Gtwo\r\x1b[K\n", "two\n"),
        ("wait -\b\\\b|\bok", "wait ok"),
        ("\x1b[01;91merror\x1b[m", "\x1b[1m\x1b[31merror\x1b[0m"),
        ("\x1b[8;30;41ma\x1b[48;5;1mb\x1b[38;2;1;31;0;32mc", "\x1b[39mab\x1b[39m\x1b[32mc"),
        ("\x1b[31ma\n\x1b[0mb\rc", "\x1b[31ma\n\x1b[0mc"),
        ("a\x1b]0;title\x07b\x1b]52;c;aGk=\x1b\\c\x1b[2J\x1b[?1049h\x1bc\x1b(0\x9b\x07d\x1b[3", "abcd"),
    ],
)
def test_output_is_kept_as_a_terminal_would_have_left_it(printed, shown):
    assert kept(printed) == shown


@given(st.lists(st.sampled_from([*"\x1b\x1b[[]0;131mGJa\r\n\b\x07\x9b\\", "\x1b[31m"])).map("".join))
def test_no_control_code_but_a_colour_is_left(printed):
    shown = render(printed)
    assert plain(shown).replace("\n", "").isprintable() and render(shown) == shown


def test_a_long_progress_bar_pushes_nothing_out_however_it_is_split():
    bar = "".join(f"\r\x1b[32m━━ {step}\x1b[0m" for step in range(30_000)).encode()
    chunks = [bar[start : start + 1_001] for start in range(0, len(bar), 1_001)]
    assert plain(kept("before\n", *chunks, "\nafter\n")) == "before\n━━ 29999\nafter\n"


def test_output_says_that_it_was_cut_and_starts_with_a_whole_line():
    assert kept("x" * KEPT_BYTES) == "x" * KEPT_BYTES
    for lines in (7_000, 70_000):
        text = kept(*(f"line {number}\n" for number in range(lines)))
        assert text.startswith(f"{CUT}line ") and len(text) <= KEPT_BYTES


@pytest.mark.parametrize(
    "line",
    [
        "invalid token: expired",
        "ERROR: Invalid token: Expired.",
        "failed to read secret: permission denied",
        "error: --password is required",
        "missing bearer credentials",
    ],
)
def test_an_error_about_a_secret_stays_readable(line):
    assert kept(line) == line


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("password: letmein", "password: ***"),
        ("invalid token: abcdef is expired", "invalid token: *** is expired"),
        ("token: expired-x9", "token: ***"),
        ("PASSWORD=expired PASSWORD = none", "PASSWORD=*** PASSWORD = ***"),
        ('password: "not mine"', 'password: "***"'),
        ("bad secret: token: abc123", "bad secret: token: ***"),
        ("\x1b[1mtoken\x1b[0m: \x1b[1;32mabc123\x1b[0m ok", "\x1b[1mtoken\x1b[0m: \x1b[1m\x1b[32m***\x1b[0m ok"),
        ("got our-\x1b[31mown\x1b[K-value, twice: our-own-value", "got ***\x1b[31m, twice: ***"),
        ("-----BEGIN PRIVATE KEY-----\r\nabc\r\n-----END", "-----BEGIN PRIVATE KEY-----\n***-----END"),
    ],
)
def test_a_secret_stays_masked(line, shown):
    assert kept(line, known=["our-own-value"]) == shown


@pytest.mark.both_modes
def test_a_cancelled_install_has_its_last_lines_once_its_command_has_ended(serve, tmp_path):
    farewell = "echo invalid token: expired; printf last; exit 1"
    command = f"trap '{farewell}' TERM; echo begun; sleep 300 & touch {tmp_path}/up; wait"
    service = serve({"runner": "local", "install": {"commands": [command]}})
    (install,) = service.send(installing("a"))
    eventually((tmp_path / "up").exists)
    eventually(lambda: service.client.get_operation(install)["attempts"][0]["output"] == "begun\n")
    assert service.client.cancel_operation(install)["command_ending"]
    ended = eventually(lambda: not (item := service.client.get_operation(install))["command_ending"] and item)
    (attempt,) = ended["attempts"]
    assert (attempt["state"], attempt["output"]) == ("cancelled", "begun\ninvalid token: expired\nlast")


def test_the_service_bounds_and_cleans_what_an_agent_sends(service):
    service.http.headers["Nodekeeper-Head"] = "first"
    service.http.put("/head", json=greeting()).raise_for_status()
    service.http.post("/instance-updates", json={"updates": installing("a")}).raise_for_status()

    def say(route, **body):
        return service.http.post(f"/agent/{route}", json=body).raise_for_status().json()

    def check_output_ends(ending):
        (attempt,) = service.client.get_operation("op-1")["attempts"]
        assert attempt["output_cut"] and attempt["output"].endswith(f"é{ending}")
        assert KEPT_BYTES - 100 < len(attempt["output"].encode()) <= KEPT_BYTES

    (claim,) = say("poll", mark="", holding=[], lease_seconds=60, beat_seconds=1, loop_age_seconds=0)["claims"]
    ticket, flood = claim["ticket"], "é" * 65_536
    say("begin", ticket=ticket, calling_ray=False)
    say("renew", tickets=[ticket], outputs={"op-1": f"{flood}\x1b[2Jone"}, lease_seconds=60)
    check_output_ends("one")
    say(
        "finish",
        ticket=ticket,
        report={"outcome": {"kind": "failed", "code": "x", "message": flood}, "output": f"{flood}two"},
    )
    check_output_ends("two")
    assert len(service.client.get_operation("op-1")["error"]["message"]) == 65_536
