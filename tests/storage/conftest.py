import pytest

from streams.storage import Files


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "storage")
