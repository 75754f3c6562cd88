import subprocess

import psutil

from tests.rigs.service import COMMAND


def ray_processes():
    return {
        process.pid
        for process in psutil.process_iter(["name", "status"])
        if process.info["name"] in ("raylet", "gcs_server") and process.info["status"] != "zombie"
    }


def test_the_demo_tells_its_whole_story_and_leaves_nothing_running(tmp_path):
    before = ray_processes()
    result = subprocess.run([COMMAND, "demo", "--once"], cwd=tmp_path, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout + result.stderr
    steps = ("is sold out", "launches `spot-medium`", "add up to 2470", "warning", "replacement is up", "drained")
    places = [result.stdout.index(step) for step in steps]
    assert places == sorted(places)
    assert ray_processes() <= before
    assert list(tmp_path.iterdir()) == []
