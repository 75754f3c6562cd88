from contextlib import closing

import pytest

from tests.rigs import kubernetes as kubernetes_rig


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    if why := kubernetes_rig.obstacle():
        pytest.skip(why)
    with closing(kubernetes_rig.Kubernetes(tmp_path_factory.mktemp("kubernetes"))) as server:
        server.wait_until_ready()
        yield server
