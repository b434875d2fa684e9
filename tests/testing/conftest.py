import pytest

from tests.testing.suites import run_suite


@pytest.fixture
def passes(tmp_path):
    def check(case, *flows):
        ended = run_suite(tmp_path, case, *flows)
        assert (ended.status, ended.out) == (0, "passed  test.flow: it\n1 passed, 0 failed\n"), ended.err

    return check


@pytest.fixture
def fails(tmp_path):
    """Gives what is said about the failure."""

    def check(case, *flows):
        ended = run_suite(tmp_path, case, *flows)
        assert ended.status == 1, ended
        return ended.out

    return check
