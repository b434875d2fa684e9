import json
import os
import signal
import socket
import subprocess
from contextlib import suppress

import httpx
import psutil
import pytest

from streams.runtime.kafka.broker import free_port
from tests.support.command import HELLO, await_output, await_ready, called, headrace, save, typed
from tests.support.flows import RETRIED_TWICE
from tests.support.processes import HEADRACE
from tests.support.programs import program
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("folder")


def shell(script, **given):
    return subprocess.run(["sh", "-c", script], check=True, stdout=subprocess.PIPE, text=True, **given).stdout


def test_an_unreachable_broker_is_named():
    address = f"127.0.0.1:{free_port()}"
    message = headrace("run", HELLO, "--kafka", address).refusal()
    assert f"Cannot reach Kafka at {address}" in message
    assert "refused" in message


def test_topics_are_checked_applied_and_required(cluster, folder):
    (folder / "kafka.properties").write_text("# a comment\n\nclient.id = checker\n")
    where = ["--kafka", cluster.address, "--prefix", cluster.prefix, "--kafka-config", "kafka.properties"]
    assert "topics apply" in headrace("serve", "executor", *where).refusal()
    assert called("topics", "check", *where).status == 1
    assert f"Created {cluster.prefix}catalog" in called("topics", "apply", "--partitions", 1, *where).out
    assert called("topics", "check", *where).status == 0
    assert called("topics", "apply", *where).out == "Nothing to change\n"
    differs = called("topics", "check", "--partitions", 3, *where)
    assert differs.status == 1
    assert "has 1 partitions, not 3" in differs.out


def test_a_run_serves_itself_and_follows_retries(env, folder):
    ended = headrace("run", save(folder / "f.yaml", RETRIED_TWICE), "--json", *typed(env), env=env)
    assert (ended.status, ended.json["metadata"]["attemptNumber"]) == (1, 3)
    assert "Read " in called("history", "rebuild", env=env).out
    assert (folder / ".headrace/history.db").exists()


def test_a_server_with_run_kcat_and_skip(env, cluster, folder, processes):
    program("kcat")
    program("jq")
    port = free_port()
    roles = ["executor", "coordinator", "worker"]
    server = processes.start(
        HEADRACE, "serve", *roles, "--port", port, "--data-dir", folder / "data", env=env
    )
    await_ready(processes, server, port)

    assert "say: Hello, Ada!" in headrace("run", HELLO, "-i", "name=Ada", *typed(env), env=env).out
    assert 'headrace_state_changes_total{agent="' in httpx.get(f"http://127.0.0.1:{port}/metrics").text
    kcat = f"kcat -q -b {cluster.address}"
    changes = f"{kcat} -C -t {cluster.prefix}execution-state-change -e"
    assert shell(f"{changes} | jq .newState").split() == ['"CREATED"', '"RUNNING"', '"SUCCESS"', '"SUCCESS"']

    start = {"type": "Start", "namespace": "examples", "flowId": "hello", "inputs": {"name": "kcat"}}
    shell(f"{kcat} -P -t {cluster.prefix}execution-command", input=json.dumps(start) + "\n")
    greetings = "select(.over) | .execution.taskRunList[0].outputs.values.greeting"
    until(lambda: "Hello, kcat!" in shell(f"{changes} | jq -r '{greetings}'"))

    unserved = "tasks: [{id: train, type: Shell, commands: [date], workerGroup: {key: gpu}}]"
    run = processes.start(HEADRACE, "run", save(folder / "f.yaml", unserved), *typed(env), env=env)
    await_output(processes, run, "`train` waits for a free worker of the group `gpu`")
    execution_id = processes.output(run).partition("test.flow ")[2].split()[0]
    assert called("skip", "add", "execution", execution_id, env=env).status == 0
    assert run.wait(60) == 1
    assert f"CANCELLED test.flow {execution_id}" in processes.output(run)

    called("skip", "add", "flow", "examples.hello", env=env)
    assert called("skip", "list", env=env).out == f"execution {execution_id}\nflow examples.hello\n"
    assert "skip list" in headrace("run", HELLO, *typed(env), env=env).refusal()
    assert called("skip", "remove", "flow", "examples", "hello", env=env).status == 0
    assert "not on the skip list" in called("skip", "remove", "namespace", "examples", env=env).refusal()
    assert len(called("skip", "list", "--json", env=env).json) == 1

    server.send_signal(signal.SIGTERM)
    assert server.wait(60) == 0


@pytest.mark.parametrize(("victim", "status"), [("parent", 0), ("child", 128 + signal.SIGKILL)])
def test_processes_share_the_work_and_stop_together(env, folder, processes, victim, status):
    roles = ["executor", "coordinator", "worker"]
    server = processes.start(HEADRACE, "serve", *roles, "--processes", 2, "--data-dir", folder, env=env)
    until(lambda: processes.output(server).count("Ready") == 2)
    assert "say: Hello, Ada!" in headrace("run", HELLO, "-i", "name=Ada", *typed(env), env=env).out
    children = psutil.Process(server.pid).children()
    assert len(children) == 2
    server.terminate() if victim == "parent" else children[0].kill()
    assert server.wait(60) == status
    assert not any(child.is_running() for child in children)


def test_a_workers_processes_are_ready_as_one_and_die_with_their_parent(env, folder, processes):
    (folder / "process-1").mkdir()
    os.mkfifo(lock := folder / "process-1" / "lock")  # The second process waits here for a reader.
    port = until(_two_free_ports)
    options = "--processes", 2, "--port", port, "--data-dir", folder
    server = processes.start(HEADRACE, "serve", "worker", *options, env=env)

    def readiness():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health/ready", timeout=60).status_code

    try:
        until(lambda: "Ready" in processes.output(server))
        assert until(readiness) == 503
    finally:
        reader = os.open(lock, os.O_RDONLY | os.O_NONBLOCK)
    with os.fdopen(reader):
        until(lambda: readiness() == 200)
    children = psutil.Process(server.pid).children()
    assert len(children) == 2
    server.kill()
    until(lambda: all(map(_has_ended, children)))
    assert processes.output(server).count("Stopping") == 2


def _two_free_ports():
    port = free_port()
    with suppress(OSError), socket.create_server(("127.0.0.1", port + 1)):
        return port


def _has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_dev_starts_its_own_kafka_and_stops_it(folder, processes):
    port, data_dir = free_port(), folder / "data"
    tasks = "tasks: [{id: out, type: Emit, topic: made, value: x}, {id: a, type: Log, message: from dev}]"
    flows = save(folder / "flows/f.yaml", tasks).parent
    (config := folder / "config.yaml").write_text("writableTopics: {main: [made, other*]}")
    words = "--port", port, "--data-dir", data_dir, "--flows", flows, "--config", config
    dev = processes.start(HEADRACE, "dev", *words)
    try:
        await_ready(processes, dev, port)
        (java,) = [each for each in psutil.Process(dev.pid).children() if each.name() == "java"]
        assert (
            "a: from dev"
            in called("execution", "start", "test.flow", "-f", "--server", f"localhost:{port}").out
        )
        assert (data_dir / "key").stat().st_mode & 0o777 == 0o600
        assert "Another `headrace dev`" in headrace("dev", "--data-dir", data_dir).refusal()
    finally:
        dev.send_signal(signal.SIGINT)  # a SIGKILL would leave its Kafka running
        assert dev.wait(90) == 0
    assert not java.is_running()
