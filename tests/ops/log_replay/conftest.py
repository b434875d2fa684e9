from base64 import b64encode
from contextlib import closing

import pytest

from streams.flow.loading.loader import load_flow
from streams.ops.log_replay.comparison import compare
from streams.ops.log_replay.export import WARNING, export
from streams.ops.log_replay.partition import ReplayInstallation
from streams.ops.log_replay.reading import StartPoint
from tests.ops.log_replay.flows import SECRET
from tests.support.command import called, save
from tests.support.engine import MINUTE, MemoryEngine, source_of
from tests.support.plugins import CALLS


@pytest.fixture
def engine(tmp_path):
    environ = {"SECRET_TOKEN": b64encode(SECRET.encode()).decode()}
    settings = {"keep_executions": 10 * MINUTE, "writable_topics": {"main": ["out*"]}}
    with MemoryEngine(tmp_path / "engine", 1, environ=environ, **settings) as engine:
        yield engine


@pytest.fixture
def past(engine):
    with closing(ReplayInstallation(engine.installation)) as past:
        yield past


@pytest.fixture
def run_test(tmp_path):
    def run(text, *flows):
        calls = CALLS.total()
        save(tmp_path / "tests/flows.yaml", *flows)
        (tmp_path / "tests/it.test.yaml").write_text(text)
        ended = called("test", tmp_path / "tests")
        assert CALLS.total() == calls
        return ended

    return run


@pytest.fixture
def exported(engine, run_test):
    """The test's text, once it has passed."""

    def check(execution_id, *flows):
        text = export(engine.installation, execution_id)
        assert WARNING not in text
        ended = run_test(text, *flows)
        assert ended.status == 0, ended.out + ended.err + text
        return text

    return check


@pytest.fixture
def compared(engine, past):
    def run(*flows, since=0, tenant="main"):
        calls, writes, files = CALLS.total(), engine.log.writes, set(engine.directory.rglob("*"))
        result = compare(past, [load_flow(source_of(each)) for each in flows], tenant, StartPoint(since))
        assert (CALLS.total(), engine.log.writes, set(engine.directory.rglob("*"))) == (calls, writes, files)
        return result

    return run
