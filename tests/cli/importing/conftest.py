import pytest

from tests.support.api import Caller, MemoryServer
from tests.support.kestra_server import FakeKestra


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MemoryServer(tmp_path_factory.mktemp("server"), retain=True) as server:
        yield server


@pytest.fixture
def api(server, monkeypatch):
    with Caller(server.url) as api:
        monkeypatch.setenv("HEADRACE_SERVER", server.url)
        monkeypatch.setenv("HEADRACE_TENANT", api.tenant)
        yield api


@pytest.fixture
def kestra(request, monkeypatch):
    with FakeKestra(getattr(request, "param", "1.3.0")).serving() as kestra:
        monkeypatch.setenv("HEADRACE_FROM", kestra.url)
        yield kestra
