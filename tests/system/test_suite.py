"""The suite's own rules: which tests are slow, what a missing program means, and where helpers live."""

import re
import subprocess
import sys

import pytest

from tests.support.shared import CHECKOUT
from tests.support.slow import ALONE, CLUSTERS, SLOW

TESTS = CHECKOUT / "tests"
NEEDS_KCAT = """
from tests.support import programs

def test_it(monkeypatch):
    monkeypatch.setattr(programs, "_find", lambda name: None)
    programs.program("kcat")
"""
NOTES_ITSELF = """
import time

def {0}():
    for sign in "+-":
        with open("notes", "a") as notes:
            print(sign + "{0}", file=notes)
        time.sleep(0.1)
"""


@pytest.fixture
def run(tmp_path):
    """Runs pytest on a project with one quick test and two slow ones, and returns what it prints."""
    files = {"test_quick.py": NEEDS_KCAT, "benchmarks/test_short.py": "def test_it(): pass"}
    files["ui/test_long.py"] = "def test_it(): pass"
    for name, text in files.items():
        (file := tmp_path / "tests" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    (tmp_path / "pytest.ini").write_text(f"[pytest]\ntestpaths = tests\npythonpath = '{CHECKOUT}'")
    command = [sys.executable, "-m", "pytest", "-v", "-ra", "--disable-plugin-autoload"]
    return lambda *words: (
        subprocess.run(
            [*command, "-p", "tests.support.selection", *words], cwd=tmp_path, capture_output=True, text=True
        ).stdout
    )


def outcomes(printed):
    return re.findall(r"test_(\w+)\.py::test_it ([A-Z]+)", printed)


def test_a_quick_run_leaves_out_slow_tests_and_names_a_missing_program(run):
    printed = run()
    assert outcomes(printed) == [("quick", "SKIPPED")]
    assert "kcat is not installed" in printed


def test_all_runs_the_longest_first_and_fails_for_a_missing_program(run):
    assert outcomes(run("--all")) == [("long", "PASSED"), ("short", "PASSED"), ("quick", "FAILED")]


def test_a_slow_test_runs_if_its_path_is_given(run):
    assert outcomes(run("tests/ui/test_long.py")) == [("long", "PASSED")]


def test_clusters_share_a_worker_and_the_chaos_run_has_the_machine_to_itself(run, tmp_path):
    path, _, name = ALONE.partition("::")
    for each in (*CLUSTERS, "tests/test_a.py", "tests/test_b.py"):
        (tmp_path / each).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / each).write_text(NOTES_ITSELF.format(name if each == path else "test_it"))
    printed = run("--all", "-p", "xdist.plugin", "-n", "2", "--no-loadscope-reorder", "-k", "not quick")
    workers = [re.search(rf"\[(gw\d)\].* PASSED {each}", printed)[1] for each in CLUSTERS]
    assert len(set(workers)) == 1
    notes = (tmp_path / "notes").read_text().split()
    place = notes.index(f"+{name}")
    assert (notes[place + 1], notes[:place].count("+test_it")) == (f"-{name}", place / 2)


def test_every_row_of_slow_tests_names_something():
    def exists(row):
        path, _, name = row.partition("[")[0].partition("::")
        return any(not name or f"def {name}" in file.read_text() for file in TESTS.glob(path))

    assert [row for row in (*SLOW, *CLUSTERS, ALONE) if not exists(row.removeprefix("tests/"))] == []


def test_helpers_are_never_imported_from_a_test_module_or_a_conftest():
    borrowed = re.compile(r"^from tests[\w.]*\.(test_\w+|conftest) import", re.MULTILINE)
    assert [file for file in TESTS.rglob("*.py") if borrowed.search(file.read_text())] == []
