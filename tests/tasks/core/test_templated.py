"""`TemplatedTask`, on a whole engine."""

import base64

import pytest

from streams.flow.problems import FlowError
from tests.support.waiting import read_all

CORE = "io.kestra.plugin.core."


@pytest.fixture
def engine(make_engine):
    return make_engine(environ={"SECRET_WORD": base64.b64encode(b"swordfish").decode()})


def run(engine, spec, **modifiers):
    """A worker's task comes first, so that the job may be one of a chain."""
    tasks = [
        {"id": "before", "type": "Write", "content": "x"},
        {"id": "a", "type": f"{CORE}templating.TemplatedTask", "spec": spec, **modifiers},
    ]
    variables = {"core": CORE, "n": 7, "spec": f"type: {CORE}debug.Return\nformat: '{{{{ flow.id }}}}'"}
    return engine.run({"variables": variables, "tasks": tasks})


@pytest.mark.parametrize(
    ("spec", "outputs"),
    [
        ("type: {{ vars.core }}debug.Return\nformat: {{ vars.n }}.10", {"value": "7.10"}),
        ("type: {{ vars.core }}output.OutputValues\nvalues: {a: [{{ vars.n }}]}", {"values": {"a": [7]}}),
        ("id: x\ntype: {{ vars.core }}storage.Size\nuri: {{ outputs.before.uri }}", {"size": 1}),
        ("type: {{ vars.core }}flow.Sleep\nduration: PT0.01S", {}),
        ("{{ vars.spec }}", {"value": "flow"}),
        (f"type: {CORE}debug.Return\nformat: '{{% raw %}}{{{{ vars.n }}}}{{% endraw %}}'", {"value": "7"}),
    ],
)
def test_the_written_task_gives_its_outputs(engine, spec, outputs):
    done = run(engine, spec).run("a")
    assert (done.get("error"), done["outputs"]) == (None, outputs)


def test_a_script_runs_with_its_own_variables(engine):
    spec = f"""
    type: io.kestra.plugin.scripts.shell.Commands
    taskRunner: {{type: {CORE}runner.Process}}
    commands: ["echo {{{{ vars.n }}}} > {{% raw %}}{{{{ outputDir }}}}{{% endraw %}}/n.txt", "exit 3"]
    """
    done = run(engine, spec).run("a")
    assert (done["state"]["current"], done["outputs"]["exitCode"]) == ("FAILED", 3)
    assert list(done["outputs"]["outputFiles"]) == ["n.txt"]


def test_a_log_has_its_level_and_hides_secrets(engine):
    done = run(engine, f"type: {CORE}log.Log\nlevel: WARN\nmessage: it is {{{{ secret('WORD') }}}}")
    [(level, line)] = engine.lines(done["id"])
    assert (level, engine.installation.vault("main").reveal(line)) == ("WARN", "it is ******")
    assert run(engine, f"type: {CORE}debug.Return\nformat: {{{{ secret('WORD') }}}}").state == "SUCCESS"
    assert not any(b"swordfish" in (each.value or b"") for each in read_all(engine.log, "execution-command"))


def test_a_sleep_obeys_the_timeout(engine):
    assert (
        "Timeout"
        in run(engine, f"type: {CORE}flow.Sleep\nduration: PT1H", timeout="PT0.1S").run("a")["error"]
    )


def test_a_failure_is_the_tasks_own(engine):
    assert run(engine, f"type: {CORE}execution.Fail\nerrorMessage: no").run("a")["error"] == "no"


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        ("type: CORElog.Logg\nmessage: x", "did you mean `io.kestra.plugin.core.log.Log`"),
        ("type: CORElog.Log\nmesage: x", "did you mean `message`"),
        ("type: CORElog.Log\nmessage: x\nmessage: y", "duplicate key `message`"),
        ("type: CORElog.Log\nmessage: x\nrunIf: 'false'", "set it on the TemplatedTask"),
        ("type: COREflow.Pause", "cannot run io.kestra.plugin.core.flow.Pause"),
        ("type: COREtemplating.TemplatedTask\nspec: '{type: COREexecution.Fail}'", "cannot run"),
        ("type: headrace.Emit\ntopic: t\nvalue: v", "cannot run headrace.Emit"),
        ("message: x", "needs a `type`"),
        ("- type: CORElog.Log", "must be one task"),
        ("type: [", "not valid YAML"),
    ],
)
def test_a_bad_spec_is_refused_as_soon_as_it_is_known(engine, spec, error):
    with pytest.raises(FlowError, match=error):
        run(engine, spec.replace("CORE", CORE))
    assert error in run(engine, "{{ '' }}" + spec.replace("CORE", CORE)).run("a")["error"]
