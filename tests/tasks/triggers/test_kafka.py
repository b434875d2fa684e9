"""The Kafka trigger against a real broker."""

import json
import time
from contextlib import closing
from datetime import UTC, datetime

import msgspec
import pytest
from confluent_kafka import Producer, TopicCollection, TopicPartition

from streams.engine.records.cursors import Advance, Firing
from streams.engine.records.flows import DeleteFlow
from streams.engine.records.positions import ClaimPositions, Move, Span, SteerPositions
from streams.engine.records.reports import Report
from streams.runtime.kafka.broker import free_port
from streams.tasks import Cancelled
from streams.triggers.kafka import reader
from streams.triggers.kafka.context import ReaderContext
from tests.support.engine import KEY, KafkaEngine
from tests.support.processes import HEADRACE
from tests.support.watching import flow_with
from tests.support.worker import Worker


def values(engine, count, flow_id="flow"):
    return sorted(each["value"] for each in engine.fired(count, flow_id))


def test_two_flows_of_one_group_each_get_every_record_with_kestras_variables(engine, topic):
    sent = datetime.now(UTC).replace(microsecond=0)
    topic.create().send(
        b'{"total": 7}',
        partition=1,
        key=b"k",
        headers={"from": "shop"},
        timestamp=int(sent.timestamp() * 1000),
    )
    engine.add_triggers()
    engine.deploy(flow_with(topic.trigger(valueDeserializer="JSON"), "parsed"))
    assert engine.fired(1, "parsed") == [
        {
            "key": "k",
            "value": {"total": 7},
            "topic": topic.name,
            "headers": [{"from": "shop"}],
            "partition": 1,
            "timestamp": f"{sent:%Y-%m-%dT%H:%M:%SZ}",
            "offset": 0,
        }
    ]
    with closing(topic.group()) as group:
        engine.until(lambda: group.committed([TopicPartition(topic.name, 1)], 30)[0].offset == 1)
    engine.deploy(flow_with(topic.trigger(), "plain"))
    topic.send(b"8")
    assert values(engine, 2, "plain") == ["8", '{"total": 7}']
    assert engine.fired(2, "parsed")[1]["value"] == 8


def test_neither_a_doubled_reader_nor_a_reset_group_starts_a_record_again(engine, topic):
    topic.create()
    replicas = [engine.add_triggers(), engine.add_triggers()]
    engine.deploy(flow_with(topic.trigger()))
    sent = [f"{number:03}" for number in range(301)]
    topic.send(*sent[:280])
    topic.send(*sent[280:300], partition=1)
    engine.fired(300)
    group = topic.group()
    engine.until(lambda: group.committed([TopicPartition(topic.name, 0)], 30)[0].offset == 280)
    for replica in replicas:
        replica.stop()
    group.commit(offsets=[TopicPartition(topic.name, 0, 0)], asynchronous=False)
    group.close()
    engine.add_triggers()
    topic.send(sent[300])
    engine.until(lambda: sent[300] in values(engine, 301))
    assert values(engine, 301) == sent


def test_it_begins_at_the_groups_offset_or_else_at_the_end(engine, topic):
    topic.create().send("taken", "waiting")
    topic.send("old", partition=1)
    group = topic.group()
    group.commit(offsets=[TopicPartition(topic.name, 0, 1)], asynchronous=False)
    group.close()
    engine.add_triggers()
    engine.deploy(flow_with(topic.trigger(reset=None)))
    engine.fired(1)
    topic.send("new", partition=1)
    assert values(engine, 2) == ["new", "waiting"]


def test_a_topic_or_partition_that_appears_later_is_read_from_its_start(engine, topic):
    engine.add_triggers()
    engine.deploy(flow_with(topic.trigger(reset=None)))
    engine.deploy(flow_with(topic.trigger(reset=None, topic=None, topicPattern=f"{topic.name}.*"), "pattern"))
    assert engine.error() == f"Kafka: there is no topic {topic.name}"
    engine.until(lambda: engine.table("flow").get("main:test:pattern/position/selection", b"").count(b"note"))
    topic.create(1).send("a")
    engine.fired(1)
    topic.grow(2)
    topic.send("b", partition=1)
    assert values(engine, 2) == values(engine, 2, "pattern") == ["a", "b"]
    assert engine.cursor().error is None


def test_bad_large_and_aborted_records_hold_up_no_other(engine, topic):
    topic.create()
    producer = Producer(topic.settings | {"transactional.id": topic.name})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic.name, b'"aborted"', partition=0)
    producer.flush(60)
    producer.abort_transaction(60)
    topic.send(b"{not json", json.dumps("x" * 900_000), b'"last"')
    engine.add_triggers()
    trigger = topic.trigger(reset=None, valueDeserializer="JSON", since="2020-01-01T00:00:00Z")
    engine.deploy(flow_with(trigger), flow_with(trigger | {"onSerdeError": {"type": "SKIPPED"}}, "skipping"))
    assert values(engine, 3) == ["last", "x" * 900_000, "{not json"]
    assert [each["value"] for each in engine.fired(3) if "not JSON" in each.get("error", "")] == ["{not json"]
    assert values(engine, 2, "skipping") == ["last", "x" * 900_000]


def test_a_records_numbers_keep_their_digits(engine, topic):
    topic.create().send(order := '{"id":1234567890123456789,"total":12500000.50}')
    engine.add_triggers()
    log = {"id": "say", "type": "Log", "message": "{{ trigger.value | toJson }}"}
    engine.deploy(flow_with(topic.trigger(valueDeserializer="JSON")) | {"tasks": [log]})
    engine.fired(1)
    assert engine.lines(engine.end(engine.ids("flow")[0])["id"]) == [("INFO", order)]


def test_header_filters_choose_records(engine, topic):
    topic.create().send("other", headers={"kind": "y"})
    topic.send("wanted", headers=[("kind", "y"), ("kind", "x")])
    engine.add_triggers()
    engine.deploy(flow_with(topic.trigger(headerFilters={"kind": "x"})))
    assert values(engine, 1) == ["wanted"]


def test_records_that_were_removed_unread_stop_it_until_the_loss_is_accepted(engine, topic):
    topic.create().send("a")
    replica = engine.add_triggers()
    engine.deploy(flow_with(topic.trigger()))
    engine.fired(1)
    replica.stop()
    topic.send("b", "c", "d")
    topic.remove_before(3)
    engine.add_triggers()
    assert engine.error() == (
        f"Kafka: the offsets 1 to 2 of partition 0 of {topic.name} were removed before they were read. "
        "To go on from offset 3, set `failOnDataLoss: false`"
    )
    assert values(engine, 1) == ["a"]
    engine.deploy(flow_with(topic.trigger(failOnDataLoss=False)))
    assert (values(engine, 2), engine.cursor().error) == (["a", "d"], None)


def test_a_topic_that_is_made_anew_under_a_reader_is_read_once_from_its_start(engine, topic, monkeypatch):
    monkeypatch.setattr("streams.triggers.kafka.reader.DISCOVER_SECONDS", 3600)
    topic.create().send("a")
    engine.add_triggers()
    engine.deploy(flow_with(topic.trigger()))
    engine.fired(1)
    topic.make_anew().send("b", "c", "d")
    assert values(engine, 4) == ["a", "b", "c", "d"]


class Call(ReaderContext):
    """Keeps its offsets in its cursor, as during an upgrade. It ends when they have come to `end`."""

    read = reader.read

    def commit(self, events=(), cursor=None):
        self.values += [each["value"] for each in events]
        self.cursor = json.loads(msgspec.json.encode(cursor))
        if self.values and self.offsets["next"]["0"] == self.end:
            raise Cancelled

    @property
    def offsets(self):
        return next(iter(self.cursor["topics"].values()))


@pytest.fixture
def read(tmp_path, topic):
    """Calls the trigger with a cursor that a test can change: no broker cuts a log back on request."""
    worker = Worker(tmp_path)

    def call(before, end, **more):
        made = Call(worker.services, worker.identity, {}, lambda *_: None)
        made.cursor, made.end, made.values = before and before.cursor, end, []
        properties = topic.trigger(**more)
        made.error = worker.run(properties.pop("type"), properties, made).error
        return made

    topic.create(1)
    return call


def test_a_cursor_of_the_first_release_goes_on(topic, read):
    topic.send("a", "b")
    first = read(None, 2)
    first.cursor["topics"][topic.name] = {"id": first.offsets["id"], "next": {"0": 1}}
    assert read(first, 2).values == ["b"]


@pytest.mark.parametrize("remembered", [{"next": {"0": 3}, "last": {}}, {"next": {"0": 3}}, {}])
def test_a_log_that_was_cut_back_stops_it_even_once_it_has_grown_again(topic, read, remembered):
    now = round(datetime.now(UTC).timestamp() * 1000)
    topic.send("kept", timestamp=now - 2)
    topic.send("new", timestamp=now)
    call = read(None, 2)
    # As if other records had been read after the first, which the broker has since lost.
    offset = int(remembered.get("next", {"0": 2})["0"])
    call.offsets.update({"last": {"0": [offset - 1, now - 1]}} | remembered)
    call = read(call, 2)
    assert f"partition 0 of {topic.name} was cut back after it had been read to offset {offset}" in call.error
    topic.send("newer", "newest")
    call = read(call, 4)
    assert ("was cut back" in call.error, call.values) == (True, [])
    repeated = ["kept"] if "last" in remembered else []
    assert read(call, 4, failOnDataLoss=False).values == [*repeated, "new", "newer", "newest"]


def test_the_removal_of_a_transactions_marker_is_no_loss(topic, read):
    producer = Producer(topic.settings | {"transactional.id": topic.name})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic.name, b"a")
    producer.commit_transaction(60)
    call = read(None, 2)
    topic.remove_before(2)
    topic.send("b")
    assert read(call, 3).values == ["b"]


def test_on_another_cluster_it_does_not_begin_at_the_end(topic, read):
    topic.send("a")
    call = read(None, 1, groupId="moved")
    call.cursor["selection"] |= {"cluster": "old", "group": topic.name}
    call.offsets["id"] = "old"
    assert "is now on another cluster" in read(call, 1, reset=None).error
    assert read(call, 1, reset=None, failOnDataLoss=False).values == ["a"]


def test_an_unreachable_cluster_and_a_wrong_property_are_named(engine, topic, monkeypatch):
    monkeypatch.setattr("streams.triggers.kafka.topics.REQUEST_SECONDS", 2)
    engine.add_triggers()
    engine.deploy(flow_with(topic.trigger(properties={"bootstrap.servers": f"127.0.0.1:{free_port()}"})))
    engine.deploy(flow_with(topic.trigger(properties=topic.settings | {"colour": "red"}), "wrong"))
    assert "colour" in engine.error("wrong")
    assert "Connection refused" in engine.error()


def test_replicas_share_a_triggers_partitions_and_take_over_from_one_that_is_killed(
    tmp_path, cluster, processes, topic
):
    topic.create()
    with KafkaEngine(tmp_path, cluster) as engine:
        replicas = [
            processes.start(
                *(HEADRACE, "serve", "trigger", "--kafka", cluster.address, "--prefix", cluster.prefix),
                *("--data-dir", tmp_path / disk, "--kafka-property", "session.timeout.ms=6000"),
                *("--storage", tmp_path / "storage"),
                env={"HEADRACE_ENCRYPTION_KEY": KEY},
            )
            for disk in ("one", "two")
        ]

        def shares():
            latest = {each.replica: each for each in engine.messages("replica-report", Report)}
            return [len(it.records) for each in latest.values() for it in each.trigger_lags]

        engine.deploy(flow_with(topic.trigger()))
        engine.until(lambda: time.sleep(0.2) or shares() == [1, 1])
        for partition in (0, 1):
            topic.send(*map(str, range(300 * partition, 300 * partition + 300)), partition=partition)
        engine.until(lambda: engine.ids("flow"))
        replicas[0].kill()
        for partition in (0, 1):
            topic.send(str(600 + partition), partition=partition)

        def started():
            return sorted(int(engine.head(each).trigger.variables["value"]) for each in engine.ids("flow"))

        engine.until(lambda: started()[-2:] == [600, 601] and len(started()) >= 602)
        assert started() == [*range(602)]
        replicas[1].terminate()
        assert replicas[1].wait(60) == 0


def test_no_edit_of_its_flow_reads_a_record_again(engine, topic):
    topic.create(1)
    engine.add_triggers()
    first = topic.trigger(since="2020-01-01T00:00:00Z")
    edits = [{}, {"groupId": "other"}, {}, {"id": "renamed"}, {"since": "2019-01-01T00:00:00Z"}, None, {}]
    sent = []
    for edit in edits:
        if edit is None:
            engine.do(DeleteFlow, namespace="test", flow_id="flow")
        else:
            engine.deploy(flow_with(first | edit))
        sent.append(str(len(sent)))
        topic.send(sent[-1])
        engine.until(lambda edit=edit: edit is None or sent[-1] in values(engine, 1))
    assert values(engine, 1) == sent


def test_two_triggers_of_one_flow_each_get_every_record_with_its_trace(engine, topic):
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    topic.create().send("a", headers={"traceparent": trace})
    topic.send("b", headers={"traceparent": b"\xff"}, partition=1)
    engine.add_triggers()
    late = topic.trigger(id="late", disabled=True)
    engine.deploy(flow_with({}) | {"triggers": [topic.trigger(id="early"), late]})
    engine.fired(2)
    engine.deploy(flow_with({}) | {"triggers": [topic.trigger(id="early"), late | {"disabled": False}]})
    engine.fired(4)
    heads = map(engine.head, engine.ids("flow"))
    assert {(each.trigger.id, each.trigger.variables["value"], each.trace) for each in heads} == {
        (name, *record) for name in ("early", "late") for record in (("a", trace), ("b", None))
    }


def test_the_first_releases_cursor_is_taken_over_whole_and_once(engine, topic):
    topic.create().send("read", "next")
    topic.send("read too", "unselected", partition=1)
    [described] = topic.admin.describe_topics(TopicCollection([topic.name])).values()
    cluster = topic.admin.describe_cluster().result().cluster_id
    released = {
        "selection": {
            "group": "old",
            "topics": [topic.name],
            "pattern": None,
            "partitions": [],
            "cluster": cluster,
        },
        "topics": {topic.name: {"id": str(described.result().topic_id), "next": {"0": 1, "1": 1}}},
    }
    trigger = topic.trigger(since="2020-01-01T00:00:00Z")
    engine.deploy(flow_with(trigger | {"partitions": [0]}))
    address = {"namespace": "test", "flow_id": "flow", "trigger_id": "watch", "revision": 1}
    engine.do(Advance, **address, version=0, value=released)
    engine.add_triggers()
    assert values(engine, 1) == ["next"]
    stale = engine.ask(Advance, **address, version=1, value=released, firings=[Firing(execution_id="stale")])
    assert (stale.verdict, engine.cursor().value) == ("conflict", "positions")
    engine.deploy(flow_with(topic.trigger(reset=None, id="renamed")))
    assert values(engine, 2) == ["next", "unselected"]


def position_name(engine):
    moves = (move for each in engine.messages("flow-command", Advance) for move in each.moves or ())
    return next(move.name for move in moves if move.name != "selection")


def test_a_cut_that_a_position_remembers_stops_it_until_a_seek(engine, topic):
    topic.create(1).send("a", "b")
    replica = engine.add_triggers()
    engine.deploy(flow_with(topic.trigger()))
    engine.fired(2)
    replica.stop()
    name = position_name(engine)
    address = {"namespace": "test", "flow_id": "flow", "trigger_id": "watch"}
    position = engine.do(ClaimPositions, **address, readers={name: []}).cursor.positions[name]
    other_record = Move(name=name, version=position.version, offset=2, note={"last": [1, 7]})
    engine.do(Advance, **address, revision=1, version=0, moves=[other_record])
    engine.add_triggers()
    assert "was cut back after it had been read to offset 2" in engine.error()
    engine.do(SteerPositions, **address, seek={name: 1})
    assert (values(engine, 3), engine.cursor().error) == (["a", "b", "b"], None)


def test_a_reprocess_passes_a_deduplication_key_and_a_seek_does_not(engine, topic):
    topic.create(1).send("a", "a")
    engine.add_triggers()
    engine.deploy(flow_with(topic.trigger(deduplicationKey="{{ trigger.value }}")))
    engine.fired(1)
    name, address = position_name(engine), {"namespace": "test", "flow_id": "flow", "trigger_id": "watch"}
    engine.do(SteerPositions, **address, seek={name: 0}, reprocess={name: Span(offset=0, end=1)})
    topic.send("b")
    engine.until(lambda: "b" in values(engine, 3))
    assert values(engine, 3) == ["a", "a", "b"]


def test_a_reprocess_starts_each_record_once_though_its_readers_are_doubled_and_stopped(
    engine, topic, monkeypatch
):
    monkeypatch.setattr("streams.triggers.kafka.topics.BATCH_RECORDS", 2)
    sent = [f"{number:02}" for number in range(30)]
    topic.create(1).send(*sent)
    first = engine.add_triggers()
    engine.deploy(flow_with(topic.trigger()))
    engine.fired(30)
    spans = {position_name(engine): Span(offset=0, end=30)}
    engine.do(SteerPositions, namespace="test", flow_id="flow", trigger_id="watch", reprocess=spans)
    engine.fired(32)
    first.stop()
    assert engine.cursor().reprocess.left
    engine.add_triggers(), engine.add_triggers()
    topic.send("live")
    engine.until(lambda: "live" in values(engine, 61) and not engine.cursor().reprocess.left)
    assert values(engine, 61) == [*sorted(sent * 2), "live"]
