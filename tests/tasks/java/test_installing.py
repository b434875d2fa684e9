"""`headrace plugins install` and its kin, and what is known of a Java type without a JVM."""

import hashlib
import shutil
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

import jsonschema
import pytest
import yaml

from streams.tasks import specs
from streams.tasks.java import jdk
from streams.tasks.java.folder import use_plugin_folder
from tests.support.command import called, save
from tests.support.java import SERVICES

CONCAT = "io.kestra.plugin.core.storage.Concat"


@pytest.fixture
def own(java, tmp_path):
    """A copy of the plugin folder, which a test may change."""
    use_plugin_folder(copy := shutil.copytree(java.path, tmp_path / "plugins", symlinks=True))
    return copy


@pytest.fixture
def no_java(monkeypatch):
    monkeypatch.setattr(jdk, "JAVA_MIN", 999)


@pytest.fixture
def repository(installed, serve, tmp_path):
    """Has version 2.0.0 of the plugin, and a damaged 3.0.0."""
    content, top = installed[1].read_bytes(), tmp_path / "maven" / "com/acme/plugin-acme"
    for version, served in (("2.0.0", content), ("3.0.0", content[:-1])):
        (top / version).mkdir(parents=True)
        (top / version / f"plugin-acme-{version}.jar").write_bytes(served)
        (top / version / f"plugin-acme-{version}.jar.sha1").write_text(hashlib.sha1(content).hexdigest())
    (top / "maven-metadata.xml").write_text(
        "<metadata><versioning><release>2.0.0</release></versioning></metadata>"
    )

    class Files(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path / "maven")

    return serve(Files)


def plugins(own, *words):
    return called("plugins", *words, "--plugin-dir", own)


def jars_in(folder):
    return [jar.name for jar in folder.glob("plugins/*/*.jar")]


def greeting(tmp_path, **properties):
    return save(tmp_path / "flow.yaml", {"tasks": [{"id": "t", "type": "com.acme.Greet", **properties}]})


def test_the_newest_release_is_fetched_and_replaces_another_version(own, repository):
    ended = plugins(own, "install", "com.acme:plugin-acme", "--repository", repository)
    assert (ended.status, jars_in(own)) == (0, ["plugin-acme-2.0.0.jar"])
    assert "Fetching plugin-acme-2.0.0.jar" in ended.err


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("com.acme:plugin-acme:3.0.0", "does not match its checksum"),
        ("com.acme:plugin-acme:4.0.0", "plugin-acme-4.0.0.jar from 127.0.0.1: 404"),
        ("com.acme:../plugin:1", "neither a jar's path nor GROUP:ARTIFACT[:VERSION]"),
        ("absent.jar", "there is no file absent.jar"),
    ],
)
def test_what_cannot_be_fetched_changes_nothing(own, repository, source, words):
    with_login = repository.replace("//", "//user:hunter2@")
    said = plugins(own, "install", source, "--repository", with_login).refusal()
    assert (words in said, "hunter2" in said) == (True, False)
    assert jars_in(own) == ["plugin-acme-1.0.0.jar"]


def test_a_jar_with_a_class_that_does_not_load_is_refused(own, tmp_path):
    with zipfile.ZipFile(jar := tmp_path / "plugin-acme-1.1.0.jar", "w") as archive:
        archive.writestr(SERVICES, "com.acme.Absent\n")
    said = plugins(own, "install", jar).refusal()
    assert "plugin-acme-1.1.0.jar does not load" in said
    assert "com.acme.Absent" in said
    assert jars_in(own) == ["plugin-acme-1.0.0.jar"]


def test_two_plugins_cannot_have_one_type(own, installed, tmp_path):
    twin = shutil.copy(installed[1], tmp_path / "twin.jar")
    assert "plugin-acme and twin both have com.acme.Greet" in plugins(own, "install", twin).refusal()


def test_a_missing_jdk_is_named_with_how_to_get_one(own, installed, no_java, worker):
    assert "apt-get install openjdk" in plugins(own, "install", installed[1]).refusal()
    assert "apt-get install openjdk" in worker.error("com.acme.Probe")


def test_a_folder_from_another_release_asks_for_an_install(own, worker):
    next(own.glob("runtime-*")).unlink()
    assert "run `headrace plugins install`" in worker.error("com.acme.Probe")


def test_a_plugin_is_uninstalled_by_its_name(own, tmp_path):
    assert "has plugin-acme" in plugins(own, "uninstall", "..").refusal()
    assert plugins(own, "uninstall", "plugin-acme").status == 0
    assert "unknown task type" in called("validate", greeting(tmp_path, name="Al"), "--plugin-dir", own).out


def test_python_wins_unless_java_is_preferred(own):
    def language():
        return plugins(own, "show", CONCAT, "--json").json["language"]

    assert language() == "Python"
    assert not any(spec.is_java for name, spec in specs().items() if name.startswith("io.kestra."))
    assert "No Java type" in plugins(own, "prefer", "com.nobody").refusal()
    plugins(own, "prefer", "io.kestra.plugin.core.storage.")
    assert language() == "Java"
    plugins(own, "prefer")
    assert language() == "Python"


def test_a_type_is_described_without_a_jvm(own, no_java):
    lines = [" ".join(line.split()) for line in plugins(own, "show", "acme.Greet").out.splitlines()]
    assert lines[:4] == ["com.acme.Greet (task, in Java)", "also com.acme.Hello", "", "Greets someone"]
    assert {"name text, required. Whom to greet", "times integer, default 1", "style {loud, suffix}"} < {
        *lines
    }
    assert specs()["com.acme.Ticks"].kind == "realtime trigger"


@pytest.mark.parametrize(
    ("properties", "words"),
    [
        ({"name": "Al", "times": "{{ 2 }}", "tone": "{{ inputs.tone }}", "marks": ["a"]}, "1 valid flow"),
        ({}, "`name` is required"),
        ({"name": "Al", "time": 2}, "did you mean `times`?"),
        ({"name": "Al", "times": "twice"}, "expected a whole number"),
        ({"name": "Al", "tone": "HOT"}, "expected one of WARM, COLD"),
        ({"name": "Al", "style": {"sufix": "{{ 1 }}"}}, "did you mean `suffix`?"),
        ({"name": "Al", "pool": "db"}, "the plugin's own `pool` would not get this value"),
    ],
)
def test_a_flow_is_checked_without_a_jvm(own, no_java, tmp_path, properties, words):
    assert words in called("validate", greeting(tmp_path, **properties), "--plugin-dir", own).out


@pytest.mark.parametrize(
    ("type", "used"),
    [("log.Fetch", "LogRepositoryInterface"), ("log.PurgeLogs", "ExecutionLogService")],
)
def test_a_type_that_needs_kestras_server_is_refused(own, no_java, tmp_path, type, used):
    plugins(own, "prefer", type := f"io.kestra.plugin.core.{type}")
    flow = save(tmp_path / "flow.yaml", {"tasks": [{"id": "t", "type": type}]})
    said = called("validate", flow, "--plugin-dir", own).out
    assert f"needs Kestra's own server or database: it uses {used}" in said


def test_the_editors_schema_has_the_type(own, no_java, tmp_path):
    is_valid = jsonschema.Draft7Validator(called("schema", "--plugin-dir", own).json).is_valid
    flow = partial(greeting, tmp_path, name="Al")
    assert is_valid(yaml.safe_load(flow(tone="COLD").read_text()))
    assert not is_valid(yaml.safe_load(flow(tone="HOT").read_text()))
