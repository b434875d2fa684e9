import os
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest

from streams.runtime.kafka.broker import LocalBroker, free_port
from streams.runtime.kafka.cluster import Cluster
from tests.storage.seaweed import seaweed  # noqa: F401
from tests.support.processes import Processes


def pytest_configure():
    """No test, and no process that one starts, may reach the machine's own container engine."""
    os.environ["PATH"] = os.pathsep.join(
        [str(Path(__file__).parent / "support/no_engine"), os.environ["PATH"]]
    )


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """One real Apache Kafka for the whole run. If it cannot start, its tests fail; they never skip."""
    if address := os.environ.get("TEST_KAFKA"):  # one that is already running
        yield SimpleNamespace(address=address)
        return
    settings = {
        "log.cleaner.backoff.ms": 200,
        "log.retention.check.interval.ms": 500,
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
