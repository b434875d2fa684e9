"""A pytest plugin that decides which tests run, in what order, and what a missing program means."""

import fcntl
import re
from collections import Counter
from pathlib import Path

import pytest
from xdist.scheduler import LoadFileScheduling

from tests.support.programs import MissingProgram
from tests.support.slow import ALONE, CLUSTERS, SLOW

_PATTERNS = {row: re.compile(".*".join(map(re.escape, f"tests/{row}".split("*")))) for row in SLOW}


def row_of(test_id):
    """Returns the test's row in the table of slow tests, or None if it is quick."""
    return next((row for row, pattern in _PATTERNS.items() if pattern.match(test_id)), None)


def pytest_addoption(parser):
    parser.addoption(
        "--all", action="store_true", help="add the slow tests, and fail a test whose program is missing"
    )


def _leaves_out_slow_tests(config):
    return not config.getoption("all") and config.args_source is not pytest.Config.ArgsSource.ARGS


def pytest_report_header(config):
    if _leaves_out_slow_tests(config):
        return "The slow tests (tests/support/slow.py) are left out. Add --all, or name them by path."
    return None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    rows = {item: row_of(item.nodeid) for item in items}
    if _leaves_out_slow_tests(config):
        config.hook.pytest_deselected(items=[item for item in items if rows[item]])
        items[:] = [item for item in items if not rows[item]]
        return
    # A worker takes a whole file at a time, so a long file that came last would leave the others idle.
    seconds = Counter()
    for path, row in {(item.path, row) for item, row in rows.items() if row}:
        seconds[path] += SLOW[row]
    items.sort(key=lambda item: (-seconds[item.path], item.path))


class ByFile(LoadFileScheduling):
    """A worker takes a whole file at a time, and the files that run clusters count as one."""

    def _split_scope(self, nodeid):
        return "clusters" if nodeid.startswith(CLUSTERS) else super()._split_scope(nodeid)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    return ByFile(config, log)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # The wait must not count towards the test's timeout.
def pytest_runtest_protocol(item):
    if not hasattr(item.config, "workerinput"):
        return (yield)
    shared = Path(item.config.option.basetemp).parent
    with (shared / "running.lock").open("w") as running:
        with (shared / "turn.lock").open("w") as turn:  # No test overtakes one that waits to be alone.
            fcntl.flock(turn, fcntl.LOCK_EX)
            fcntl.flock(running, fcntl.LOCK_EX if item.nodeid.startswith(ALONE) else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            fcntl.flock(running, fcntl.LOCK_UN)  # A process that the test has forked may still have the file.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(MissingProgram) and not item.config.getoption("all"):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), None, str(call.excinfo.value))
    return report
