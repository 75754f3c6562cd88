import shutil
import subprocess
import sys
import zipfile
from io import BytesIO

from api import client_wheel
from tests.rigs.service import ROOT

build_again = client_wheel.build_wheel.__wrapped__


def contents(wheel):
    """Without the version, and so without the record of digests."""
    with zipfile.ZipFile(wheel) as archive:
        files = {name.rpartition(".dist-info/")[2]: archive.read(name) for name in archive.namelist()}
    files["METADATA"] = [line for line in files["METADATA"].splitlines() if line.startswith((b"Name", b"Requires"))]
    del files["RECORD"]
    return files


def test_the_served_wheel_has_what_a_build_of_the_clients_folder_has(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT / "client", check=True, capture_output=True)
    assert contents(BytesIO(client_wheel.build_wheel()[1])) == contents(next(tmp_path.glob("*.whl")))


def test_replicas_serve_the_same_bytes_and_other_code_gets_another_version(tmp_path, monkeypatch):
    name, content = client_wheel.build_wheel()
    elsewhere = shutil.copytree(ROOT / "client/nodekeeper", tmp_path / "nodekeeper", copy_function=shutil.copyfile)
    monkeypatch.setattr(client_wheel, "_PACKAGE", elsewhere)
    assert build_again() == (name, content)
    (elsewhere / "errors.py").write_text("")
    assert build_again()[0] != name
