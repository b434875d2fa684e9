"""Every process has the installation's own storage, key and database, or is refused."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest

from streams.engine.effects import Settings
from streams.installation import Installation, identities
from streams.installation.identities import Identities
from streams.runtime.errors import SetupError, Unavailable
from streams.runtime.kafka.broker import free_port
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.memory import MemoryLog
from streams.runtime.topics import shipped_topics
from streams.server.membership import Membership, key_proof, may_use_own_key
from streams.server.settings.engine import services
from streams.storage import Keyring
from tests.support.command import await_output, await_ready, called, headrace, save, typed
from tests.support.history_topics import codec_of
from tests.support.journal import head, journal
from tests.support.permissions import exposed
from tests.support.processes import HEADRACE
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("folder")

OLD, NEW = Keyring.generate_key(), Keyring.generate_key()
COUNTING = """
    tasks:
      - id: count
        type: io.kestra.plugin.core.kv.Set
        key: counter
        value: "{{ (kv('counter', errorOnMissing=false) ?? 0) + 1 }}"
"""
WAITING = """
    inputs: [{id: token, type: SECRET}]
    tasks: [{id: say, type: Log, message: waiting}, {id: wait, type: Sleep, duration: PT1H}]
"""


def problems(env):
    return "\n".join(called("status", "--json", env=env).json["problems"])


def stop(process):
    process.terminate()
    assert process.wait(60) == 0


def test_a_key_is_rotated_in_steps_and_no_other_gets_in(folder):
    log = MemoryLog(shipped_topics(), retain=True)

    def join(*keys, role="worker"):
        installation = Installation(log, Settings(cipher=Keyring(keys)), services(folder, None, folder))
        Membership(installation, [role]).join()

    join()
    for admitted, refused in [
        ([OLD], []),
        ([OLD, NEW], [NEW]),
        ([NEW, OLD], [OLD]),
        ([OLD, NEW], [NEW]),  # one that is yet to be changed starts again
        ([NEW, OLD], [OLD]),
        ([NEW], [OLD]),
    ]:
        join(*admitted)
        with pytest.raises(SetupError, match="is not in HEADRACE_ENCRYPTION_KEY"):
            join(*refused)
    join(role="indexer")


def test_of_two_claims_at_once_the_first_counts_for_both():
    log = MemoryLog(shipped_topics(), retain=True)
    one, other = Identities(log), Identities(log)
    assert one.read() == other.read() == {}
    assert one.record("storage", "first").value == other.record("storage", "second").value == "first"
    other.adopt("storage", "moved")
    assert one.read()["storage"].value == Identities(log).read()["storage"].value == "moved"


def test_a_start_waits_for_a_slow_broker_but_not_for_ever(monkeypatch):
    log, clock = MemoryLog(shipped_topics(), retain=True), SimpleNamespace(seconds=0)
    Identities(log).record("storage", "first")
    monkeypatch.setattr(identities, "time", SimpleNamespace(monotonic=lambda: clock.seconds))

    def read_when_served_after(seconds):
        reader, served_at = MemoryLog.reader(log, identities.TOPIC, {0: None}), clock.seconds + seconds
        serve = reader.poll

        def poll(timeout):
            clock.seconds += 1
            return serve(timeout) if clock.seconds >= served_at else []

        reader.poll, log.reader = poll, lambda *_: reader
        return Identities(log).read()

    assert read_when_served_after(25)["storage"].value == "first"
    with pytest.raises(Unavailable, match="did not serve layout within 30 s"):
        read_when_served_after(35)


def test_a_run_refuses_a_storage_of_kestras_until_it_is_adopted(folder):
    (files := folder / "copied/main/test/_files").mkdir(parents=True)
    (files / "q.sql").write_text("old")
    (files / "q.sql.v2").write_text("new")
    flow = save(folder / "f.yaml", "tasks: [{id: a, type: Log, message: \"{{ read('q.sql') }}\"}]")
    assert "q.sql.v2" in headrace("run", flow, "--storage", "copied").refusal()
    evaluate = ["eval", "{{ read('q.sql') }}", "--namespace", "test", "--storage", "copied"]
    assert "copied from Kestra" in called(*evaluate).refusal()
    assert called("adopt", "storage", "--storage", "copied").status == 0
    assert called(*evaluate).out == "old"


def test_an_installation_keeps_to_its_storage_and_key(env, cluster, folder, processes):
    port, storage, data_dir = free_port(), folder / "storage", folder / "data"
    data_dir.mkdir()
    env |= {"HEADRACE_STORAGE": str(storage), "HEADRACE_ENCRYPTION_KEY": OLD}
    roles = ["executor", "coordinator", "worker", "indexer", "api"]
    server = processes.start(HEADRACE, "serve", *roles, "--port", port, "--data-dir", data_dir, env=env)
    await_ready(processes, server, port)
    api, remote = f"http://127.0.0.1:{port}/api/v1/main", ["--server", f"127.0.0.1:{port}"]
    counter, start = f"{api}/namespaces/test/kv/counter", ["execution", "start", "test.flow", "-f", *remote]
    flow = save(folder / "f.yaml", COUNTING)
    assert called("flow", "deploy", flow, *remote).status == called(*start).status == 0
    assert exposed(data_dir) == exposed(storage) == []

    # A draft touches neither the deployed flow nor its keys.
    draft = headrace("run", save(folder / "draft.yaml", COUNTING.replace("+ 1", "+ 100")), env=env)
    assert (draft.status, "in memory" in draft.err) == (0, True)
    assert (
        "Type --kafka to join it" in headrace("dev", "--flows", ".", "--data-dir", "dev", env=env).refusal()
    )
    apart = processes.start(
        HEADRACE, "dev", "--memory", "--port", other := free_port(), "--data-dir", folder / "dev", env=env
    )
    await_ready(processes, apart, other)
    assert httpx.get(counter.replace(str(port), str(other))).status_code == 404
    stop(apart)
    assert httpx.get(f"{api}/flows/test/flow").json()["revision"] == httpx.get(counter).json()["value"] == 1

    assert "same --storage" in headrace("serve", "worker", "--storage", "other", env=env).refusal()
    assert not (folder / "other").exists()
    assert "same keys" in headrace("serve", "worker", "--encryption-key", NEW, env=env).refusal()

    storage.rename(folder / "away")
    failed, answer = called(*start), httpx.get(counter)
    assert (failed.status, answer.status_code, storage.exists()) == (1, 503, False)
    assert ("is missing" in failed.out, "WrongStorage" in failed.out) == (True, False)
    until(lambda: f"The storage {storage} is missing" in problems(env))
    (folder / "away").rename(storage)
    assert (called(*start).status, httpx.get(counter).json()["value"]) == (0, 2)
    until(lambda: "storage" not in problems(env))
    stop(server)

    keyless = env | {"HEADRACE_ENCRYPTION_KEY": ""}
    assert "cannot stand in" in headrace("run", flow, *typed(env), env=keyless).refusal()

    # A backup carries both. A copy of the storage is the same storage, and a lost key can be given up.
    assert called("backup", "saved.gz", env=env).status == 0
    env["HEADRACE_PREFIX"] += "moved."
    assert called("restore", "saved.gz", "--partitions", 1, env=env).status == 0
    assert "same --storage" in headrace("run", flow, *typed(env), "--storage", "other", env=env).refusal()
    assert called("adopt", "key", "--encryption-key", NEW, env=env).status == 0
    moved = ["--storage", shutil.copytree(storage, folder / "copy"), "--encryption-key", NEW]
    assert headrace("run", flow, *typed(env), *moved, env=env).status == 0
    assert called("adopt", "storage", "--storage", "other", env=env).status == 0
    with closing(KafkaLog(replace(cluster, prefix=env["HEADRACE_PREFIX"]))) as log:
        assert Identities(log).read()["storage"].value == (folder / "other/_identity").read_text()


def test_a_run_that_serves_keeps_its_key_and_gives_way_to_a_server_with_another(
    env, cluster, folder, processes
):
    flow = save(folder / "f.yaml", WAITING)
    run = processes.start(
        "env", "-C", folder, HEADRACE, "run", flow, "-i", "token=hunter2", *typed(env), env=env
    )
    await_output(processes, run, "waiting")
    with closing(KafkaLog(cluster)) as log:
        own = Keyring([(folder / ".headrace/key").read_text()])
        assert may_use_own_key(own, log)
        Identities(log).adopt("key", key_proof(Keyring([NEW])))
        assert (run.wait(60), may_use_own_key(own, log)) == (2, False)
        assert "is not in HEADRACE_ENCRYPTION_KEY" in processes.output(run)
        Identities(log).adopt("key", key_proof(own))
        assert may_use_own_key(own, log)


def test_an_installation_has_one_history_and_a_backup_waits_for_it(env, cluster, folder, processes):
    def indexer(name):
        return processes.start(HEADRACE, "serve", "indexer", "--data-dir", folder / name, env=env)

    def ids(name):
        with closing(sqlite3.connect(folder / name / "history.db")) as database:
            return [each for (each,) in database.execute("SELECT id FROM executions")]

    await_output(processes, first := indexer("first"), "Ready")
    (folder / "copy").mkdir()
    with closing(sqlite3.connect(folder / "first/history.db")) as database:
        database.execute("VACUUM INTO ?", [str(folder / "copy/history.db")])
    for refused in [indexer("second"), indexer("copy")]:
        assert refused.wait(60) == 2
        assert "is not the installation's history" in processes.output(refused)

    assert called("adopt", "history", "--data-dir", "second", env=env).status == 0
    assert first.wait(60) == 2
    with closing(KafkaLog(cluster)) as log:
        log.write([codec_of(log).encode(journal(head("a")), [])])
    assert "No indexer is catching up" in called("backup", "saved.gz", env=env).refusal()
    assert called("backup", "hasty.gz", "--without-indexer", env=env).status == 0

    (folder / "second/history.db").unlink()  # an empty one in the same place catches up
    await_output(processes, second := indexer("second"), "Ready")
    assert (called("backup", "saved.gz", env=env).status, ids("second")) == (0, ["a"])
    stop(second)
