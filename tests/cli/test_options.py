import base64
import re

import click
import pytest

from streams.cli.main import main
from streams.cli.options.kafka import kafka_options
from streams.runtime.errors import SetupError
from streams.server.settings.kafka import KafkaSettings
from tests.support.command import HELLO, called
from tests.support.shared import CHECKOUT

NOWHERE = ["--kafka", "127.0.0.1:1"]


def every_command(command=main, path=()):
    if not isinstance(command, click.Group):
        yield path, command
        return
    for name in command.list_commands(None):
        yield from every_command(command.get_command(None, name), (*path, name))


def test_every_option_is_a_variable_and_in_the_manual():
    manual = (CHECKOUT / "docs/reference/cli.md").read_text()
    for path, command in every_command():
        assert re.search(rf"[` ]{path[0]}[` ]", manual), f"cli.md lacks {path[0]}"
        for option in (each for each in command.params if isinstance(each, click.Option)):
            name = max(option.opts, key=len)
            assert option.envvar == "HEADRACE_" + name[2:].upper().replace("-", "_")
            assert re.search(rf"{name}(?![\w-])", manual), f"cli.md lacks {name}"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["serve", "worker"], "Missing option '--kafka'"),
        (["serve", "cook", *NOWHERE], "'cook' is not one of"),
        (["serve", "worker", *NOWHERE, "--keep-jobs", "P1M"], "no weeks, months or years"),
        (["serve", "worker", *NOWHERE, "--lease", "PT1S"], "at least PT2S"),
        (["serve", "worker", *NOWHERE, "--encryption-key", "short"], "key 1 of HEADRACE_ENCRYPTION_KEY"),
        (["serve", "worker", *NOWHERE, "--secrets-dir", "."], "has secrets, and no key"),
        (["serve", "api", *NOWHERE, "--host", "0.0.0.0"], "without credentials"),
        (["dev", "--memory", *NOWHERE], "not both"),
        (["topics", "check", *NOWHERE, "--prefix", "a b"], "only letters"),
        (["topics", "check", *NOWHERE, "--kafka-property", "acks=1"], "acks cannot be set"),
        (["topics", "check", *NOWHERE, "--kafka-property", "colour=red"], 'property: "colour"'),
        (
            ["topics", "check", *NOWHERE, "--kafka-config", HELLO],
            "hello.yaml:1: expected a librdkafka property",
        ),
        (["run", HELLO, "-i", "name"], "'name' is not KEY=VALUE"),
        (["validate", HELLO, "--config", HELLO], "unknown field `id`"),
        (["validate", HELLO, "--plugins", "absent_module"], "absent_module cannot be loaded"),
        (["skip", "add", "flow", "nodot", *NOWHERE], "NAMESPACE.FLOW"),
        (["history", "migrate", "--history", "mysql://x"], "must be sqlite"),
        (["execution", "show", "../flows"], "not the id of an execution"),
        (["flow", "list", "--server", "http://me:hush@127.0.0.1:1"], "Cannot reach http://127.0.0.1:1"),
        (["eval", "{{ absent }}"], "absent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_use_is_named(words, cause):
    assert cause in called(*words).refusal()


@pytest.mark.parametrize("text", ["", "a=b 'c=d e'"])
def test_kafkas_variables_mean_the_same_without_a_command(monkeypatch, text):
    """`streams.events` reads them in this way."""
    command = click.command()(kafka_options(required=False)(lambda kafka: kafka))
    own = {"HEADRACE_PREFIX": "mine.", "HEADRACE_KAFKA_CONFIG": str(HELLO)}
    for option in command.params:
        monkeypatch.setenv(option.envvar, text and own.get(option.envvar, text))
    assert KafkaSettings.from_environment() == command.main([], standalone_mode=False)


@pytest.mark.parametrize(
    ("name", "text"), [("PREFIX", "a b"), ("KAFKA_PROPERTY", "acks"), ("KAFKA_PROPERTY", "a='b")]
)
def test_a_bad_variable_of_kafkas_is_named_without_a_command(monkeypatch, name, text):
    monkeypatch.setenv(f"HEADRACE_{name}", text)
    with pytest.raises(SetupError, match=f"HEADRACE_{name} is wrong"):
        KafkaSettings.from_environment()


def test_eval_prints_the_text_and_nothing_more(folder):
    (folder / "vars.json").write_text('{"order": {"items": [3, 4]}, "big": 1e3, "smile": "\\ud83d\\ude00"}')
    env = {"SECRET_WORD": base64.b64encode(b"open").decode(), "HEADRACE_VARS": "vars.json"}
    template = "-{{ order | jq('.items | add') | first }} {{ secret('WORD') }} {{ big }} {{ smile }}"
    assert called("eval", template, env=env) == (0, "-7 open 1000.0 😀", "")


def test_eval_reads_yaml_as_a_flow_is_read(folder):
    (folder / "vars.yaml").write_text("at: 12:30\nday: 2030-01-14\non: 1")
    assert called("eval", "{{ at }} {{ day }} {{ on }}", "--vars", "vars.yaml").out == "12:30 2030-01-14 1"


def test_a_pattern_of_topics_that_no_acl_could_grant_is_refused(folder):
    (folder / "config.yaml").write_text("writableTopics: {main: ['*-out']}")
    assert "its start and `*`" in called("topics", "acls", "--config", "config.yaml").refusal()
