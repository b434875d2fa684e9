import gc
import os
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest

from streams.cli.main import YOUNG_OBJECTS_MAX
from streams.history import History
from streams.runtime.kafka.broker import LocalBroker, free_port
from streams.runtime.kafka.cluster import Cluster
from tests.support.command import called
from tests.support.engine import MemoryEngine
from tests.support.history_topics import log  # noqa: F401
from tests.support.podman import podman, podman_service  # noqa: F401
from tests.support.postgres import Postgres
from tests.support.processes import Processes
from tests.support.seaweed import seaweed  # noqa: F401
from tests.support.secured_kafka import secured  # noqa: F401


def pytest_configure():
    """No test, and no process that one starts, may reach the machine's own container engine."""
    os.environ["PATH"] = os.pathsep.join(
        [str(Path(__file__).parent / "support/no_engine"), os.environ["PATH"]]
    )


def pytest_collection_finish():
    """The tests collect garbage as the command does."""
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS_MAX)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """One real Apache Kafka for the whole run. If it cannot start, its tests fail; they never skip."""
    if address := os.environ.get("TEST_KAFKA"):  # one that is already running
        yield SimpleNamespace(address=address)
        return
    settings = {
        "log.cleaner.backoff.ms": 2000,  # Each round looks at every partition that any test has left.
        "group.min.session.timeout.ms": 1000,
    }
    with LocalBroker(tmp_path_factory.mktemp("kafka"), free_port(), settings=settings) as broker:
        yield broker


@pytest.fixture
def cluster(broker):
    """An installation of this test's own on that broker."""
    return Cluster(broker.address, f"t{uuid4().hex[:8]}.")


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def make_engine(tmp_path):
    numbers = count()
    with ExitStack() as engines:
        yield lambda **settings: engines.enter_context(
            MemoryEngine(tmp_path / str(next(numbers)), **settings)
        )


@pytest.fixture
def engine(make_engine):
    engine = make_engine()
    yield engine
    assert engine.dead_letters() == []


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_url(request, tmp_path_factory):
    if request.param == "sqlite":
        return lambda: f"sqlite:///{tmp_path_factory.mktemp('history')}/new/history.db"
    return request.getfixturevalue("postgres").new_database


@pytest.fixture
def open_history():
    with ExitStack() as stack:

        def migrated(url):
            history = stack.enter_context(closing(History(url)))
            history.migrate()
            return history

        yield migrated


@pytest.fixture
def history(new_url, open_history):
    return open_history(new_url())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Commands run here, so that what they leave in `.headrace` is the test's own."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def env(cluster):
    env = {"HEADRACE_KAFKA": cluster.address, "HEADRACE_PREFIX": cluster.prefix}
    assert called("topics", "apply", "--partitions", 2, env=env).status == 0
    return env
