from contextlib import closing

import pytest

from tests.rigs.ray_cluster import RayCluster


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture(scope="module")
def ray(request):
    """One cluster at a time, shared by a module's tests: starting one is slow."""
    with closing(RayCluster(request.config.getoption("--ray-python"))) as cluster:
        cluster.start_head(forward_output=getattr(request.module, "FORWARDS_OUTPUT", False))
        yield cluster
