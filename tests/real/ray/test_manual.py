"""The commands of the README and the tutorial, typed into a shell. tests/real/parity runs those that need `ray up`."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager

import psutil

from tests.rigs.pages import ROOT, code_blocks, fenced
from tests.rigs.waiting import eventually


def ray_processes():
    return {
        process.pid
        for process in psutil.process_iter(["name", "status"])
        if process.info["name"] in ("raylet", "gcs_server") and process.info["status"] != "zombie"
    }


def environment(**more):
    """A reader's has no settings of ours, no saved set-up, and no flags of an outer make."""
    plain = {k: v for k, v in os.environ.items() if not re.match("NODEKEEPER_|MAKE|ARGS$|.*_proxy$", k)}
    return {**plain, "NODEKEEPER_HOME": os.devnull, **more}


def type_in(block):
    command = ["bash", "-ec", f"exec 2>&1\n{block}"]
    result = subprocess.run(command, cwd=ROOT, env=environment(), stdout=subprocess.PIPE, text=True, timeout=180)
    assert result.returncode == 0, result.stdout
    return result.stdout


@contextmanager
def first_terminal(block, log, until, **variables):
    """Yields once the command has printed `until`, and ends with Ctrl-C."""
    with log.open("w") as file:
        shell = ["env", "--default-signal=INT", "bash", "-ec", block]
        options = {"cwd": ROOT, "env": environment(**variables), "start_new_session": True}
        process = subprocess.Popen(shell, stdout=file, stderr=file, **options)

    def printed():
        assert process.poll() is None, log.read_text()
        return until in log.read_text()

    try:
        eventually(printed, 400, pause=0.3)
        yield
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)
        process.wait(60)


def missing_lines(shown, printed):
    """Figures and the width of columns may differ, and `...` is any text."""

    def plain(text):
        return re.sub(r" +", " ", re.sub(r"(?<![\w=-])[\d.]*\d\b|(?<=op-)\d+", "0", text))

    patterns = {
        line: ".*".join(re.escape(part.strip()) for part in plain(line).split("...")) for line in shown.splitlines()
    }
    return [line for line, pattern in patterns.items() if not re.search(pattern, plain(printed))]


def follow(block, shown):
    """A reader is slower than a test, so a command that only looks may be typed again."""
    for _ in range(1 if re.search("nodekeeper (request|drain)", block) else 15):
        print(printed := type_in(block))
        if not (missing := missing_lines(shown, printed)):
            break
        time.sleep(1)
    return missing


def test_the_tutorial_shows_what_its_commands_print_and_the_demo_leaves_nothing_behind(tmp_path):
    (_, demo), (_, last_line), *steps = fenced((ROOT / "docs/tutorial.md").read_text())
    assert [demo] == code_blocks("README.md", "See it work")
    before, log, activate = ray_processes(), tmp_path / "demo.log", steps[0][1].splitlines()[0]
    with first_terminal(demo, log, until=last_line):
        assert '"agent":true' in type_in("curl --fail --silent localhost:8600/v1/clusters/demo")
        for (kind, block), (next_kind, shown) in zip(steps, [*steps[1:], ("sh", "")], strict=True):
            if kind == "sh":
                assert follow(f"{activate}\n{block}", shown if next_kind == "text" else "") == []
    story = ("is sold out", "launches `spot-medium`", "add up to 2470", "merges", "saves 0.18 an hour")
    story += ("warning", "replacement is up", "drained")
    places = [log.read_text().index(step) for step in story]
    assert places == sorted(places)
    eventually(lambda: ray_processes() <= before)


def test_the_readmes_failed_launch_lowers_the_score(tmp_path):
    serve, report = code_blocks("README.md", "Run the service alone")
    database = f"sqlite:///{tmp_path}/nodekeeper.db"
    with first_terminal(serve, tmp_path / "run.log", until="127.0.0.1:8600", NODEKEEPER_DATABASE_URL=database):
        type_in("curl --fail --retry 20 --retry-connrefused --retry-delay 1 localhost:8600/readyz")
        assert re.search(r"(?m)^gpu-spot +- +- +0\.0\d", type_in(report))
