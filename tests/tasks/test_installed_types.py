"""`headrace plugins`, the types that real flows use, and the page that shows how to write one."""

import re
import shlex
import subprocess
import sys

import pytest

from streams.flow.grammar.json_schema import flow_schema
from streams.flow.grammar.meanings import meaning_of, meanings
from streams.flow.loading.loader import load, load_flow
from streams.tasks import specs
from tests.support.command import called, headrace
from tests.support.shared import CHECKOUT

SCRIPT = "taskRunner containerImage env outputFiles inputFiles beforeCommands namespaceFiles"
IN_USE = {
    "scripts.python.Script": f"script dependencies {SCRIPT}",
    "scripts.python.Commands": f"commands dependencies {SCRIPT}",
    "scripts.shell.Script": f"script targetOS {SCRIPT}",
    "scripts.shell.Commands": f"commands targetOS {SCRIPT}",
    "scripts.node.Script": f"script {SCRIPT}",
    "scripts.node.Commands": f"commands {SCRIPT}",
    "dbt.cli.DbtCLI": f"commands profiles projectDir {SCRIPT}",
    "core.http.Request": "uri method headers contentType body options formData",
    "core.http.Download": "uri saveAs options method contentType headers",
    "core.kv.Set": "key value kvType ttl",
    "core.kv.Get": "key errorOnMissing",
    "core.kv.PurgeKV": "expiredOnly namespaces includeChildNamespaces",
    "core.storage.Write": "content extension",
    "core.storage.Concat": "files extension",
    "core.execution.PurgeExecutions": "endDate states purgeLog purgeExecution purgeMetric purgeStorage",
    "core.log.PurgeLogs": "startDate endDate",
    "core.namespace.UploadFiles": "namespace files conflict destination",
    "core.namespace.DeleteFiles": "namespace files",
}


@pytest.mark.parametrize("name", IN_USE)
def test_a_type_that_flows_use_has_their_properties(name):
    spec = specs()[f"io.kestra.plugin.{name}"]
    assert set(IN_USE[name].split()) <= {*spec.properties, *spec.ignored}


PRINT_UNLISTED_MODULES = """
import importlib, pkgutil
import streams.tasks
from streams.tasks.installed import _plugins

streams.tasks.load_plugins([])
listed = set(_plugins)
for module in pkgutil.walk_packages(streams.tasks.__path__, "streams.tasks."):
    importlib.import_module(module.name)
unlisted = {_plugins[name].function.__module__ for name in _plugins.keys() - listed}
print(*sorted(f'"{each.removeprefix("streams.tasks.")}"' for each in unlisted), sep=", ", end="")
"""


def test_every_module_that_defines_a_type_is_listed():
    # It runs in a new process, since other tests import such modules themselves.
    unlisted = subprocess.check_output([sys.executable, "-c", PRINT_UNLISTED_MODULES], text=True)
    assert not unlisted, (
        f"Add {unlisted} to MODULES in streams/tasks/built_in.py, or no flow can use its types"
    )


HTTP = "type: io.kestra.plugin.core.http.{}, uri: 'http://127.0.0.1', "
REQUEST = HTTP.format("Request")
TOKEN = "auth: {type: BEARER, token: '{{ secret(\"T\") }}'}"


def source_with(properties):
    if ".Trigger" not in properties:
        return f"{{id: a, namespace: b, tasks: [{{id: c, {properties}}}]}}"
    return source_with(REQUEST)[:-1] + f", triggers: [{{id: d, {properties}}}]}}"


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ("type: io.kestra.plugin.kafka.Consume, properties: {a: b}, valueDeserializer: PROTOBUF", "PROTOBUF"),
        (REQUEST + "options: {followRedirects: maybe}", "expected true or false"),
        (REQUEST + f"options: {{{TOKEN}, proxy: {{type: SOCKS}}}}", 'got "SOCKS"'),
        (REQUEST + f"options: {{{TOKEN}, alowFailed: true}}", "did you mean `allowFailed`?"),
        (REQUEST + "body: a, formData: {b: '{{ c }}'}", "not both"),
        (HTTP.format("Trigger") + "body: a, formData: {b: c}", "not both"),
    ],
)
def test_a_literal_that_cannot_work_is_refused_unless_it_is_deployed_already(properties, cause):
    [problem] = load(source_with(properties), specs=specs()).problems
    assert problem.severity == "error" and cause in problem.text
    assert load_flow(source_with(properties)).id == "a"


def test_what_a_template_decides_is_left_for_the_run():
    properties = f"options: {{{TOKEN}, allowFailed: '{{{{ a }}}}'}}, body: '{{{{ b }}}}', formData: {{c: d}}"
    assert not load(source_with(REQUEST + properties), specs=specs()).problems


def offered(schema, place):
    """Yields each type and each property of a schema, as its place and its description."""
    if "if" in schema:
        place, schema = (schema["if"]["properties"]["type"]["enum"][0],), schema["then"]
        yield place, schema.get("description")
    for name, each in schema.get("properties", {}).items():
        yield (*place, name), each.get("description")
        yield from offered(each, (*place, name))
    for name, each in schema.get("definitions", {}).items():
        yield from offered(each, (name,))
    for each in (*schema.get("allOf", ()), schema.get("items"), schema.get("additionalProperties")):
        yield from offered(each, place) if isinstance(each, dict) else ()


def test_the_editor_describes_every_type_and_property_and_no_description_is_spare():
    built_in = {name: spec for name, spec in specs().items() if name.startswith(("io.kestra.", "headrace."))}
    described = dict(offered(flow_schema(built_in), ("flow",)))
    assert len(described) > 5000 and [place for place, text in described.items() if not text] == []
    used = {(place[-1], text) for place, text in described.items()}
    assert [key for key, text in meanings().items() if (key[1], text) not in used] == []


def test_the_nearest_place_says_what_a_name_means():
    assert meaning_of("io.kestra.plugin.email.MailSend", "from") == "The sender's address."
    assert meaning_of("io.kestra.plugin.fs.sftp.List", "from") == "The path on the server."
    assert meaning_of("io.kestra.plugin.fs.sftp.Upload", "from") == "The stored file or files to send."
    assert meaning_of("com.example.email.Send", "from") == ""
    assert "The sender's address." in called("plugins", "show", "email.MailSend").out


def test_every_type_is_listed_shown_and_in_the_schema():
    listed, schema = called("plugins", "list", "--json").json, str(flow_schema(specs()))
    assert {each["type"] for each in listed} == {spec.type for spec in specs().values()}
    for each in listed:
        shown = called("plugins", "show", each["type"]).out
        assert each["type"] in schema and all(f"  {name} " in shown for name in each["properties"])


def test_show_takes_the_end_of_a_name_and_says_what_is_wrong_with_one():
    assert re.search(r"\n  uri +text, required\. The", called("plugins", "show", "http.request").out)
    assert "could be any of" in called("plugins", "show", "Script").refusal()
    assert (
        "Did you mean io.kestra.plugin.core.http.Request?"
        in called("plugins", "show", "http.Requst").refusal()
    )


def test_the_page_on_plugins_works_as_written(tmp_path, monkeypatch):
    page = (CHECKOUT / "docs/guides/plugins.md").read_text()
    for name, text in re.findall(r"this as `(\S+)`.*\n\n```\w+\n((?s:.*?))```", page):
        (tmp_path / name).write_text(text)
    assert len((tmp_path / "acme.py").read_text().splitlines()) <= 10
    monkeypatch.chdir(tmp_path)
    run, show = (headrace(*shlex.split(words)) for words in re.findall(r"^headrace (.*)", page, re.MULTILINE))
    assert "output words: 3" in run.out and re.search(r"minWords +integer, default 1", show.out)
    only_ours = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "streams.testing.plugin_fixture"}
    assert b"1 passed" in subprocess.check_output([sys.executable, "-m", "pytest"], env=only_ours)


@pytest.mark.parametrize(
    ("type_", "properties", "error"),
    [
        (
            "scripts.shell.Script",
            "taskRunner: {type: io.kestra.plugin.core.runner.Proces}",
            "mean `.*Process`",
        ),
        ("scripts.shell.Script", "taskRunner: {type: docker}", "mean `.*docker.Docker`"),
        ("scripts.shell.Script", "taskRunner: {type: io.kestra.plugin.ee.aws.runner.Batch}", "use one of"),
        ("scripts.shell.Script", """taskRunner: '{"type": "acme.Batch"}'""", "acme.Batch is not available"),
        ("scripts.shell.Script", "docker: {pullPolicy: NEVR}", "mean `NEVER`"),
        ("serdes.csv.CsvToIon", "charset: UTF-9", "mean `UTF-8`"),
        ("serdes.json.IonToJson", "timeZoneId: Europe/Pariss", "unknown time zone"),
        ("core.storage.Reverse", "charset: zlib", "not a known charset"),
    ],
)
def test_what_a_worker_lacks_is_refused_before_a_run(type_, properties, error):
    needed = "script" if type_.startswith("scripts") else "from"
    task = f"{{id: a, type: io.kestra.plugin.{type_}, {needed}: x, {properties}}}"
    [problem] = load(f"{{id: f, namespace: n, tasks: [{task}]}}", specs=specs()).errors
    assert re.search(error, problem.text)
