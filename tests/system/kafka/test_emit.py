"""Emit, and the Kafka trigger's events and keys, on users' topics of a real cluster."""

from uuid import uuid4

import pytest
from confluent_kafka import KafkaException, Producer, murmur2
from confluent_kafka.admin import NewTopic

from streams.engine.records.jobs import Job
from streams.runtime.kafka import outside
from streams.runtime.log import OUTSIDE, Record
from tests.support.emitting import EMIT, errors_of
from tests.support.engine import KafkaEngine
from tests.support.user_topics import committed
from tests.support.watching import WatchingEngine

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def engine(tmp_path, cluster):
    with KafkaEngine(
        tmp_path, cluster, writable_topics={"main": ["out-*", f"{cluster.prefix}*", "__*"]}
    ) as engine:
        yield engine


def new_topic(engine, partitions=1, **config):
    name = f"out-{uuid4().hex}"
    engine.log.admin.create_topics([NewTopic(name, partitions, config=config)])[name].result()
    engine.until(lambda: name in engine.log.admin.list_topics().topics)
    return name


def test_a_record_is_written_once_with_its_trace_and_no_worker(engine):
    topic = new_topic(engine, 5)
    engine.deploy(EMIT)
    ids = [engine.start(inputs={"topic": topic, "key": f"k{n}"}, trace=TRACE) for n in range(10)]
    assert errors_of(engine, ids) == [None] * 10
    records = committed(engine.log.cluster.address, topic)
    assert sorted(each.key() for each in records) == [f"k{n}".encode() for n in range(10)]
    assert all(each.partition() == murmur2(each.key(), 5) for each in records)
    assert records[0].value() == b'{"text":"x","big":9007199254740993,"none":null}'
    assert records[0].headers() == [("traceparent", TRACE.encode()), ("n", b"1")]
    assert engine.messages("worker-job", Job) == []


def test_what_a_topic_refuses_fails_that_task_and_no_other(engine):
    good, small = new_topic(engine), new_topic(engine, **{"max.message.bytes": "2000"})
    compacted, own = new_topic(engine, **{"cleanup.policy": "compact"}), f"{engine.log.cluster.prefix}catalog"
    cases = [
        ({"topic": good}, None),
        ({"topic": "out-missing"}, "There is no topic `out-missing`"),
        ({"topic": "private"}, "may not write to the topic `private`"),
        ({"topic": own}, "is the engine's or Kafka's own"),
        ({"topic": "__consumer_offsets"}, "is the engine's or Kafka's own"),
        ({"topic": small, "text": "".join(uuid4().hex for _ in range(500))}, "refuses the record"),
        ({"topic": small}, None),
        ({"topic": compacted}, "refuses the record"),
        ({"topic": compacted, "key": "k"}, None),
        ({"topic": good}, None),
    ]
    engine.deploy(EMIT)
    ids = [engine.start_many(1, inputs=inputs)[0] for inputs, _ in cases]
    for error, (_, expected) in zip(errors_of(engine, ids), cases, strict=True):
        assert expected in (error or "") if expected else error is None, (expected, error)
    assert [len(committed(engine.log.cluster.address, each)) for each in (good, small, compacted)] == [
        2,
        1,
        1,
    ]
    assert "out-missing" not in engine.log.admin.list_topics().topics


def test_a_topic_that_is_deleted_just_after_a_look_fails_only_its_task(engine, monkeypatch):
    monkeypatch.setattr(outside, "KNOWN_SECONDS", 600)
    good, doomed = new_topic(engine), new_topic(engine)
    engine.deploy(EMIT)
    assert errors_of(engine, [engine.start(inputs={"topic": doomed})]) == [None]
    engine.log.admin.delete_topics([doomed])[doomed].result()
    engine.until(lambda: doomed not in engine.log.admin.list_topics().topics)
    ids = [engine.start_many(1, inputs={"topic": each})[0] for each in (doomed, good)]
    assert errors_of(engine, ids) == [f"There is no topic `{doomed}`", None]
    assert len(committed(engine.log.cluster.address, good)) == 1


def test_orders_run_once_for_each_key_and_meet_their_payments(engine):
    orders, payments, outcomes = (new_topic(engine) for _ in range(3))
    producer = Producer({"bootstrap.servers": engine.log.cluster.address})
    for n in (0, 1, 1, 2, 0):
        producer.produce(payments, f'{{"order": {n}, "paid": {10 * n}}}')
        producer.produce(orders, f'{{"order": {n}}}')
    producer.produce(orders, "{}")
    producer.flush()
    read = f"""type: io.kestra.plugin.kafka.RealtimeTrigger, groupId: g, valueDeserializer: JSON,
       properties: {{bootstrap.servers: "{engine.log.cluster.address}", auto.offset.reset: earliest}}"""
    key = '"{{ trigger.value.order }}"'
    engine.deploy(f"""
tasks:
  - {{id: paid, type: WaitForEvent, name: paid, key: {key}}}
  - {{id: out, type: Emit, topic: {outcomes}, key: {key}, value: "{{{{ outputs.paid.body.paid }}}}"}}
triggers:
  - {{id: orders, topic: {orders}, deduplicationKey: {key}, {read}}}
  - {{id: payments, topic: {payments}, event: {{name: paid, key: {key}, eventId: {key}}}, {read}}}
""")
    WatchingEngine.add_triggers(engine)
    engine.until(lambda: len(engine.ids("flow")) == 4)
    ended = sorted((engine.end(each) for each in engine.ids("flow")), key=lambda each: each.state)
    assert [each.state for each in ended] == ["FAILED", "SUCCESS", "SUCCESS", "SUCCESS"]
    assert "`deduplicationKey` cannot be rendered" in ended[0]["reason"]
    written = sorted((each.key(), each.value()) for each in committed(engine.log.cluster.address, outcomes))
    assert written == [(b"0", b"0"), (b"1", b"10"), (b"2", b"20")]
    assert len(engine.ids("flow")) == 4


def test_a_producer_that_cannot_send_blames_no_topic(engine):
    record, topics = Record(new_topic(engine), OUTSIDE, b"k", b"v", []), outside.OutsideTopics(())
    not_begun = Producer(engine.log.cluster.producer_config(**{"transactional.id": uuid4().hex}))
    not_begun.init_transactions(30)
    assert not topics.passes_trial(not_begun, record)
    topics.check(engine.log.admin, record)
    not_begun.begin_transaction()
    assert topics.passes_trial(not_begun, record)
    not_begun.abort_transaction(30)


def test_a_fenced_producer_writes_nothing_past_the_log(engine, capfd):
    topic, config = new_topic(engine), engine.log.cluster.producer_config(**{"transactional.id": uuid4().hex})
    fenced = Producer(config)
    fenced.init_transactions(30)
    fenced.begin_transaction()
    fenced.produce(topic, b"v")
    fenced.flush()
    Producer(config).init_transactions(30)
    with pytest.raises(KafkaException, match="fenced"):
        fenced.commit_transaction(30)
    assert "headrace#producer" not in capfd.readouterr().err
