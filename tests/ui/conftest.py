import pytest

from tests.support.api import Caller, MemoryServer
from tests.support.watching import topic  # noqa: F401
from tests.ui.browser import chromium, tab


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MemoryServer(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def api(server):
    with Caller(server.url) as caller:
        yield caller


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running in this thread, which the tests of other files must not meet."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, server):
    with tab(browser, server.url) as page:
        yield page


@pytest.fixture
def visit(page, api):
    """Opens a path in the test's tenant, or the page of an execution."""

    def visit(target, rest=""):
        if not isinstance(target, str):
            target = f"executions/{target['namespace']}/{target['flowId']}/{target['id']}"
        page.goto(f"/ui/{api.tenant}/{target}{rest}")

    return visit
