import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from streams.storage import namespace_file_uri
from streams.tasks.scripts.output import MAX_LOG_LINE_LENGTH, MAX_LOG_LINES, MAX_VARS_BYTES, ScriptOutput
from tests.support.processes import HEADRACE
from tests.support.programs import program
from tests.support.shared import CHECKOUT
from tests.support.worker import PROCESS, TASK_FOLDER, Worker, eventually, is_gone

SHELL = "scripts.shell.Script"
COMMANDS = "scripts.shell.Commands"
PYTHON = "scripts.python.Script"


def test_commands_share_one_shell_and_log_both_streams(worker):
    outputs = worker.outputs(
        COMMANDS,
        PROCESS,
        beforeCommands=["name={{ flow.id }}"],
        commands=['echo "$name $GREETING $N"', "echo oops >&2", "printf last"],
        env={"GREETING": "it's $(not run)", "N": 1},
    )
    assert outputs == {"vars": {}, "exitCode": 0, "outputFiles": {}}
    assert worker.messages() == ["Daily_Load it's $(not run) 1", "last"]
    assert worker.messages("ERROR") == ["oops"]
    assert list(worker.work_root.iterdir()) == []


def test_fail_fast_and_the_interpreter_can_be_changed(worker):
    assert "exit status 1" in worker.error(COMMANDS, PROCESS, commands=["false", "echo on"])
    worker.outputs(COMMANDS, PROCESS, commands=["false", "echo on"], failFast=False)
    worker.outputs(SHELL, PROCESS, script="print(6 * 7)", interpreter=["python3", "-c"], failFast=False)
    assert worker.messages() == ["on", "42"]
    assert "no-such-shell" in worker.error(SHELL, PROCESS, script="true", interpreter=["no-such-shell"])


def test_a_failure_shows_its_status_and_last_lines_and_keeps_its_outputs(worker):
    script = """echo '::{"outputs":{"a":1}}::'; seq 100; touch kept; exit 3"""
    outcome = worker.run(SHELL, PROCESS, script=script, outputFiles=["kept"])
    assert outcome.error.splitlines() == [
        "the script failed with exit status 3; its last lines:",
        *map(str, range(91, 101)),
    ]
    assert (outcome.outputs["exitCode"], outcome.outputs["vars"]) == (3, {"a": 1})
    assert list(outcome.outputs["outputFiles"]) == ["kept"]
    killed = worker.run(SHELL, PROCESS, script="kill -KILL $$")
    assert (killed.error, killed.outputs["exitCode"]) == ("the script was ended by signal 9", 137)


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_data_lines_are_found_however_the_stream_is_cut(worker, chunk_size):
    printed = (
        '::{"outputs":{"a":1,"b":"é"}}::\r\n\ntext ::{"outputs":{"c":1}}::\n::{broken}::\n10%\r20%\n'
        '::{"logs":[{"level":"DEBUG","message":"hi"}]}::\n::{"outputs":{"a":[2]}}::'
    ).encode()
    output = read(worker, printed, chunk_size)
    assert output.vars() == {"a": [2], "b": "é", "c": 1} and output.fault is None
    assert worker.messages() == ["", "text ", "10%", "20%"]
    assert (worker.messages("DEBUG"), len(worker.messages("WARN"))) == (["hi"], 1)


DATA = b'::{"outputs":{"a":1}}::'


def read(worker, printed, chunk_size=2**16):
    output = ScriptOutput(worker.context())
    for start in range(0, len(printed), chunk_size):
        output.feed("INFO", printed[start : start + chunk_size])
    output.feed("INFO", b"")
    return output


@pytest.mark.parametrize(
    "printed",
    [
        b"10%\r100%\r" + DATA + b"\n",
        b"\r10%\r100%" + DATA + b"\r\r\n",
        b"\xef\xbb\xbf" + DATA,
        b"\x1b[0m  " + DATA + b" \x1b[0m\n",
        b'loading "x"' + DATA,
        b"use std::{io}" + DATA,
        b'::{"outputs":{"a":0}}::' + DATA + b"\n\n",
        b'::{"logs":[{"message":"\\"}:: ::{\\\\"}],"outputs":{"a":1}}::',
        b'::{"metrics":[{"name":"no value"}],"logs":[{"level":"LOUD"}],"outputs":{"a":1}}::',
        DATA + b'\n+ printf ::{"outputs":{"a":%s}}::\n',
        DATA + b"""\nuse crate::{outputs, b}; use c::{\n  print('::{"outputs":{"a":%d}}::' % n)\n""",
    ],
)
def test_outputs_are_read_whatever_is_printed_around_them(worker, printed):
    for chunk_size in (1, 1000):
        output = read(worker, printed, chunk_size)
        assert (output.vars(), output.fault) == ({"a": 1}, None)


@pytest.mark.parametrize("past", [-30, -2, 0, 2**16 - 9, 2**16 - 1, 2**20])
def test_outputs_are_read_at_either_end_of_a_line_too_long_to_hold(worker, past):
    dots = b"." * (MAX_VARS_BYTES + past)
    for printed in (dots + DATA + b"\n", DATA + dots):
        output = read(worker, printed)
        assert (output.vars(), output.fault) == ({"a": 1}, None)


@pytest.mark.parametrize(
    "printed",
    [
        b'::{"outputs":{"a":}}::',
        b'50%::{"outputs":{"a":NaN}}::',
        b'::{"outputs":{"a":"two\nlines"}}::',
        b'::{\n  "outputs": {"a": 1}\n}::\n',
        b'50%::{\n  "outputs": {"a": 1}\n}::\n',
        b"::{'outputs': {'a': 1}}::",
        b"::{outputs:{a:1}}::",
        b'::{"outputs":[1]}::',
        b'::{"outputs":{"a":"Zo\xeb"}}::',
        b'::{"outputs":{"a":1}}',
        b'::{"outputs":{"a"::{"outputs":{"b":2}}::\n:1}}::',
    ],
)
def test_outputs_that_cannot_be_read_fail_the_task(worker, tmp_path, printed):
    (tmp_path / "printed").write_bytes(printed)
    error = worker.error(SHELL, PROCESS, script=f"cat {tmp_path}/printed")
    assert error.startswith("the script's outputs cannot be read")


def test_outputs_keep_their_digits(worker):
    output = read(worker, b'::{"outputs":{"a":12345678901234567890.10}}::')
    assert str(output.vars()["a"]) == "12345678901234567890.10"


def test_no_output_file_is_lost_in_silence(worker):
    script = "echo rows > a.csv; echo rows > b; ln -s a.csv latest.csv; ln -s $PWD/b $OUTPUT_DIR/c"
    stored = worker.outputs(SHELL, PROCESS, script=script, outputFiles=["*.csv"])["outputFiles"]
    assert {name: worker.read(uri) for name, uri in stored.items()} == dict.fromkeys(
        ["a.csv", "latest.csv", "c"], "rows\n"
    )
    for script, said in {
        "ln -s /etc/passwd a": "a is not stored: it is a link",
        "echo 1 > a; echo 2 > $OUTPUT_DIR/a": "each have a different a",
        "rmdir $OUTPUT_DIR; ln -s . $OUTPUT_DIR": "replaced by a link",
    }.items():
        assert said in worker.error(SHELL, PROCESS, script=script, outputFiles=["a"])


def test_python_imports_its_input_files_and_reads_json_literals(worker):
    script = 'from __future__ import annotations\nimport json, helper\nif __name__ == "__main__":\n'
    script += '  print("::" + json.dumps({"outputs": {"v": [helper.N, {{ true }}]} }) + "::")'
    outputs = worker.outputs(
        PYTHON, PROCESS, script=script, inputFiles={"helper.py": "N = {{ 2 }}"}, outputFiles=["*.py"]
    )
    assert (outputs["vars"], list(outputs["outputFiles"])) == ({"v": [2, True]}, ["helper.py"])
    error = worker.error(PYTHON, PROCESS, script="x = 1\nraise ValueError('bad row')")
    assert "line 2" in error and error.endswith("ValueError: bad row")


def test_the_kestra_package_reports_outputs_metrics_and_logs(worker):
    script = """from kestra import Kestra
Kestra.outputs({"rows": 2})
Kestra.counter("read", 2, {"name": "a"}); Kestra.counter("read", 3, {"name": "a"})
Kestra.timer("took", 1.5); Kestra.gauge("depth", 9); Kestra.gauge("depth", 4); Kestra.counter("bad", "many")
Kestra.logger().warning("careful")"""
    path = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    assert worker.outputs(PYTHON, PROCESS, script=script, env=path)["vars"] == {"rows": 2}
    assert worker.metrics == [
        ("counter", "read", 5, {"name": "a"}),
        ("timer", "took", 1500, {}),
        ("gauge", "depth", 4, {}),
    ]
    passed_over, logged = worker.messages("WARN")
    assert "expected a number" in passed_over and logged.endswith("careful")


def test_node_runs_scripts_and_commands(worker, monkeypatch):
    program("node")
    files = {"inputFiles": {"lib.js": "console.log('loaded'); exports.n = {{ 1 + 1 }}"}}
    script = "console.log('::' + JSON.stringify({outputs: {n: require('./lib').n} }) + '::')"
    assert worker.outputs("scripts.node.Script", PROCESS | files, script=script)["vars"] == {"n": 2}
    worker.outputs("scripts.node.Commands", PROCESS | files, commands=["node lib.js"])
    assert worker.messages() == ["loaded", "loaded"]
    assert "exit status 3" in worker.error("scripts.node.Script", PROCESS, script="process.exit(3)")


@pytest.mark.parametrize(
    "properties",
    [
        {"inputFiles": {"../escaped": "x"}},
        {"inputFiles": {"/escaped": "x"}},
        {"inputFiles": {"a": "kestra:///../other/private.txt"}},
        {"beforeCommands": ["cat kestra:///%2e%2e/other/private.txt"]},
        {"outputFiles": ["../../storage/other/*"]},
    ],
)
def test_no_name_leaves_its_directory_or_tenant(worker, tmp_path, properties):
    with worker.files.create("other", "kestra:///private.txt") as file:
        file.write(b"top secret")
    outcome = worker.run(SHELL, PROCESS | properties, script="find . -type f -exec cat {} +")
    assert outcome.state == "FAILED" and "top secret" not in worker.messages()
    assert not list(tmp_path.rglob("escaped"))


def test_files_go_in_and_come_out(worker):
    uri = worker.store("stored")
    worker.store("shared", namespace_file_uri("acme.data", "lib/n.txt"))
    outputs = worker.outputs(
        COMMANDS,
        PROCESS,
        inputFiles={"in/a": uri, "b": "text"},
        namespaceFiles={"enabled": True},
        commands=[
            f"cat in/a b lib/n.txt {uri} > '{{{{ workingDir }}}}/all of it.txt'",
            "echo extra > {{ outputDir }}/extra",
            'test "$WORKING_DIR $OUTPUT_DIR" = "$PWD {{ outputDir }}"',
        ],
        outputFiles=["*.txt"],
    )
    stored = outputs["outputFiles"]
    assert {name: worker.read(uri) for name, uri in stored.items()} == {
        "all of it.txt": "storedtextsharedstored",
        "extra": "extra\n",
    }
    assert stored["all of it.txt"].startswith(TASK_FOLDER) and stored["all of it.txt"].endswith(
        "-all+of+it.txt"
    )


def test_links_and_pipes_are_not_output_files(worker, tmp_path):
    (tmp_path / "beside").mkdir()
    (tmp_path / "beside/private").write_text("x")
    script = f"ln -s {tmp_path}/beside folder; ln -s {tmp_path}/beside/private file\n"
    script += "mkfifo pipe; touch $(printf 'a\\377')"
    assert list(worker.outputs(SHELL, PROCESS, script=script, outputFiles=["**"])["outputFiles"]) == [
        "a\ufffd"
    ]
    assert (tmp_path / "beside/private").exists()


def test_a_script_inherits_no_credentials(worker, monkeypatch):
    for name in ("SECRET_A", "HEADRACE_ENCRYPTION_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("https_proxy", "http://me:private@127.0.0.1:1")
    monkeypatch.setenv("ENV_STAGE", "test")
    worker.outputs(SHELL, PROCESS, script="env | grep -v -e DIR= -e PWD= -e PATH=")
    assert "ENV_STAGE=test" in worker.messages()
    assert "private" not in "".join(worker.messages())


@pytest.mark.parametrize(
    "runner",
    [{}, {"runner": "DOCKER"}, {"taskRunner": {"type": "io.kestra.plugin.scripts.runner.docker.Docker"}}],
)
def test_docker_becomes_a_process_only_when_allowed(worker, tmp_path, runner):
    assert "--allow-process-fallback" in worker.error(SHELL, runner, script="echo ran")
    assert worker.logs == []
    lenient = Worker(tmp_path, allow_process_fallback=True)
    lenient.outputs(SHELL, runner, script="echo ran")
    assert [level for level, _ in lenient.logs] == ["WARN", "INFO"]
    assert "acme.Batch is not available" in lenient.error(
        SHELL, script="true", taskRunner={"type": "acme.Batch"}
    )


def test_a_process_that_stands_in_for_a_container_has_a_home_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "data").mkdir()
    lenient = Worker(tmp_path, allow_process_fallback=True)
    lenient.outputs(SHELL, script="rm -rf $HOME/data; touch ~/left")
    lenient.outputs(SHELL, script='test ! -e ~/left -a "$NPM_CONFIG_PREFIX" = "$VIRTUAL_ENV"')
    lenient.outputs(SHELL, script="true", taskRunner={"user": "nobody", "pullPolicy": "NEVER"})
    assert lenient.messages("WARN")[-1].endswith("on the worker; its `user` does not apply")
    assert (tmp_path / "data").exists()


def test_what_cannot_be_started_says_why(worker):
    assert "inputFiles" in worker.error(SHELL, PROCESS, script="#" * 3_000_000)
    assert "cannot be started" in worker.error(SHELL, PROCESS, script="true", env={"A=B": "x"})


def test_bytes_that_are_not_text_are_replaced(worker):
    worker.outputs(SHELL, PROCESS, script=r"printf 'a\377b\n'")
    assert worker.messages() == ["a\ufffdb"]


@pytest.mark.parametrize(("flood", "lines"), [("yes", MAX_LOG_LINES + 1), ("tr '\\0' x < /dev/zero", 1)])
def test_a_flood_of_output_takes_little_memory(worker, flood, lines):
    script = f"""{flood} | head -c 100000000; echo; echo '::{{"outputs":{{"done":true}}}}::'"""
    tracemalloc.start()
    try:
        outputs = worker.outputs(SHELL, PROCESS, script=script)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (outputs["vars"], len(worker.logs)) == ({"done": True}, lines)
    assert peak < 60 * 2**20


@pytest.mark.parametrize(("size", "times"), [(50_000_000, 1), (1_000_000, 9)])
def test_outputs_over_the_limit_fail_the_task(worker, size, times):
    script = f"""for i in range({times}): print('::{{"outputs":{{"v%d":"' % i + 'x' * {size} + '"}}}}::')"""
    assert "over the limit of 8 MiB" in worker.error(PYTHON, PROCESS, script=script)


def test_outputs_that_are_small_to_print_and_large_to_hold_fail_the_task(worker):
    script = """print('::{"outputs":{"v":[' + '{},' * 2_000_000 + '1]} }::')"""
    assert "250,000 maps and lists" in worker.error(PYTHON, PROCESS, script=script)


def test_floods_harm_only_their_tasks_and_leave_the_process_small(tmp_path):
    scripts = {
        "lines": "yes $(printf '%0300d\\377') | head -c 1000000000",
        "one_line": "head -c 1000000000 /dev/zero",
        "output": """printf '::{"outputs":{"v":"%050000000d"} }::\\n'""",
        "next": "true",
    }
    shell = {"type": f"io.kestra.plugin.{SHELL}", "allowFailure": True, **PROCESS}
    tasks = [{"id": name, "script": script, **shell} for name, script in scripts.items()]
    (tmp_path / "f.yaml").write_text(json.dumps({"id": "f", "namespace": "n", "tasks": tasks}))
    # A child's peak starts at its parent's size, so a small parent measures it.
    measure = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:]); "
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", measure, HEADRACE, "run", "f.yaml", "--json"]
    *execution, peak = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    states = [run["state"]["current"] for run in json.loads("".join(execution))["taskRunList"]]
    assert states == ["SUCCESS", "SUCCESS", "WARNING", "SUCCESS"]
    assert int(peak) * (1 if sys.platform == "darwin" else 1024) < 300_000_000


def test_a_secret_is_not_cut_in_half_with_a_long_line(worker):
    worker.outputs(
        SHELL, PROCESS, script="echo " + "x" * (MAX_LOG_LINE_LENGTH - 6) + "{{ secret('TOKEN') }} more"
    )
    assert worker.messages()[0].endswith("x******... (cut short)")


@pytest.mark.parametrize("interpreter", [["/bin/sh", "-c"], ["bash", "-o", "pipefail", "-ec"]])
def test_a_secret_in_the_commands_is_not_in_the_list_of_processes(worker, interpreter):
    commands = [
        "token='{{ secret('TOKEN') }}' # It's a comment.",
        "tr '\\0\\n' '  ' < /proc/$$/cmdline; echo; env | grep COMMANDS || echo \"$token\"",
        "(exit 3)",
        "echo too far",
    ]
    assert "exit status 3" in worker.error(COMMANDS, PROCESS, commands=commands, interpreter=interpreter)
    arguments, token = worker.messages()
    assert (arguments.startswith(interpreter[0]), token in arguments, token) == (True, False, "hunter2-token")


# One child in the script's group and one in a group of its own, both deaf to SIGTERM.
FAMILY = """trap '' TERM; echo $$; sleep 120 & echo $!
python3 -c 'import os, time; os.setpgid(0, 0); print(os.getpid(), flush=True); time.sleep(120)'"""


def test_cancel_ends_everything_that_the_script_started(worker):
    outcome = worker.cancel_when(lambda: len(worker.logs) == 3, SHELL, PROCESS, script=FAMILY)
    assert outcome.error == "the task was cancelled"
    eventually(lambda: all(is_gone(int(pid)) for pid in worker.messages()))


def test_a_cancelled_script_may_tidy_up(worker):
    script = "trap 'echo tidied; exit' TERM; echo ready; while :; do sleep 0.05 & wait; done"
    worker.cancel_when(lambda: worker.logs, SHELL, PROCESS, script=script)
    assert worker.messages() == ["ready", "tidied"]


def test_a_daemon_ends_with_its_task(worker):
    worker.outputs(SHELL, PROCESS, script="sleep 120 > /dev/null 2>&1 & echo $!")
    eventually(lambda: is_gone(int(worker.messages()[0])))


@pytest.mark.skipif(sys.platform != "linux", reason="other process groups are found through /proc")
def test_a_killed_worker_leaves_no_child(tmp_path):
    code = f"""
import pathlib
from tests.support.worker import Worker
worker = Worker(pathlib.Path({str(tmp_path)!r}))
context = worker.context()
context.log = lambda level, message: print(message, flush=True)
worker.run({SHELL!r}, {PROCESS!r}, context, script={FAMILY!r})
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=CHECKOUT, stdout=subprocess.PIPE) as process:
        try:
            pids = [int(process.stdout.readline()) for _ in range(3)]
            assert not any(map(is_gone, pids))
        finally:
            os.kill(process.pid, signal.SIGKILL)
    eventually(lambda: all(map(is_gone, pids)))
