import pytest

from tests.tasks.worker import Worker


@pytest.fixture
def worker(tmp_path):
    return Worker(tmp_path)
