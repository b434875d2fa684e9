from contextlib import closing
from uuid import uuid4

import pytest

from streams.indexer.private_history import PrivateHistory
from tests.support.engine import MemoryEngine
from tests.support.postgres import Postgres
from tests.support.servers import PASSWORD, mariadb_server
from tests.support.worker import Worker
from tests.tasks.families.databases import TABLE, tasks_on


@pytest.fixture
def worker(tmp_path):
    return Worker(tmp_path)


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as started:
        yield started


@pytest.fixture
def postgres(worker, postgres_server):
    url = postgres_server.new_database().replace("test@", "")
    return tasks_on(worker, "postgresql", url=f"jdbc:{url}", username="test", password="unused")


@pytest.fixture(scope="session")
def mariadb():
    with mariadb_server() as started:
        yield started


@pytest.fixture
def mysql(worker, mariadb):
    name, url = f"t{uuid4().hex}", f"jdbc:mysql://127.0.0.1:{mariadb[0]}/"
    made = tasks_on(worker, "mysql", url=f"{url}{name}?useSSL=false", username="test", password=PASSWORD)
    made.outputs("Query", url=f"{url}?useSSL=false", sql=f"CREATE DATABASE {name}")
    return made


@pytest.fixture(params=["postgresql", "duckdb", "sqlite"])
def database(request, worker, tmp_path):
    if request.param == "postgresql":
        made = request.getfixturevalue("postgres")
    else:
        made = tasks_on(worker, request.param, url=f"jdbc:{request.param}:{tmp_path}/data/test.db")
    made.outputs("Queries", sql=TABLE)
    return made


@pytest.fixture
def alerting(tmp_path):
    """An engine with the history and the address that an alert needs."""
    with (
        MemoryEngine(tmp_path, kestra={"url": "https://flows.example.org/"}) as made,
        closing(PrivateHistory(made.log)) as made.installation.history,
    ):
        yield made
