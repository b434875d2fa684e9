import socket
from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import uuid4

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from streams.tasks.families.kafka_connection import client_settings
from streams.tasks.families.rows import read_rows
from tests.support.engine import MemoryEngine
from tests.support.waiting import until

PRODUCE, CONSUME = "io.kestra.plugin.kafka.Produce", "io.kestra.plugin.kafka.Consume"


@pytest.fixture
def topic(broker, worker):
    name, cluster = f"families-{uuid4().hex[:8]}", {"bootstrap.servers": broker.address}
    admin = AdminClient(cluster)
    admin.create_topics([NewTopic(name, 3)])[name].result()
    until(lambda: name in admin.list_topics(timeout=60).topics)
    given = {"topic": name, "properties": cluster | {"auto.offset.reset": "earliest"}}

    def produce(records, **more):
        worker.identity = worker.identity._replace(task_run_id=uuid4().hex)
        return worker.outputs(PRODUCE, given, from_=records, **more)["messagesCount"]

    def consume(again=False, **more):
        if not again:
            worker.identity = worker.identity._replace(task_run_id=uuid4().hex)
        outputs = worker.outputs(CONSUME, given | {"pollDuration": "PT0S"}, **more)
        rows = list(read_rows(worker.context(), outputs["uri"]))
        assert len(rows) == outputs["messagesCount"]
        return rows

    def values(**more):
        return [row["value"] for row in consume(**more)]

    def fill(*texts):
        """Outside a transaction, whose marker would follow a moment later."""
        produce([{"value": each, "partition": 0} for each in texts], transactional=False)

    return SimpleNamespace(name=name, given=given, produce=produce, consume=consume, values=values, fill=fill)


def test_a_record_keeps_all_its_parts(topic):
    at = datetime.now(UTC).replace(microsecond=0)
    sent = {"key": "21", "value": {"total": 7.5}, "headers": {"from": "shop"}, "timestamp": at.isoformat()}
    assert topic.produce(sent, valueSerializer="JSON") == 1
    [record] = until(lambda: topic.consume(valueDeserializer="JSON"))
    # Java's murmur2 of "21" is -973932308, which gives 0 of three partitions.
    place = {"topic": topic.name, "partition": 0, "offset": 0}
    assert record == sent | place | {"headers": [{"from": "shop"}], "timestamp": at}


def test_a_file_is_sent_whole_or_not_at_all(topic, worker):
    rows = [f"{{key: {number}, value: {number}, partition: 0}}\n" for number in range(2000)]
    spoilt = worker.store("".join(rows) + '{value: "many"}')
    refusal = worker.error(PRODUCE, topic.given, from_=spoilt, valueSerializer="LONG")
    assert refusal == "record 2001 cannot be sent: it does not fit LONG"
    assert topic.produce(worker.store("".join(rows)), valueSerializer="LONG") == 2000
    assert until(lambda: topic.values(valueDeserializer="LONG")) == list(range(2000))


def test_a_group_goes_on_where_it_ended_and_a_second_delivery_loses_nothing(topic):
    topic.fill("a", "b", "c")
    assert topic.values(groupId=topic.name, maxRecords=2) == ["a", "b"]
    assert topic.values(groupId=topic.name, maxRecords=2, again=True) == ["a", "b"]
    assert topic.values(groupId=topic.name) == ["c"]
    assert topic.values(groupId=topic.name) == []
    assert topic.values() == ["a", "b", "c"]


def test_each_pass_of_a_loop_gets_the_next_records(topic, tmp_path):
    topic.fill("a", "b", "c")
    read = {"id": "read", "type": CONSUME, **topic.given, "groupId": topic.name, "maxRecords": 2}
    loop = {
        "id": "drain",
        "type": "LoopUntil",
        "condition": "{{ outputs.read.messagesCount == 1 }}",
        "checkFrequency": {"interval": "PT1S", "maxIterations": 3},
        "failOnMaxReached": True,
        "tasks": [read],
    }
    with MemoryEngine(tmp_path) as engine:
        assert engine.run({"tasks": [loop]}).state == "SUCCESS"


def test_a_new_group_begins_at_the_end_by_default(topic, broker):
    group = {"groupId": topic.name, "properties": {"bootstrap.servers": broker.address}}
    topic.fill("before")
    assert topic.values(**group) == []
    topic.fill("after")
    assert topic.values(**group) == ["after"]


def test_records_can_be_chosen(topic, broker):
    now = round(datetime.now(UTC).timestamp())
    records = [
        {"value": "old", "partition": 0, "timestamp": (now - 60) * 1000},
        {"value": "new", "partition": 0, "headers": [{"kind": "x"}]},
        {"value": "aside", "partition": 2},
    ]
    topic.produce(records, transactional=False, properties={"bootstrap.servers": broker.address, "acks": "1"})
    assert until(lambda: topic.values(partitions=[2])) == ["aside"]
    assert until(lambda: topic.values(headerFilters={"kind": "x"})) == ["new"]
    since = datetime.fromtimestamp(now - 30, UTC).isoformat()
    assert sorted(topic.values(topic=None, topicPattern=f"{topic.name}.*", since=since)) == ["aside", "new"]


def test_a_record_that_cannot_be_read_is_named_and_nothing_is_committed(topic, worker):
    topic.fill("1", "{")
    refusal = worker.error(CONSUME, topic.given, groupId=topic.name, valueDeserializer="JSON")
    assert f"offset 1 of {topic.name}, partition 0" in refusal
    assert topic.values(groupId=topic.name) == ["1", "{"]


@pytest.mark.parametrize(
    ("type", "properties", "settings", "message"),
    [
        (CONSUME, {"topic": "absent"}, {}, "the topic 'absent' does not exist"),
        (CONSUME, {"partitions": [3]}, {}, "has no partition 3"),
        (CONSUME, {"topicPattern": ".*"}, {}, "not both"),
        (CONSUME, {}, {"lingering": "1"}, 'No such configuration property: "lingering"'),
        (CONSUME, {}, {"plugin.library.paths": "absent"}, "a flow may not set"),
        (CONSUME, {}, {"ssl.truststore.location": "trust.jks"}, "Give PEM text"),
        (CONSUME, {}, {"bootstrap.servers": ""}, "must name the cluster"),
        (PRODUCE, {"from": "text"}, {}, "`from` must be"),
        (PRODUCE, {"from": {"id": 1}}, {}, "record 1 must be a map with `key` or `value`"),
        (PRODUCE, {"from": {"value": "x" * 2000}}, {"max.request.size": "1000"}, "too large"),
        (PRODUCE, {"from": {"value": "x", "partition": 3}}, {}, "Unknown partition"),
    ],
)
def test_a_bad_request_says_why(topic, worker, type, properties, settings, message):
    given = topic.given | properties | {"properties": topic.given["properties"] | settings}
    assert message in worker.error(type, given)


@pytest.mark.parametrize("type", [PRODUCE, CONSUME])
def test_a_cluster_that_refuses_is_named(worker, type):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = {"bootstrap.servers": f"127.0.0.1:{closed.getsockname()[1]}", "max.block.ms": "300"}
        refusal = worker.error(type, topic="any", from_={"value": "x"}, properties=settings)
    assert refusal.startswith("Kafka did not answer within 0.3 s: ")


def test_a_cancel_ends_the_wait_for_records(topic, worker, monkeypatch):
    waiting = []
    monkeypatch.setattr(
        "streams.tasks.families.kafka_consume._Reader._take", lambda _, message: waiting.append(message)
    )
    outcome = worker.cancel_when(lambda: waiting, CONSUME, topic.given, pollDuration="PT1H")
    assert outcome.error == "the task was cancelled"


def test_a_login_is_taken_from_javas_form():
    jaas = r'org.apache.kafka.common.security.plain.PlainLoginModule required username=ada password="a\"; b";'
    settings = client_settings({"bootstrap.servers": "kafka:9092", "sasl.jaas.config": jaas})
    assert (settings["sasl.username"], settings["sasl.password"]) == ("ada", 'a"; b')
