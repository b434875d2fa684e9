"""An execution as a test: it passes, it has no secret, and an edit that matters fails it."""

from base64 import b64encode

import pytest
import yaml

from streams.engine.records.commands import Kill, Restart, Resume, Revive
from streams.engine.records.flows import SetSkip, SkipEntry
from streams.engine.records.rows import Origin
from streams.ops.log_replay.export import WARNING, Unexportable, export
from tests.ops.log_replay.flows import ORDERS, PAUSED, SECRET, edit
from tests.support.engine import HOUR, MINUTE, MemoryEngine


def test_it_reads_like_one_written_by_hand(engine, exported):
    [test] = yaml.safe_load(exported(engine.run(ORDERS, inputs={"amount": 250})["id"], ORDERS))["tests"]
    sql = "UPDATE accounts SET due = 250"
    assert test.keys() == {"name", "now", "executionId", "inputs", "stubs", "follow", "expect"}
    assert test["stubs"] == {"charge": {"state": "SUCCESS", "outputs": {"value": sql}}}
    assert test["expect"]["outputs"] == {"charged": sql}
    assert test["expect"]["tasks"]["charge"]["properties"] == {"value": sql}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (">= 100", ">= 300", "tasks.flag"),
        ("SET due", "SET paid", "tasks.charge.properties.value"),
        ("Large", "Big", "tasks.flag.logs"),
        ("outputs.charge.value", "inputs.amount", "outputs.charged"),
        ("test.Echo, value", "test.Shout, text", "tasks.charge.type"),
        ("test.Echo,", "test.Echo, size: 3,", "tasks.charge.properties.size"),
        ("tasks:", "tasks:\n  - {id: more, type: Log, message: x}", "tasks.more"),
        ("tasks:", "tasks:\n  - {id: more, type: test.Echo}", "the task `more` has no stub"),
    ],
)
def test_an_edit_that_changes_what_the_flow_does_fails_it(old, new, cause, engine, exported, run_test):
    text = exported(engine.run(ORDERS, inputs={"amount": 250})["id"], ORDERS)
    assert run_test(text, edit(ORDERS, ">= 100", "> 99")).status == 0
    ended = run_test(text, edit(ORDERS, old, new))
    assert ended.status == 1
    assert cause in ended.out


def test_no_secret_is_in_it(engine, exported):
    flow = """
    inputs: [{id: password, type: SECRET}]
    tasks:
      - {id: plain, type: test.Echo, value: "Bearer {{ secret('TOKEN') }}"}
      - {id: coded, type: test.Echo, value: {"{{ secret('TOKEN') }}": "{{ secret('TOKEN') | base64encode }}"}}
      - {id: turned, type: test.Shout, text: "{{ inputs.password }}"}
      - {id: said, type: Log, message: "{{ secret('TOKEN') | upper }} {{ outputs.turned.value }}"}
      - id: each
        type: ForEach
        values: ["{{ secret('TOKEN') }}"]
        tasks: [{id: inner, type: test.Echo, value: "{{ taskrun.value }}"}]
      - {id: failing, type: Fail, errorMessage: "{{ secret('TOKEN') | lower }}"}
    """
    headers = {"Authorization": ["Basic c2VzYW1l"], "Accept": ["text/csv"]}
    trigger = Origin(id="hook", type="io.kestra.plugin.core.trigger.Webhook", variables={"headers": headers})
    execution = engine.end(engine.start(engine.deploy(flow), {"password": "swordfish"}, trigger=trigger))
    assert execution.runs[-1] == ("failing", "FAILED")
    text = exported(execution["id"], flow)
    assert "text/csv" in text
    for hidden in (SECRET, b64encode(SECRET.encode()).decode(), "swordfish", "hsifdrows", "c2VzYW1l", "⟦"):
        assert hidden.lower() not in text.lower()


def test_it_warns_if_hiding_a_secret_changes_its_course(engine):
    flow = """
    tasks:
      - {id: a, type: test.Echo, value: "{{ secret('TOKEN') }}"}
      - {id: b, type: Assert, conditions: ["{{ outputs.a.value | length == 13 }}"]}
    """
    text = export(engine.installation, engine.run(flow)["id"])
    assert SECRET not in text
    assert text.startswith(f"{WARNING}: it differs in state")


def test_what_was_read_outside_is_in_it_until_the_template_changes(engine, exported, run_test):
    flow = "tasks: [{id: a, type: Return, format: \"{{ kv('rate') }}\"}]"
    engine.installation.services.key_values.set("main", "test", "rate", 1.5)
    text = exported(engine.run(flow)["id"], flow)
    assert "reads the key `other`" in run_test(text, edit(flow, "rate", "other")).out


def test_awkward_and_large_values_survive_the_file(engine, exported):
    values = ["1e3", "0o7", "no", "12:30", "2030-01-14", "~", "<<", 1e30, None, {}]
    values += " a\n b \n", "\x1b\u2028\x85😀"
    flow = """
    inputs: [{id: values, type: JSON}]
    tasks:
      - {id: big, type: test.Echo, size: 200000}
      - {id: size, type: Return, format: "{{ outputs.big.value | length }} {{ inputs.values }}"}
    """
    text = exported(engine.run(flow, inputs={"values": values})["id"], flow)
    assert yaml.safe_load(text)["tests"][0]["inputs"] == {"values": values}


def test_scripts_files_and_batches_need_no_storage(engine, exported):
    child = "{id: child, tasks: [{id: a, type: Log, message: x}]}"
    flow = """
    inputs: [{id: upload, type: FILE}]
    tasks:
      - id: directory
        type: WorkingDirectory
        tasks: [{id: make, type: Shell, commands: ["seq 3 > n.txt"], outputFiles: [n.txt]}]
      - {id: made, type: Log, message: "{{ read(outputs.make.outputFiles['n.txt']) }}"}
      - {id: given, type: Log, message: "{{ read(inputs.upload) }}"}
      - {id: each, type: ForEachItem, flowId: child, items: "{{ outputs.make.outputFiles['n.txt'] }}"}
    """
    execution = engine.run(child, flow, inputs={"upload": {"$file": {"name": "a.txt", "content": "text"}}})
    assert execution.state == "SUCCESS"
    exported(execution["id"], child, flow)


def test_what_people_did_becomes_actions(engine, exported):
    resumed, killed = (engine.start(engine.deploy(PAUSED)) for _ in range(2))
    engine.pass_time(HOUR)
    engine.do(Resume, resumed)
    engine.do(Kill, killed)
    for execution_id, verb in ((resumed, "resume"), (killed, "kill")):
        engine.end(execution_id)
        [test] = yaml.safe_load(exported(execution_id, PAUSED))["tests"]
        assert test["actions"] == [{"do": verb, "at": "PT1H"}]


def test_a_restart_long_after_the_purge_is_in_it(engine, exported):
    flow = "tasks: [{id: a, type: test.Echo, fails: \"{{ kv('down') }}\"}]"
    key_values = engine.installation.services.key_values
    key_values.set("main", "test", "down", True)
    failed = engine.run(flow)["id"]
    rows = {key: row.decode() for key, row in engine.table("executor").items() if key.startswith(failed)}
    rows = {key: row for key, row in rows.items() if "/j/" not in key}
    engine.pass_time(20 * MINUTE)
    key_values.set("main", "test", "down", False)
    purged = engine.ask(Restart, failed)
    assert purged.verdict == "purged"
    engine.client.send([Revive(execution_id=failed, sequence=purged.sequence, rows=rows, last=True)])
    engine.do(Restart, failed)
    assert engine.end(failed).state == "SUCCESS"
    [test] = yaml.safe_load(exported(failed, flow))["tests"]
    assert (test["actions"], test["expect"]["state"]) == ([{"do": "restart", "at": "PT20M"}], "SUCCESS")


def test_a_flow_that_has_been_skipped_since_can_be_exported(engine, exported):
    execution = engine.run(ORDERS, inputs={"amount": 250})
    engine.client.ask(SetSkip(entry=SkipEntry(kind="flow", name="main:test:flow"), skipped=True))
    engine.installation.mirror.current()
    assert engine.installation.catalog.skips("main:test:flow")
    exported(execution["id"], ORDERS)


def test_what_has_not_ended_or_begun_is_refused(engine):
    paused = engine.start(engine.deploy(PAUSED))
    with pytest.raises(Unexportable, match="leave it PAUSED"):
        export(engine.installation, paused)
    with pytest.raises(Unexportable, match="start of absent is no longer"):
        export(engine.installation, "absent")


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("TASK_RUNS_MAX", 2, "over 2 task runs"), ("MAX_SOURCE_SIZE", 99, "99 bytes")],
)
def test_what_is_too_large_for_a_test_is_refused(limit, value, cause, engine, monkeypatch):
    monkeypatch.setattr(f"streams.ops.log_replay.export.{limit}", value)
    with pytest.raises(Unexportable, match=cause):
        export(engine.installation, engine.run(ORDERS, inputs={"amount": 250})["id"])


def test_the_servers_own_settings_stay_out_of_it(tmp_path, run_test):
    flow = "tasks: [{id: a, type: test.Echo, timeout: PT1M, size: 2, fails: '{{ envs.password == 1 }}'}]"
    defaults = [{"type": "test.Echo", "values": {"value": "from the defaults"}}]
    envs = {"password": "12345xyz9", "unnamed": "private"}
    with MemoryEngine(tmp_path, plugin_defaults=defaults, envs=envs) as engine:
        text = export(engine.installation, engine.run(flow)["id"])
    assert not [each for each in ("from the defaults", *envs.values()) if each in text]
    assert run_test(text, flow).status == 0, text
