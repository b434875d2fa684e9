from uuid import uuid4

import pytest

from streams.storage import Files


@pytest.fixture(scope="session")
def bucket(seaweed):
    return seaweed.new_bucket()


@pytest.fixture
def s3_url(seaweed, bucket, monkeypatch):
    for name, value in seaweed.environ.items():
        monkeypatch.setenv(name, value)
    return f"s3://{bucket}/some/{uuid4().hex}"


@pytest.fixture(params=["folder", "s3"])
def files(request, tmp_path):
    """Every test that takes this is the contract of both backends."""
    return Files(request.getfixturevalue("s3_url") if request.param == "s3" else tmp_path / "storage")
