import gc
import os
import shutil
import sys
from contextlib import ExitStack
from functools import partial

import pytest
import structlog
from hypothesis import HealthCheck, settings

from service.database.engine import Database
from service.database.migration import migrate
from tests.rigs.agent import AgentService
from tests.rigs.postgres import Postgres, find_binaries
from tests.rigs.service import CLUSTER, QUICK_COMMAND, ROOT, ProcessService, ThreadService
from tests.rigs.sshd import Sshd, find_sshd
from tests.rigs.timers import QUICK
from tests.rigs.webhook import receiving

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
for variable in [name for name in os.environ if name.startswith("NODEKEEPER_")]:
    del os.environ[variable]
# Or commands would find the set-up that the developer has saved with `nodekeeper init`.
os.environ["NODEKEEPER_HOME"] = os.devnull


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")
    parser.addoption("--ray-python", default=sys.executable, help="run Ray clusters with this Python and its Ray")
    parser.addoption("--old-ray", default=ROOT / ".venv/oldest-ray", help="a folder that holds an older Ray")
    parser.addoption("--long", action="store_true", help="run the long form of the proofs")
    parser.addoption("--faults", type=int, default=1_000, help="how many faults the long proof draws")
    parser.addoption("--seed", type=int, default=1, help="which faults it draws")


def _is_repeat(parameters):
    on_sqlite_or_ssh = parameters.get("database_url") == "sqlite" or parameters.get("runner") == "ssh"
    return parameters.get("mode") == "agent" and on_sqlite_or_ssh


def _lane_of(path):
    """The two lanes take about as long. Every `ray up` is in the same one, as they keep SSH's sockets in one folder."""
    is_ray_up = path.is_relative_to(ROOT / "tests/real/parity") and not path.name.startswith("test_kuberay")
    return "ray-up" if is_ray_up or path.parent.name in ("proof", "dashboard") else "local-ray"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leave out what an agent would only repeat, and mark the lanes of `make test-real`."""
    items[:] = [item for item in items if not _is_repeat(getattr(getattr(item, "callspec", None), "params", {}))]
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_lane_of(item.path)))


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_modes") and "mode" in metafunc.fixturenames:
        metafunc.parametrize("mode", ["direct", "agent"])


def pytest_collection_finish():
    # Or each of the many full collections would go through all that Ray and the other libraries have imported.
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped, which --no-skips forbids: {report.longrepr[2]}"
    return report


def _migrated(url):
    database = Database(url)
    migrate(database)
    database.close()
    return url


@pytest.fixture(scope="session")
def needs_postgres():
    if find_binaries() is None:
        pytest.skip("PostgreSQL's server is not installed (apt-get install postgresql)")


@pytest.fixture(scope="session")
def needs_sshd():
    if find_sshd() is None:
        pytest.skip("sshd is not installed (apt-get install openssh-server)")


@pytest.fixture(scope="session")
def postgres(needs_postgres):
    server = Postgres()
    server.template = _migrated(server.new_database()).rpartition("/")[2]
    yield server
    server.close()


@pytest.fixture
def postgres_url(postgres):
    url = postgres.new_database(postgres.template)
    yield url
    postgres.drop(url)


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "template.db"
    _migrated(f"sqlite:///{path}")
    return path


@pytest.fixture
def sqlite_url(sqlite_template, tmp_path):
    return f"sqlite:///{shutil.copy(sqlite_template, tmp_path / 'nodekeeper.db')}"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """Every test that reaches this runs on both. A module overrides it where the database plays no part."""
    return request.getfixturevalue(f"{request.param}_url")


def _starter(kind, tmp_path, database_url):
    with ExitStack() as stack:

        def start(cluster=None, *, config=None, **options):
            """`cluster` is the config of `prod`, and `config` the rest of the file. With neither there is no file."""
            if cluster is not None:
                config = {**(config or {}), "clusters": {CLUSTER: cluster, **(config or {}).get("clusters", {})}}
            service = kind(tmp_path, database_url, config, **options)
            stack.callback(service.close)
            return service.start()

        yield start


@pytest.fixture
def timers():
    return QUICK


@pytest.fixture
def command():
    return (*QUICK_COMMAND, "serve")


@pytest.fixture
def mode():
    """For a test that is marked `both_modes`, also "agent"."""
    return "direct"


@pytest.fixture
def serve(tmp_path, database_url, timers, mode):
    kind = AgentService if mode == "agent" else ThreadService
    yield from _starter(partial(kind, timers=timers), tmp_path, database_url)


@pytest.fixture
def spawn(tmp_path, database_url, command):
    yield from _starter(partial(ProcessService, command=command), tmp_path, database_url)


@pytest.fixture
def service(serve):
    """No workers, so operations stay as they were made."""
    return serve({}, workers=False)


@pytest.fixture
def gcs():
    from tests.rigs.fake_gcs import FakeGcs

    fake = FakeGcs()
    yield fake
    fake.close()


@pytest.fixture
def sshd(needs_sshd, tmp_path):
    server = Sshd(tmp_path / "sshd")
    yield server.start()
    server.stop()


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server
