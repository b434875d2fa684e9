import pytest

from tests.support.api import Caller, MemoryServer
from tests.support.watching import topic  # noqa: F401


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MemoryServer(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def api(server):
    with Caller(server.url) as caller:
        yield caller
