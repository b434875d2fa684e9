from base64 import b64encode

import pytest

from tests.api.servers import Caller, MemoryServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    environ = {"SECRET_HOOK": b64encode(b"from-a-secret").decode()}
    with MemoryServer(tmp_path_factory.mktemp("server"), environ) as server:
        yield server


@pytest.fixture
def api(server):
    with Caller(server.url) as caller:
        yield caller
