import json

import click
import pytest
import yaml
from click.testing import CliRunner

from streams.cli.errors import explained
from streams.cli.schema import schema
from streams.cli.validate import validate
from streams.user_files.config import Config
from streams.user_files.flows import load_paths
from tests.support.sample_flows import CORE, flow, log, task

NO_DEFAULTS = Config(plugin_defaults=())


@pytest.fixture
def save(folder):
    def write(name, *flows):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(yaml.safe_dump_all(flows, sort_keys=False))

    return write


def run(*arguments):
    result = CliRunner().invoke(validate, arguments, catch_exceptions=False)
    return result.exit_code, result.output.splitlines()


def test_folders_are_searched_but_not_their_hidden_parts(save):
    save("flows/a.yaml", flow(id="a"), flow(id="b"))
    save("flows/deep/c.yml", flow(id="c"))
    save("flows/.github/ci.yml", {"on": "push"})
    save("flows/notes.txt", "not a flow")
    assert run("flows", "flows/a.yaml") == (0, ["3 valid flows, 0 errors, 0 warnings"])


def test_an_error_has_its_file_line_and_column(save):
    save("a.yaml", flow(log(levl="INFO")))
    assert run("a.yaml") == (
        2,
        [
            "a.yaml:7:3: error: tasks[say].levl: Log has no property `levl`; did you mean `level`?",
            "0 valid flows, 1 error, 0 warnings",
        ],
    )


def test_warnings_do_not_fail(save):
    save("a.yaml", flow(revision=3))
    save("b.yaml", flow())
    status, lines = run(".")
    assert status == 0
    assert lines[0].startswith("a.yaml:7:1: warning: revision")
    assert lines[1] == "b.yaml:1:1: warning: the flow `acme.data.demo` replaces the one in a.yaml"


def test_the_summary_ranks_types_by_flows_and_not_by_uses(save):
    many = [{"id": f"t{n}", "type": "acme.Rare"} for n in range(3)]
    common = {"id": "c", "type": "acme.Wanted"}
    save("a.yaml", flow(*many, common, id="a"), flow(common, id="b"))
    assert [line.split() for line in run("a.yaml", "--summary")[1][-3:-1]] == [
        ["2", "acme.Wanted"],
        ["1", "acme.Rare"],
    ]


def test_the_summary_names_the_flows_that_need_only_plugins(save):
    def using(*names, id):
        return flow(
            *({"id": f"t{n}", "type": f"io.kestra.plugin.{name}"} for n, name in enumerate(names)), id=id
        )

    save("a.yaml", using("mongodb.Find", "jdbc.arrowflight.Query", id="a"))
    save("b.yaml", using("mongodb.Bulk", id="b"))
    save("c.yaml", using("mongodb.Find", "ee.apps.Paid", id="c"))
    save("d.yaml", using("mongodb.Find", "core.log.Log", id="d"))  # It also lacks a message.
    lines = run(".", "--summary")[1]
    assert "`headrace plugins install io.kestra.plugin:plugin-mongodb`" in lines[0]
    assert [" ".join(line.split()) for line in lines[-7:-1]] == [
        "Flows that need only Java plugins to be installed: 2",
        "a.yaml: io.kestra.plugin:plugin-jdbc-arrow-flight io.kestra.plugin:plugin-mongodb",
        "b.yaml: io.kestra.plugin:plugin-mongodb",
        "Those plugins, for `headrace plugins install`, by the flows that need them:",
        "2 io.kestra.plugin:plugin-mongodb",
        "1 io.kestra.plugin:plugin-jdbc-arrow-flight",
    ]


def test_nothing_to_check_is_a_failure(folder):
    assert run(".")[0] == run("absent.yaml")[0] == 2
    (folder / "link.yaml").symlink_to("absent.yaml")
    assert run(".")[1][0].startswith("link.yaml:1:1: error: cannot be read")


def test_load_paths_applies_the_servers_defaults_and_warns_on_stderr(save, capsys):
    save("a.yaml", flow(task("log.Log"), revision=3))
    config = Config(plugin_defaults=[{"type": CORE + "log", "values": {"message": "set"}}])
    (loaded,) = load_paths(["a.yaml"], config)
    assert loaded.task("t").properties == {"message": "set"}
    printed = capsys.readouterr()
    assert (printed.out, "warning: revision" in printed.err) == ("", True)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (NO_DEFAULTS, "a.yaml:4:3: error: .*`message` is required"),
        (Config(plugin_defaults=[{}]), "pluginDefaults"),
    ],
)
def test_load_paths_raises_with_status_two(save, config, words):
    save("a.yaml", flow(task("log.Log")))
    with pytest.raises(click.ClickException, match=words) as raised, explained():
        load_paths(["a.yaml"], config)
    assert raised.value.exit_code == 2


def test_the_schema_has_the_installed_types():
    printed = json.loads(CliRunner().invoke(schema).output)
    assert {CORE + "flow.Dag", CORE + "kv.Set"} <= set(
        printed["definitions"]["task"]["properties"]["type"]["enum"]
    )


def test_a_word_that_would_not_do_what_it_says_is_reported(save):
    inside = [{"id": "t", "type": CORE + "debug.Return"}]
    block = {"id": "s", "type": CORE + "flow.Sequential", "delivery": "AT_MOST_ONCE", "tasks": inside}
    save("a.yaml", flow(block, id="a"), flow(id="b", concurrency={"limit": 1, "key": "inputs.who"}))
    printed = "\n".join(run("a.yaml")[1])
    assert "in one go can have a `delivery`" in printed and "every execution has this same `key`" in printed


def test_the_flows_that_use_more_than_kestras_language_are_named(save):
    keyed = {"limit": 1, "key": "{{ labels.x }}"}
    save("a.yaml", flow(id="a", pool="p", concurrency=keyed), flow(id="b", pool="p"), flow(id="c"))
    assert run("a.yaml", "--own-words")[1][:-1] == [
        "a.yaml: acme.data.a uses concurrency.key, pool",
        "a.yaml: acme.data.b uses pool",
    ]
    assert run("a.yaml", "--summary")[1][1:3] == ["     2  pool", "     1  concurrency.key"]
    save("b.yaml", flow({"id": "t", "type": "acme.Rare"}, id="d"))
    status, lines = run(".", "--json")
    found = json.loads("".join(lines))
    assert (status, found["valid"], len(found["errors"])) == (2, 3, 1)
    assert (found["missingTypes"], found["ownWords"]) == ({"acme.Rare": 1}, {"pool": 2, "concurrency.key": 1})
    assert found["beyondKestra"][1] == {
        "file": "a.yaml",
        "namespace": "acme.data",
        "id": "b",
        "words": ["pool"],
    }


def test_strict_fails_on_a_warning_which_github_shows_on_its_line(folder):
    script = "    message: |\n      fine\n      {{ inputs['100%'] }}\n"
    (folder / "a,b.yaml").write_text(
        f"id: a\nnamespace: b\ntasks:\n  - id: c\n    type: {CORE}log.Log\n{script}"
    )
    assert run("a,b.yaml")[0] == 0
    assert run("--strict", "--format", "github", "a,b.yaml") == (
        2,
        [
            "::warning file=a%2Cb.yaml,line=8,col=5::tasks[c].message: the flow has no input `100%25`",
            "1 valid flow, 0 errors, 1 warning",
        ],
    )
