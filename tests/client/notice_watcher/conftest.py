from contextlib import ExitStack, closing

import pytest

from nodekeeper.notice_watcher import clouds, pacing, reader
from tests.rigs.metadata import Metadata
from tests.rigs.updates import node_id
from tests.rigs.watches import ThreadWatch


@pytest.fixture
def cloud(tmp_path):
    with closing(Metadata(tmp_path / "metadata.json").start()) as server:
        yield server


@pytest.fixture
def watch_at_real_pace(cloud, gcs):
    gcs.add_node(node_id("a"), "vm-a", busy=True)
    with ExitStack() as stack:
        yield lambda name, /, **more: stack.enter_context(closing(ThreadWatch(name, cloud.url, gcs.address, **more)))


@pytest.fixture
def watch(watch_at_real_pace, monkeypatch):
    """Starts a watch for the given cloud. By default it is that of the busy node `a`."""
    for name in ("_PREEMPTION_SECONDS", "_MAINTENANCE_SECONDS"):
        monkeypatch.setattr(clouds, name, 0.05)
    monkeypatch.setattr(pacing, "_TURN_SECONDS", 0.01)
    monkeypatch.setattr(reader, "BLIND_SECONDS", 0.2)
    return watch_at_real_pace
