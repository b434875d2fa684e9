from contextlib import ExitStack, closing

import pytest

from streams.history import History
from streams.runtime.kafka.log import KafkaLog
from tests.history.kafka import create_topics
from tests.support.postgres import Postgres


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
def log(cluster):
    with closing(KafkaLog(cluster)) as log:
        create_topics(log)
        yield log
