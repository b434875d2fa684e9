"""`headrace backup` and `restore` on real Kafka."""

import subprocess
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import pytest

from streams.engine.records.commands import Resume
from streams.engine.records.events import StateChange
from streams.engine.times import to_millis
from streams.flow.properties import parse_instant
from streams.indexer.writer import rebuild
from streams.installation import RECORD_TYPES
from streams.ops.backup import restoring
from streams.runtime.codec import Codec
from streams.runtime.errors import SetupError
from streams.runtime.kafka.admin import Sizing, TopicAdmin
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.log import Record
from streams.runtime.topics import shipped_topics
from streams.runtime.transaction import dead_letter
from streams.server.settings.server import open_history
from tests.ops.backup.samples import APPROVAL, SAMPLE
from tests.support.engine import KafkaEngine
from tests.support.processes import HEADRACE

EVERY_SECOND = """
    id: ticking
    triggers: [{id: tick, type: Schedule, cron: "* * * * * *", withSeconds: true}]
    tasks: [{id: note, type: Log, message: tick}]
"""


def headrace(cluster, *words):
    command = [HEADRACE, *map(str, words), "--kafka", cluster.address, "--prefix", cluster.prefix]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def ticks(engine):
    """The date of each execution, by its id."""
    executions = (change.execution for change in engine.messages("execution-state-change", StateChange))
    return {each.id: each.trigger.variables["date"] for each in executions if each.trigger}


def test_an_installation_moves_to_more_partitions(tmp_path, cluster):
    file, other = tmp_path / "backup.gz", replace(cluster, prefix=f"{cluster.prefix}moved.")
    with KafkaEngine(tmp_path / "old", cluster, partitions=1) as old:
        old.deploy(APPROVAL, EVERY_SECOND)
        old.reach(paused := old.start("approval"), "PAUSED")
        old.reach(queued := old.start("approval"), "QUEUED")
        old.until(lambda: len(old.ids("ticking")) >= 2)
        status, said = headrace(cluster, "backup", file)
        assert (status, file.exists()) == (2, False)
        assert "is running" in said
    status, said = headrace(cluster, "backup", file)
    assert (status, said[:15], file.stat().st_mode & 0o077) == (0, "Saved 2 flows, ", 0), said
    assert headrace(cluster, "backup", file) == (
        2,
        f"Error: {file} exists already. A backup never replaces a file.\n",
    )
    status, said = headrace(cluster, "restore", file)
    assert status == 2
    assert "is not empty" in said

    status, said = headrace(other, "restore", file, "--partitions", 2)
    assert (status, said[-16:]) == (0, "on 2 partitions\n"), said
    with open_history("sqlite://", tmp_path) as history, closing(KafkaLog(other)) as log:
        rebuild(log, history)
        with history.database.reading() as connection:
            found = connection.exec_driver_sql("SELECT id, state FROM executions WHERE flow_id = 'approval'")
            assert dict(found.all()) == {paused: "PAUSED", queued: "QUEUED"}
    with KafkaEngine(tmp_path / "old", cluster, partitions=1, roles=()) as old:
        before = ticks(old)
    with KafkaEngine(tmp_path / "new", other) as new:
        new.do(Resume, paused)
        assert [each.action for each in new.messages("audit")] == ["Deploy", "Deploy", "Resume"]
        new.reach(queued, "PAUSED")
        assert new.end(paused).state == "SUCCESS"
        new.until(lambda: len(new.ids("ticking")) >= 3)
        dates = sorted(to_millis(parse_instant(date)) for date in (before | ticks(new)).values())
    assert len(dates) > len(before)
    assert {later - earlier for earlier, later in pairwise(dates)} == {1000}


def test_a_backup_counts_the_dead_letters_that_it_leaves_behind(tmp_path, cluster):
    with closing(KafkaLog(cluster)) as log:
        TopicAdmin(log, shipped_topics()).apply(Sizing(1))
        letter = dead_letter(Record("execution-command", 0, b"key", b"junk", []), "a test")
        log.write([Codec(shipped_topics(), RECORD_TYPES, log.partitions).encode(letter, [])] * 3)
    assert headrace(cluster, "dead-letter", "retry", 0)[0] == 0
    status, said = headrace(cluster, "backup", tmp_path / "backup.gz")
    assert status == 0
    assert "1 waiting records" in said
    assert "2 of them had not been retried" in said


def test_no_replica_starts_on_a_restore_that_was_interrupted(cluster, monkeypatch):
    with closing(KafkaLog(cluster)) as log:
        admin = TopicAdmin(log, shipped_topics())
        admin.apply(Sizing(1))
        monkeypatch.setattr(restoring._Writer, "finish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            restoring.restore(log, SAMPLE)
        with pytest.raises(SetupError, match="has not finished"):
            admin.require()
