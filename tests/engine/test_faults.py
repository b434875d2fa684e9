"""One bad record, row or rule harms only its own execution."""

from contextlib import closing
from unittest.mock import Mock

import pytest

from streams.engine.executions import agenda, upcalls
from streams.engine.executions.tasks import blocks
from streams.engine.records.commands import Kill, Start
from streams.engine.records.reports import PassOver
from streams.installation.identities import Identities
from streams.installation.mirror import stamp
from streams.ops.log_replay.partition import ReplayInstallation
from streams.ops.status.collector import StatusCollector
from streams.ops.status.reporter import Reporter
from streams.runtime.errors import Blocked, Unavailable
from streams.runtime.log import Record
from streams.server.configuring import configure
from tests.support.engine import DAY, HOUR
from tests.support.scenarios import limited, states


@pytest.mark.parametrize("fault", ["rule", "row"])
def test_a_fault_fails_one_execution_and_pays_its_duties(make_engine, monkeypatch, fault):
    engine = make_engine(keep_executions=0, partitions=1)
    engine.deploy(limited(1, id="child"), "tasks: [{id: call, type: Subflow, flowId: child}]")
    first, second = engine.start(), engine.start()
    engine.settle()
    doomed = engine.get(first).run("call")["outputs"]["executionId"]
    if fault == "row":
        engine.local.loops[1].shards[0].store.write({f"{doomed}/r/nap".encode(): b"not a row"})
    else:
        monkeypatch.setitem(
            agenda._RULES,
            upcalls.Ended,
            lambda step, run: blocks.child_ended(step, run) if step.head.id != doomed else 1 / 0,
        )
    engine.pass_time(DAY)
    assert states(engine, [doomed, first, second]) == "FFS"
    assert engine.head(doomed).reason.startswith("The engine could not go on")
    assert engine.dead_letters()
    assert engine.table("executor") == {}


def test_a_start_from_kcat_needs_no_id_stamp_or_partition(engine):
    engine.deploy(
        "{inputs: [{id: n, type: INT}], tasks: [{id: a, type: Return, format: '{{ inputs.n + 1 }}'}]}"
    )
    line = b'{"type": "Start", "namespace": "test", "flowId": "flow", "inputs": {"n": "1"}}'
    future_stamp = [("catalog", b"999999")]
    engine.log.write(
        [
            Record("execution-command", 0, None, line, []),
            Record("execution-command", 1, None, line, future_stamp),
        ]
    )
    engine.settle()
    assert [engine.get(each).values("a") for each in engine.ids("flow")] == [["2"], ["2"]]


def test_an_id_cannot_reach_another_executions_rows(make_engine):
    engine = make_engine()
    run = engine.start(engine.deploy(limited(0)))
    engine.client.send([Kill(execution_id=f"{run}/r/nap"), Kill(execution_id="~position")])
    engine.pass_time(HOUR)
    assert (engine.get(run).state, len(engine.dead_letters())) == ("SUCCESS", 2)


def test_a_record_of_a_newer_format_in_the_catalog_can_be_passed_over(make_engine):
    engine = make_engine()
    engine.log.write([Record("catalog", 0, b"key", b"{}", [("version", b"2")])])
    with pytest.raises(Unavailable, match="headrace skip record"):
        ReplayInstallation(engine.installation)
    word = PassOver(topic="catalog", partition=0, offset=0, time=engine.log.now())
    engine.log.write([engine.installation.codec.encode(word, [])])
    assert engine.run("tasks: [{id: a, type: Return}]").state == "SUCCESS"


def problems(engine):
    Reporter(engine.installation, "one", ["executor"], [], lambda: True).report()
    with closing(StatusCollector(engine.log)) as collector:
        return " ".join(collector.status().problems)


def test_only_what_needs_the_catalog_past_a_newer_record_waits(make_engine, caplog):
    engine = make_engine()
    log, codec, mirror = engine.log, engine.installation.codec, engine.installation.mirror
    running = engine.start(engine.deploy(limited(0)))
    engine.settle()
    offset, at = mirror.current(), log.now()
    log.write([Record("catalog", 0, b"key", b"{}", [("version", b"2")])])
    engine.pass_time(HOUR)
    assert (engine.get(running).state, mirror.refresh()) == ("SUCCESS", offset)
    way_out = f"`headrace skip record catalog 0 {offset}`"
    assert way_out in problems(engine)
    assert configure(engine.installation) is None
    with pytest.raises(Unavailable, match=way_out):
        engine.start()
    later = Start(execution_id="later", namespace="test", flow_id=engine.get(running)["flowId"])
    log.write([codec.encode(later, stamp(mirror.high_watermark()))])
    engine.settle()
    assert "later" not in engine.watcher.heads

    log.write([codec.encode(PassOver(topic="catalog", partition=0, offset=offset, time=at), [])])
    assert way_out not in problems(engine)
    assert engine.end("later").state == "SUCCESS"
    caplog.clear()
    ReplayInstallation(engine.installation).close()
    assert "Passing over" not in caplog.text


@pytest.mark.parametrize("topic", ["worker-inbox", "reply", "replica-report", "layout", "dead-letter"])
def test_a_newer_record_stops_no_reader_that_can_do_without_it(make_engine, topic):
    engine = make_engine(partitions=1)
    key = engine.client.new_request_name().partition("/")[0].encode() if topic == "reply" else None
    engine.log.write([Record(topic, 0, key, b"{}", [("version", b"2")])])
    assert engine.run("tasks: [{id: a, type: Return}]").state == "SUCCESS"
    assert configure(engine.installation)
    assert Identities(engine.log).read() == {}
    assert ("1 dead letter" in problems(engine)) == (topic == "worker-inbox")


def test_a_job_waits_for_the_catalog_that_its_worker_cannot_read(make_engine, monkeypatch):
    engine = make_engine()
    reach = Mock(side_effect=[Blocked(), *[None] * 99])
    monkeypatch.setattr(engine.installation.mirror, "reach", reach)
    run = engine.start(
        engine.deploy("tasks: [{id: a, type: io.kestra.plugin.core.kv.Set, key: k, value: v}]")
    )
    engine.until(lambda: run in engine.watcher.heads and engine.watcher.heads[run].is_over)
    assert reach.called and engine.get(run).state == "SUCCESS"
