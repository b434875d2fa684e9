"""Java tasks and triggers, in a real JVM. They share one until the last tests, which each end one."""

import json
import os
import re
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import psutil
import pytest

from streams.engine.records.flows import DeleteFlow
from streams.flow.fence import NO_FENCE
from streams.pebble.formats.ion import BINARY_ION
from streams.runtime.topics import shipped_topics
from streams.storage import namespace_file_uri
from streams.tasks.files.rows import read_rows, write_rows
from streams.tasks.java import call, jvm
from streams.tasks.java.folder import use_plugin_folder
from tests.support.command import await_output, called, save
from tests.support.processes import HEADRACE
from tests.support.waiting import read_all, until
from tests.support.watching import WatchingEngine, flow_with
from tests.support.worker import PROCESS, TASK_FOLDER, Worker, is_gone

CORE = "io.kestra.plugin.core."
GREET, PROBE = "com.acme.Greet", "com.acme.Probe"
IN_JAVA = ("storage.Concat", "storage.Size", "storage.Delete", "kv.", "namespace.", "http.Request")
OPTIONS = ("-XX:TieredStopAtLevel=1", "-Xmx256m")


@pytest.fixture(scope="module")
def engine(java, tmp_path_factory):
    own = shutil.copytree(java.path, tmp_path_factory.mktemp("own") / "plugins", symlinks=True)
    assert called("plugins", "prefer", *(CORE + each for each in IN_JAVA), "--plugin-dir", own).status == 0
    use_plugin_folder(own)
    secrets = {"SECRET_TOKEN": "aHVudGVyMi1odW50ZXIy"}  # hunter2-hunter2
    with WatchingEngine(tmp_path_factory.mktemp("engine"), environ=secrets) as made:
        made.plugin_folder = own
        yield made


@pytest.fixture
def new_worker(engine, tmp_path, monkeypatch):
    """Each has a storage of its own, and the engine's work root, and so its JVM."""
    monkeypatch.setenv("SECRET_OF_THE_ENGINE", "c2VjcmV0")

    def make():
        worker = Worker(tmp_path)
        worker.services = worker.services._replace(
            work_root=engine.directory / "work",
            private_paths=(engine.directory / "storage",),
            java_options=OPTIONS,
        )
        return worker

    (engine.directory / "storage").mkdir(exist_ok=True)
    return make


@pytest.fixture
def worker(new_worker):
    return new_worker()


def pid_of(worker):
    return worker.outputs(PROBE)["pid"]


def begun(worker):
    return lambda: "begun" in worker.messages()


def test_a_task_renders_logs_measures_and_gives_outputs(worker):
    worker.variables = {"inputs": {"name": "Zoë {{ 1 }}", "tags": ["a", "b"]}}
    outputs = worker.outputs(
        GREET,
        name="{{ inputs.name }}",
        times="{{ 1 + 1 }}",
        tags="{{ inputs.tags }}",
        price=Decimal("12345678901234567.10"),
        style={"suffix": "{{ '!' }}"},
    )
    text = "Hello Zoë {{ 1 }}Zoë {{ 1 }}, from acme.data.My_Task!"
    assert outputs == {
        "text": text,
        "price": Decimal("12345678901234567.10"),
        "tags": ["a", "b"],
        "cold": False,
    }
    assert worker.logs == [("INFO", f"Said {text}")]
    assert worker.metrics == [("counter", "greetings", 2, {"tone": "WARM"}), ("timer", "took", 1500, {})]


def test_a_task_may_warn_or_fail_with_outputs(worker):
    assert worker.run("com.acme.Hello", name="Al", tone="COLD").state == "WARNING"
    failed = worker.run(GREET, name="Al", tone="RUDE")
    assert (failed.state, failed.error) == ("FAILED", "no greeting for Al: too rude")
    assert failed.outputs["text"].startswith("Hello Al")
    assert "at com.acme.Greet.run" in worker.messages("TRACE")[0]


@pytest.mark.parametrize(
    ("type", "properties", "words"),
    [
        (GREET, {"name": "{{ nobody }}"}, "Unable to find `nobody`"),
        (GREET, {"name": "Al", "times": "{{ 0 }}"}, "times: must be greater than or equal to 1"),
        (GREET, {}, "`name` is required"),
        (PROBE, {"does": "fetch", "at": "kestra:///absent.txt"}, "there is no file at kestra:///absent.txt"),
        (PROBE, {"does": "fetch", "at": "kestra:///acme/_kv/key.json"}, "holds a KV entry"),
        (PROBE, {"does": "half a character"}, "not valid JSON"),
        (PROBE, {"does": "call the server"}, "calls RunContext.inputAndOutput, which needs Kestra's server"),
    ],
)
def test_a_fault_is_named_and_leaves_the_jvm_running(worker, type, properties, words):
    before = pid_of(worker)
    assert words in worker.error(type, properties)
    assert worker.outputs(PROBE, does="print")["pid"] == before


def test_files_pass_both_ways_whole(worker):
    parts = [os.urandom(700_000), b"", b"end"]
    uris = [worker.store(part, f"kestra:///given/a%20b{number}") for number, part in enumerate(parts)]
    uri = worker.outputs("core.storage.Concat", files=uris, extension=".bin")["uri"]
    assert uri.startswith(f"{TASK_FOLDER}/")
    assert worker.read_bytes(uri) == b"".join(parts)
    assert worker.outputs("core.storage.Size", uri=uri) == {"size": 700_003}
    assert [worker.outputs("core.storage.Delete", uri=uri)["deleted"] for _ in range(2)] == [True, False]


def test_binary_ion_is_carried_as_it_is_and_parsed_as_text(worker):
    worker.identity = worker.identity._replace(dialect="2.0")
    rows = [{"a": 1}, {"a": "two\nlines"}]
    whole = worker.read_bytes(uri := write_rows(worker.context(), rows)["uri"])
    assert whole.startswith(BINARY_ION)
    assert worker.outputs(PROBE, does="read rows", at=uri)["value"] == rows
    for content in (whole, whole[:-3]):
        copy, size = worker.outputs(PROBE, does="carry", at=(uri := worker.store(content)))["value"]
        assert (worker.read_bytes(copy), size) == (content, len(content))
    assert "damaged Ion" in worker.error(PROBE, does="read rows", at=uri)


def test_half_a_file_never_appears(worker):
    assert "Pipe not connected" in worker.error(PROBE, does="break a copy", at="kestra:///half.bin")
    assert worker.files.list("main", "kestra:///") == []


def test_the_key_value_store_is_the_engines(worker):
    worker.outputs(
        "core.kv.Set", key="order", value='{"price": 1.5}', kvType="JSON", ttl="PT1H", kvDescription="last"
    )
    entry = worker.key_values.get("main", "acme.data", "order")
    assert (entry.value, entry.description) == ({"price": 1.5}, "last")
    assert timedelta(minutes=59) < entry.expires - entry.created <= timedelta(hours=1)
    worker.key_values.set("main", "acme.data", "day", "2030-01-31", type="DATE")
    assert worker.outputs("core.kv.Get", key="day") == {"value": "2030-01-31"}
    assert worker.outputs("core.kv.GetKeys") == {"keys": ["day", "order"]}
    assert "already exists" in worker.error("core.kv.Set", key="day", value="1", overwrite=False)
    assert worker.outputs("core.kv.Delete", key="day") == {"deleted": True}
    assert worker.outputs(PROBE, does="keep bytes", at="bytes")["value"] == "[0, -1, 65]"


def test_namespace_files_are_the_engines(worker):
    worker.store("select 1", namespace_file_uri("acme.data", "sql/one.sql"))
    worker.store("other", namespace_file_uri("acme.data", "read me.txt"))
    files = worker.outputs("core.namespace.DownloadFiles", namespace="acme.data", files=["**/*.sql"])["files"]
    assert {name: worker.read(uri) for name, uri in files.items()} == {"/sql/one.sql": "select 1"}
    worker.outputs("core.namespace.UploadFiles", namespace="acme", filesMap={"new.txt": worker.store("new")})
    assert worker.read(namespace_file_uri("acme", "new.txt")) == "new"
    worker.outputs("core.namespace.DeleteFiles", namespace="acme.data", files=["**/*.txt"])
    assert worker.files.paths("main", namespace_file_uri("acme.data")) == ["/sql/one.sql"]


@pytest.mark.parametrize(
    ("type", "properties"),
    [
        ("core.kv.Get", {"namespace": "other", "key": "key"}),
        ("core.kv.GetKeys", {"namespace": "other"}),
        ("core.kv.Set", {"namespace": "acme", "key": "key", "value": "1"}),
        ("core.kv.Delete", {"namespace": "other", "key": "key"}),
        ("core.namespace.DownloadFiles", {"namespace": "other", "files": ["file"]}),
        ("core.namespace.UploadFiles", {"namespace": "other", "filesMap": {"new": f"{TASK_FOLDER}/own"}}),
        ("core.namespace.DeleteFiles", {"namespace": "other", "files": ["file"]}),
        ("core.storage.Size", {"uri": "kestra:///other/_files/file"}),
        ("core.storage.Delete", {"uri": "kestra:///other/_files/file"}),
        (PROBE, {"does": "fetch", "at": "kestra:///other/_files/file"}),
        (GREET, {"name": "{{ secret('TOKEN') }}"}),
        (GREET, {"name": "{{ kv('key', 'other') }}"}),
    ],
)
def test_a_fence_holds_for_what_a_plugin_asks_of_its_worker(worker, type, properties):
    worker.key_values.set("main", "other", "key", "theirs")
    for uri in ("kestra:///other/_files/file", f"{TASK_FOLDER}/own"):
        worker.store("text", uri)
    worker.fence_in()
    assert "keeps it from `java`" in worker.error(type, properties)
    worker.fence_in(allow=["java"])
    error = worker.error(type, properties)
    assert "the fence of acme.data" in error and "`java`" not in error
    assert worker.outputs(PROBE, does="fetch", at=f"{TASK_FOLDER}/own")["value"] == "text"
    worker.fence = NO_FENCE
    worker.outputs(type, properties)


def test_a_working_directory_is_shared_with_scripts(worker):
    worker.directory = "shared"
    worker.outputs("scripts.shell.Commands", PROCESS, commands=["printf 'from sh' > a.txt"])
    assert worker.outputs(PROBE, does="read", at="a.txt")["value"] == "from sh"
    worker.outputs(PROBE, does="write", at="b.txt")
    worker.outputs("scripts.shell.Commands", PROCESS, commands=["cat b.txt"])
    assert "from Java" in worker.messages()


def test_the_jvm_is_confined_as_a_script_is(worker, engine):
    own = worker.outputs(PROBE, does="write", at="own.txt")["value"]
    assert not os.path.exists(own)  # noqa: PTH110
    (private := engine.directory / "storage" / "private.txt").write_text("the engine's")
    assert "private.txt" in worker.error(PROBE, does="read", at=str(private))
    assert "preferred.txt" in worker.error(
        PROBE, does="write", at=str(engine.plugin_folder / "preferred.txt")
    )
    assert "value" not in worker.outputs(PROBE, does="variable", at="SECRET_OF_THE_ENGINE")


def test_tasks_run_side_by_side_without_mixing(new_worker):
    def greet(number):
        (worker := new_worker()).variables = {"n": number}
        return worker.outputs(GREET, name="{{ n }}", pattern="{{ who }}")["text"], worker.messages()

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(greet, range(64))) == [(str(n), [f"Said {n}"]) for n in range(64)]


def test_a_kill_ends_a_wait_on_a_socket_and_spares_the_jvm(worker):
    before = pid_of(worker)
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(silent.accept)
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        outcome = worker.cancel_when(accepted.done, "core.http.Request", uri=uri)
        accepted.result()[0].close()
    assert (outcome.error, worker.messages("WARN")) == ("the task was cancelled", [])
    assert pid_of(worker) == before


def test_the_jvm_outlasts_a_sigterm_to_every_process_of_the_service(worker):
    os.kill(before := pid_of(worker), signal.SIGTERM)
    assert {pid_of(worker) for _ in range(100)} == {before}


def test_secrets_and_encrypted_outputs_are_sealed_and_masked(engine):
    execution = engine.run("""
        tasks:
          - {id: told, type: com.acme.Greet, name: "{{ secret('TOKEN') }}", pattern: "{{ who }}"}
          - {id: made, type: com.acme.Greet, name: "{{ 'lmth-ni-edam' | replace({'-': '+'}) }}", tone: SECRET, pattern: "{{ who }}"}
          - id: both
            type: Assert
            conditions: ["{{ outputs.told.text == secret('TOKEN') }}", "{{ outputs.made.text | length == 12 }}"]
    """)  # noqa: E501
    assert execution.state == "SUCCESS"
    written = b"".join(
        record.value or b"" for each in shipped_topics() for record in read_all(engine.log, each)
    )
    assert b"com.acme.Greet" in written
    assert b"hunter2" not in written
    assert b"lmth+ni+edam" not in written


def test_unquoted_yaml_follows_the_plugins_types(engine):
    source = (
        f"id: plain\nnamespace: test\ntasks:\n- id: t\n  type: {GREET}\n  name: NO\n  marks: [1.10, 007]\n"
    )
    execution = engine.end(engine.start(engine.deploy_source(source).id))
    assert execution.state == "SUCCESS", engine.lines(execution["id"])
    outputs = execution.run("t")["outputs"]
    assert (outputs["text"], outputs["tags"]) == ("Hello NO, from test.t", ["1.10", "007"])


def test_a_poll_commits_its_state_with_its_event_or_not_at_all(engine, tmp_path):
    (inbox := tmp_path / "in").mkdir()
    (broken := tmp_path / "in.broken").touch()
    (inbox / "0").write_text("file 0")
    replicas = [engine.add_triggers() for _ in range(2)]
    trigger = {
        "type": "com.acme.NewFiles",
        "folder": str(inbox),
        "interval": "PT0.1S",
        "allowConcurrent": True,
    }
    engine.deploy(flow_with(trigger, "files"))
    assert engine.error("files") == "failed after writing its state"
    broken.unlink()
    for number in range(1, 5):
        (tmp_path / "next").write_text(f"file {number}")
        (tmp_path / "next").rename(inbox / str(number))
        engine.fired(number + 1, "files")
    engine.let_poll("files")
    for replica in replicas:
        replica.stop()
    services = engine.installation.services
    events = sorted(
        (each["name"], services.files.read("main", each["uri"])) for each in engine.fired(5, "files")
    )
    assert events == [(str(number), b"file %d" % number) for number in range(5)]
    assert services.key_values.keys("main", "test") == []
    engine.do(DeleteFlow, namespace="test", flow_id="files")


def test_a_file_that_a_poll_has_deleted_fires_though_its_commit_was_refused(engine, tmp_path, monkeypatch):
    (file := tmp_path / "only").write_text("text")
    trigger = {"type": "com.acme.NewFiles", "folder": str(tmp_path), "deletes": True, "interval": "PT0.1S"}
    with monkeypatch.context() as refusing:
        refusing.setattr("streams.triggers.call.FIRINGS_MAX", 0)
        first = engine.add_triggers()
        engine.deploy(flow_with(trigger, "taken"))
        assert "Its event waits in" in engine.error("taken") and not file.exists()
        first.stop()
    second = engine.add_triggers()
    engine.fired(1, "taken")
    engine.let_poll("taken", 2)
    second.stop()
    [event] = engine.fired(1, "taken")
    assert engine.installation.services.files.read("main", event["uri"]) == b"text"
    engine.do(DeleteFlow, namespace="test", flow_id="taken")


def test_a_trigger_goes_on_from_the_state_that_was_imported(engine, tmp_path):
    for name in ("über", "new"):
        (tmp_path / name).touch()
    store = engine.installation.services.key_values
    store.set("main", "test", "seen", '[{"uri": "über", "version": "1"}]', description="trigger state")
    replica = engine.add_triggers()
    trigger = {"type": "com.acme.NewFiles", "folder": str(tmp_path), "interval": "PT0.1S"}
    engine.deploy(flow_with(trigger, "imported"))
    engine.fired(1, "imported")
    engine.let_poll("imported")
    replica.stop()
    assert [each["name"] for each in engine.fired(1, "imported")] == ["new"]
    engine.do(DeleteFlow, namespace="test", flow_id="imported")
    store.delete("main", "test", "seen")


def test_a_fence_holds_for_a_trigger(engine, tmp_path, monkeypatch):
    (tmp_path / "new").write_text("text")
    fences = {"main/test": {"allow": ["java"]}}
    for name, folder, entries, cause in (
        ("closed", str(tmp_path), {"main": {}}, "`java`"),
        ("secret", "{{ secret('TOKEN') }}", fences, "the secrets of the tenant"),
        ("key", "{{ kv('key', 'other') }}", fences, "the namespace other"),
        ("own", str(tmp_path), fences, None),
    ):
        engine.deploy(flow_with({"type": "com.acme.NewFiles", "folder": folder}, name))
        monkeypatch.setattr(engine.installation.catalog, "own_fences", entries)
        replica = engine.add_triggers()
        if cause:
            assert f"keeps it from {cause}" in engine.error(name)
        else:
            assert engine.fired(1, name)[0]["name"] == "new"
        replica.stop()
        engine.do(DeleteFlow, namespace="test", flow_id=name)


def test_a_realtime_trigger_gives_each_execution_its_own_files_and_stops(engine, worker):
    before, replica = pid_of(worker), engine.add_triggers()
    engine.deploy(flow_with({"type": "com.acme.Ticks"}, "ticks"))
    events = engine.fired(3, "ticks")
    replica.stop()
    engine.do(DeleteFlow, namespace="test", flow_id="ticks")
    assert sorted(each["number"] for each in events) == [1, 2, 3]
    for execution_id, event in zip(engine.ids("ticks"), events, strict=True):
        assert f"/executions/{execution_id}/" in event["uri"]
    assert pid_of(worker) == before


def test_a_realtime_trigger_is_stopped_when_a_commit_fails(engine, monkeypatch):
    monkeypatch.setattr("streams.triggers.call.FIRINGS_MAX", 0)
    replica = engine.add_triggers()
    engine.deploy(flow_with({"type": "com.acme.Ticks"}, "refused"))
    assert engine.error("refused") == "one commit takes 0 events at most, got 1"
    replica.stop()
    engine.do(DeleteFlow, namespace="test", flow_id="refused")


def test_times_keep_their_kinds_between_python_and_java(worker):
    local, clock = datetime(2030, 1, 31, 0, 0, 0, 123456), time(9, 0, 1)  # noqa: DTZ001
    uri = write_rows(worker.context(), [{"local": local, "clock": clock}])["uri"]
    assert worker.outputs(PROBE, does="name classes", at=uri)["value"] == ["LocalDateTime", "LocalTime"]
    from_java = worker.store(
        '{a:ZonedDateTime::"2030-01-31T09:00:00Z[UTC]",b:Instant::"2030-01-31T09:00:00.123456789Z"}'
    )
    assert [row for each in (uri, from_java) for row in read_rows(worker.context(), each)] == [
        {"local": local, "clock": "09:00:01"},
        {"a": datetime(2030, 1, 31, 9, tzinfo=UTC), "b": "2030-01-31T09:00:00.123456789Z"},
    ]


def test_another_tenant_has_another_jvm_and_cannot_see_this_ones_files(worker, new_worker):
    [main] = [each for each in jvm.running_jvms() if each.process.pid == pid_of(worker)]
    (main.folder / "main.txt").write_text("main's")
    other = new_worker()
    other.identity = other.identity._replace(tenant="other")
    assert pid_of(other) != main.process.pid
    assert worker.outputs(PROBE, does="read", at=str(main.folder / "main.txt"))["value"] == "main's"
    assert "main.txt" in other.error(PROBE, does="read", at=str(main.folder / "main.txt"))
    assert "there is no file" in other.error(PROBE, does="fetch", at=worker.store("main's"))


def test_an_ignored_kill_stops_the_jvm_once_its_other_tasks_have_ended(
    worker, new_worker, tmp_path, monkeypatch
):
    monkeypatch.setattr(call, "CANCEL_SECONDS", 0.2)
    bystander = new_worker()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(bystander.outputs, PROBE, does="await", at=str(tmp_path / "go"))
        try:
            until(begun(bystander))
            assert worker.cancel_when(begun(worker), PROBE, does="ignore its kill").state == "FAILED"
            successor = pid_of(worker)
        finally:
            (tmp_path / "go").touch()
        retired = waiting.result()["pid"]
    assert "its JVM is stopped once its 1 other task(s) have ended" in worker.messages("WARN")[0]
    assert successor != retired
    until(lambda: is_gone(retired))


def test_running_out_of_memory_fails_that_task_alone(worker, new_worker, tmp_path):
    bystander = new_worker()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(bystander.outputs, PROBE, does="await", at=str(tmp_path / "go"))
        try:
            until(begun(bystander))
            assert "the JVM ran out of memory; give it more" in worker.error(PROBE, does="hoard")
        finally:
            (tmp_path / "go").touch()
        until(lambda: is_gone(waiting.result()["pid"]))


def test_a_jvm_with_a_nearly_full_heap_is_retired_and_its_task_goes_on(worker, tmp_path):
    pid = pid_of(worker)
    [crowded] = [each for each in jvm.running_jvms() if each.process.pid == pid]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(worker.outputs, PROBE, does="crowd", at=str(tmp_path / "go"))
        try:
            until(lambda: crowded.is_retired or waiting.done())
        finally:
            (tmp_path / "go").touch()
        assert waiting.result() == {"value": 155, "pid": pid}
    until(lambda: is_gone(pid))


def test_a_crash_fails_the_running_tasks_and_the_next_jvm_stops_when_idle(worker, new_worker, monkeypatch):
    bystander = new_worker()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(bystander.error, PROBE, does="await", at="/nowhere")
        until(begun(bystander))
        worker.directory = "kept"
        worker.outputs(PROBE, does="write", at="before.txt")
        error = worker.error(PROBE, does="exit")
        assert error == waiting.result()
    assert error.startswith("the JVM exited with 7, and its 2 running task(s) failed")
    monkeypatch.setattr(jvm, "IDLE_SECONDS", 0.2)
    successor = pid_of(worker)
    until(lambda: is_gone(successor))
    assert (worker.services.work_root / "kept/before.txt").exists()


def test_a_jvm_that_cannot_start_says_why(worker):
    worker.identity = worker.identity._replace(tenant="new")
    worker.services = worker.services._replace(java_options=("-Xwrong",))
    assert "the JVM did not start: Unrecognized option: -Xwrong" in worker.error(PROBE)


def test_a_command_configures_its_plugins_and_its_jvm_dies_with_it(java, processes, tmp_path):
    (config := tmp_path / "config.yaml").write_text("""
        pluginConfigurations:
          - {type: com.acme.Probe, values: {allowed-paths: [/data, /in], camelCase: 1, level: 1}}
          - {type: com.acme.Hello, values: {outputs: {enabled: true}}}
          - {type: com.acme.Probe, values: {level: 2}}
          - {type: io.kestra.plugin.core.trigger.Schedule, values: {recoverMissedSchedules: NONE}}
          - {type: io.kestra.plugin.core.http.Request, values: {allowed-paths: [/data]}}
    """)
    tasks = [
        {"id": "a", "type": PROBE, "does": "configuration"},
        {"id": "b", "type": PROBE, "does": "runner's configuration"},
        {"id": "say", "type": f"{CORE}log.Log", "message": "got {{ [outputs.a.value, outputs.b.value] }}"},
        {"id": "stay", "type": PROBE, "does": "ignore its kill"},
    ]
    flow = save(tmp_path / "flow.yaml", {"tasks": tasks})
    options = ["--plugin-dir", java.path, "--config", config, f"--java-option={OPTIONS[0]}"]
    process = processes.start("env", "-C", tmp_path, HEADRACE, "run", flow, *options)
    await_output(processes, process, "ignoring")
    own, other = json.loads(re.search(r"got (\[.*\])", processes.output(process))[1])
    assert (own["allowed-paths"], own["camelCase"], own["level"]) == (["/data", "/in"], 1, 2)
    assert other == {"outputs.enabled": True}
    assert re.findall(r"(\w+) runs in Python", processes.output(process)) == ["Schedule", "Request"]
    [child] = [each for each in psutil.Process(process.pid).children() if OPTIONS[0] in each.cmdline()]
    process.send_signal(signal.SIGKILL)
    until(lambda: is_gone(child.pid))
