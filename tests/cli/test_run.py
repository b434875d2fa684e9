import base64
import json
import signal

import psutil
import pytest

from tests.support.command import EXAMPLES, HELLO, await_output, headrace, save
from tests.support.flows import RETRIED_TWICE
from tests.support.processes import HEADRACE
from tests.support.waiting import until


def test_json_is_all_that_is_printed_and_nothing_is_left_behind(folder):
    ended = headrace("run", HELLO, "-i", "name=Ada=Byron", "--json")
    assert (ended.status, ended.json["state"]["current"]) == (0, "SUCCESS")
    assert ended.json["taskRunList"][0]["outputs"] == {"values": {"greeting": "Hello, Ada=Byron!"}}
    assert not list(folder.iterdir())


def test_a_run_in_memory_imports_nothing_heavy():
    ended = headrace("run", HELLO, env={"PYTHONVERBOSE": "1"})
    imported = {line.split("'")[1] for line in ended.err.splitlines() if line.startswith("import '")}
    assert "streams.server.local" in imported
    heavy = {"confluent_kafka", "rocksdict", "sqlalchemy", "streams.api", "faust", "rich", "httpx", "babel"}
    assert not heavy & imported


def test_a_failure_exits_1_and_a_warning_0(folder):
    failed = headrace("run", EXAMPLES / "retries.yaml", "-i", "failures=9")
    assert failed.status == 1
    assert "FAILED    flaky: The service is not answering" in failed.out
    warned = headrace("run", save(folder / "f.yaml", "tasks: [{id: a, type: Fail, allowFailure: true}]"))
    assert warned.status == 0
    assert "WARNING   test.flow" in warned.out


@pytest.mark.parametrize(
    ("flow", "words", "cause"),
    [
        ("tasks: [{id: a, type: Log, mesage: x}]", [], "did you mean `message`?"),
        ("{inputs: [{id: n, type: INT}], tasks: [{id: a, type: Fail}]}", ["-i", "n=x"], "Invalid input `n`"),
        ("{inputs: [{id: n, type: INT}], tasks: [{id: a, type: Fail}]}", ["-i", "m=1"], "no input `m`"),
        (
            "{inputs: [{id: f, type: FILE}], tasks: [{id: a, type: Fail}]}",
            ["-i", "f=no"],
            "no cannot be read",
        ),
        ("{disabled: true, tasks: [{id: a, type: Fail}]}", [], "disabled"),
    ],
)
def test_a_mistake_is_named(folder, flow, words, cause):
    assert cause in headrace("run", save(folder / "f.yaml", flow), *words).refusal()


def test_a_loops_secret_value_is_not_printed(folder):
    flow = """tasks: [{id: e, type: ForEach, values: ["{{ secret('w') }}"], tasks: [{id: a, type: Fail}]}]"""
    ended = headrace("run", save(folder / "f.yaml", flow), env={"SECRET_W": "aHVudGVyMg=="})
    assert "cause: a [******]" in ended.out
    assert not [each for each in ("hunter2", "sealed") if each in ended.out]


def test_a_value_made_from_a_secret_is_sealed_in_kv_and_opens_in_the_next_run(folder):
    env = {"SECRET_WORD": base64.b64encode(b"hunter2").decode()}
    keep = """tasks: [{id: a, type: Set, key: kept, value: "{{ secret('word') }}!"}]"""
    read = """tasks: [{id: a, type: Log, message: "{{ kv('kept') }} {{ kv('kept') | length }}"}]"""
    headrace("run", save(folder / "keep.yaml", keep), env=env)
    [stored] = folder.rglob("kept.json")
    assert "hunter2" not in stored.read_text()
    assert "a: ******! 8" in headrace("run", save(folder / "read.yaml", read)).out


def test_files_secrets_settings_and_plugins_reach_a_flow(folder):
    (folder / "in.txt").write_text("from a file")
    (folder / "config.yaml").write_text("globals: {area: north}\nenvironment: staging")
    (folder / "shouting.py").write_text(
        "from streams.tasks import Context, task\n"
        "@task('acme.Shout')\n"
        "def shout(context: Context, *, text: str) -> None:\n"
        "    context.log('INFO', text.upper())\n"
    )
    flow = """
        inputs: [{id: file, type: FILE}, {id: pin, type: SECRET}]
        tasks:
          - {id: a, type: Log, message: "{{ read(inputs.file) }} {{ inputs.pin }} {{ secret('word') }}"}
          - {id: b, type: acme.Shout, text: "{{ globals.area }} {{ kestra.environment }} {{ envs.my_team }}"}
    """
    env = {
        "HEADRACE_INPUT": "file=in.txt 'pin=12 345'",
        "HEADRACE_PLUGINS": "shouting",
        "SECRET_WORD": base64.b64encode(b"hunter2").decode(),
        "ENV_MY_TEAM": "data",
    }
    ended = headrace("run", save(folder / "f.yaml", flow), "--config", "config.yaml", env=env)
    assert "a: from a file ****** ******" in ended.out, ended
    assert "b: NORTH STAGING DATA" in ended.out


def test_the_file_is_run_even_if_the_folder_has_its_namesake(folder):
    save(folder / "flows/old.yaml", "tasks: [{id: old, type: Fail}]")
    file = save(folder / "f.yaml", "tasks: [{id: new, type: Return, format: x}]")
    ended = headrace("run", file, "--flows", "flows")
    assert ended.status == 0
    assert "gives way to" in ended.err


def test_a_retry_as_a_new_execution_is_followed(folder):
    ended = headrace("run", save(folder / "f.yaml", RETRIED_TWICE), "--json")
    assert (ended.status, ended.json["state"]["current"]) == (1, "FAILED")
    assert ended.json["metadata"]["attemptNumber"] == 3


def test_a_subflows_pause_without_a_terminal_kills_the_run(folder):
    parent = """
        tasks:
          - {id: moment, type: Pause, pauseDuration: PT0.4S}
          - {id: call, type: Subflow, flowId: child}
    """
    ended = headrace("run", save(folder / "f.yaml", parent, "{id: child, tasks: [{id: ask, type: Pause}]}"))
    assert ended.status == 1
    assert "test.child is paused at `ask`, and there is no terminal" in ended.err
    assert "SUCCESS   moment" in ended.out
    assert "KILLED    test.flow" in ended.out


def test_a_long_pause_says_when_it_ends(folder, processes):
    flow = "tasks: [{id: wait, type: Pause, pauseDuration: P3D}]"
    run = processes.start(HEADRACE, "run", save(folder / "f.yaml", flow))
    await_output(processes, run, "`wait` is paused until 2")
    assert run.poll() is None


def test_in_memory_every_worker_group_is_served(folder):
    flow = "tasks: [{id: a, type: Shell, commands: [echo ran], workerGroup: {key: gpu}}]"
    assert "a: ran" in headrace("run", save(folder / "f.yaml", flow)).out


def test_ctrl_c_kills_the_execution_and_its_script(folder, processes):
    flow = "tasks: [{id: a, type: Shell, commands: ['echo pid $$ here', 'exec sleep 100']}]"
    run = processes.start(HEADRACE, "run", save(folder / "f.yaml", flow))
    await_output(processes, run, " here")
    script = int(processes.output(run).partition("pid ")[2].split()[0])
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 1
    assert "KILLED    test.flow" in processes.output(run)
    until(lambda: not psutil.pid_exists(script))


def test_the_last_lines_name_the_failure_that_decided(folder):
    child = "{id: child, tasks: [{id: a, type: Fail, allowFailure: true}, {id: real, type: Fail}]}"
    ended = headrace(
        "run", save(folder / "f.yaml", "tasks: [{id: call, type: Subflow, flowId: child}]", child)
    )
    cause, caller = ended.out.splitlines()[-2:]
    assert cause.startswith("cause: real of test.child ") and caller.startswith(
        "  called by call of test.flow "
    )


def test_a_run_in_memory_makes_the_pools_that_its_flows_name(folder):
    flow = save(folder / "f.yaml", "pool: warehouse\ntasks: [{id: a, type: Write, content: x, pool: mail}]")
    ended = headrace("run", flow, "--priority", 4, "--json")
    assert (ended.status, ended.json["priority"]) == (0, 4)
    assert "the pool `mail` has a limit of 1" in ended.err


ORDER = """
tasks:
  - {id: paid, type: WaitForEvent, name: paid, key: a b}
  - {id: out, type: Emit, topic: outcomes, key: a, value: "{{ outputs.paid.body }}"}
"""
SENDS_LATE = """
tasks:
  - id: both
    type: Parallel
    tasks:
      - {id: paid, type: WaitForEvent, name: paid, key: a}
      - id: later
        type: Sequential
        tasks: [{id: nap, type: Sleep, duration: PT3S}, {id: pay, type: SendEvent, name: paid, key: a}]
"""


def test_a_run_is_given_its_events_and_a_file_for_its_records(folder):
    run = "run", save(folder / "f.yaml", ORDER)
    stuck = headrace(*run)
    assert (stuck.status, "--event paid 'a b' JSON" in stuck.err, "KILLED" in stuck.out) == (1, True, True)
    paid = "--event", "paid", "a b", '{"sum": 5}'
    failed = headrace(*run, *paid)
    assert (failed.status, "--emitted" in failed.err, "no Kafka cluster" in failed.out) == (1, True, True)
    assert headrace(*run, *paid, "--emitted", "out.jsonl").status == 0
    record = {"topic": "outcomes", "key": "a", "value": '{"sum":5}', "headers": {}}
    assert json.loads((folder / "out.jsonl").read_text()) == record


def test_a_run_waits_for_an_event_that_a_task_will_send(folder):
    ended = headrace("run", save(folder / "f.yaml", SENDS_LATE))
    assert (ended.status, "Killing" in ended.err) == (0, False)
