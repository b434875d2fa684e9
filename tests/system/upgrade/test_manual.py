"""What a release's manual shows, and needs no server for, still works."""

import json
import re
import shlex
import shutil

import click
import pytest
import yaml

from streams.cli.main import main
from tests.support.command import called
from tests.support.manual import Shell

PLUGINS = "-p streams.testing.plugin_fixture -p streams.testing.flow_tests_fixture"
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest {PLUGINS}"
EXAMPLES = {
    "scripts.yaml": "output wettest: Bergen",
    "loop.yaml": "output last: 144",
    "data/fan_out_files.yaml": "output rows: 10",
}


@pytest.fixture
def shell(release, tmp_path):
    shutil.copytree(release.folder / "examples", tmp_path / "examples")
    return Shell(tmp_path)


def test_every_command_line_parses(manual, shell, monkeypatch):
    """This covers those that cannot be run here, too."""
    for name in ("order.json", "count.yaml", "acme.py", "incident.test.yaml", "headrace.gz", "flows/a.yaml"):
        shell.save(name, "{}")
    monkeypatch.chdir(shell.folder)
    monkeypatch.setenv("HEADRACE_KAFKA", "127.0.0.1:9092")
    commands = [each.replace(" --plugins acme", "") for each in manual.commands()]  # which would be imported
    assert len(commands) > 30
    for text in commands:
        command, words = main, shlex.split(text)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, text
        command.make_context(text, words)


def test_its_examples_are_valid_and_pass_their_tests(shell):
    assert re.fullmatch(r"\d+ valid flows, 0 errors, 0 warnings\n", shell("headrace validate examples"))
    assert "passed" in shell("headrace test examples")


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(shell, name):
    assert EXAMPLES[name] in shell(f"headrace run examples/{name}")


def test_the_commands_that_need_no_server(manual, shell):
    ran = shell(manual.block("cli", "headrace run"))
    assert "Hello, Ada!" in ran and "4 parcels are on their way" in ran
    shell.save("order.json", json.dumps({"order": {"items": [1, 2, 3]}}))
    assert shell(manual.block("cli", "headrace eval")) == "3"
    users = shell(manual.line("helm", "topics acls").removesuffix("| kubectl apply -f -"))
    assert {each["kind"] for each in yaml.safe_load_all(users) if each} == {"KafkaUser"}


def test_its_flows_and_settings(manual, shell):
    shell.save("config.yaml", manual.block("cli", "pluginDefaults"))
    shell.save("greet.yaml", manual.block("flows", "id: greet"))
    assert "Hello, Grace" in shell("headrace run greet.yaml --config config.yaml")

    head = {"id": "flow", "namespace": "manual", "inputs": [{"id": "orders", "type": "FILE"}]}
    count = head | {"tasks": yaml.safe_load(manual.block("tasks", "id: count"))}
    shell.save("count.yaml", yaml.safe_dump(count))
    shell.save("orders.csv", "b\na\n")
    [run] = json.loads(shell("headrace run count.yaml -i orders=orders.csv --json"))["taskRunList"]
    assert (run["outputs"]["vars"], [*run["outputs"]["outputFiles"]]) == ({"rows": 2}, ["sorted.txt"])

    query = head | {"tasks": yaml.safe_load(manual.block("families", "postgresql.Query"))}
    query["inputs"] = [{"id": "country", "type": "STRING"}]
    shell.save(
        "query.yaml", yaml.safe_dump(query | yaml.safe_load(manual.block("triggers", "RealtimeTrigger")))
    )
    assert called("validate", shell.folder / "query.yaml").out == "1 valid flow, 0 errors, 0 warnings\n"


def test_its_plugin_and_its_flow_tests(manual, shell):
    shell.save("acme.py", manual.block("plugins", "@task"))
    shell.save("count.yaml", manual.block("plugins", "id: count\nnamespace"))
    ran = shell(manual.block("plugins", "headrace run"))
    assert "output words: 3" in ran and re.search(r"minWords +integer, default 1", ran)

    shell.save("test_acme.py", manual.block("plugins", "def test_"))
    shell.save("test_flows.py", manual.block("testing", "def test_"))
    shell.save("flows/billing.yaml", manual.block("testing", "id: billing"))
    shell.save("tests/flows/billing.test.yaml", manual.block("testing", "flow: shop.billing"))
    assert "2 passed" in shell(PYTEST)
