import pytest

from tests.triggers.watching import WatchingEngine


@pytest.fixture
def engine(tmp_path):
    with WatchingEngine(
        tmp_path, environ={"SECRET_TOKEN": "aHVudGVyMi1odW50ZXIy"}
    ) as made:  # hunter2-hunter2
        yield made
