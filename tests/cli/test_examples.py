from pathlib import Path

import pytest

from tests.cli.command import EXAMPLES, called, headrace

SAYS = {
    "hello.yaml": "say: Hello, world!",
    "scripts.yaml": "output wettest: Bergen",
    "retries.yaml": "SUCCESS   flaky",
    "loop.yaml": "output last: 144",
    "orders/pack.yaml": "Packed sample",
    "orders/report.yaml": "0 parcels",
}
TESTED_ELSEWHERE = {"approval.yaml", "orders/dispatch.yaml"}  # at a terminal, and below


def test_every_example_is_valid_and_tested():
    names = {file.relative_to(EXAMPLES).as_posix() for file in EXAMPLES.rglob("*.yaml")}
    assert names == SAYS.keys() | TESTED_ELSEWHERE
    assert called("validate", EXAMPLES).out == f"{len(names)} valid flows, 0 errors, 0 warnings\n"


@pytest.mark.parametrize("name", SAYS)
def test_an_example_runs(name):
    ended = headrace("run", EXAMPLES / name)
    assert (ended.status, ended.err) == (0, "")
    assert SAYS[name] in ended.out
    if name == "scripts.yaml":
        assert "Bergen,21" in Path(ended.out.partition("\nfile: ")[2].strip()).read_text()


def test_subflows_queue_and_a_triggered_flow_finishes():
    ended = headrace("run", EXAMPLES / "orders/dispatch.yaml", "--flows", EXAMPLES / "orders")
    assert (ended.status, ended.err) == (0, "")
    assert ended.out.count("QUEUED    examples.orders.pack") == 2
    assert ended.out.count("Packed") == 4
    assert "report/tell: 4 parcels are on their way" in ended.out
