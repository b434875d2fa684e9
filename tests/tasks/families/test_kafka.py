import base64
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from threading import Barrier
from uuid import uuid4

import pytest
from confluent_kafka import Consumer, Producer

from streams.flow.unquoted import unquoted
from streams.tasks import TaskError
from streams.tasks.families.kafka.connection import client_settings, consumer_settings, producer_settings
from streams.tasks.families.kafka.serdes import deserialize, serialize
from streams.tasks.files.rows import read_rows, write_rows
from tests.support.engine import MemoryEngine
from tests.support.programs import program
from tests.support.waiting import until
from tests.tasks.topics import Topic

PRODUCE, CONSUME = "io.kestra.plugin.kafka.Produce", "io.kestra.plugin.kafka.Consume"


@pytest.fixture
def topic(broker, worker):
    made = Topic(broker.address).create(3)
    given = {"topic": made.name, "properties": made.settings | {"auto.offset.reset": "earliest"}}

    def produce(records, **more):
        worker.identity = worker.identity._replace(task_run_id=uuid4().hex)
        return worker.outputs(PRODUCE, given, from_=records, **more)["messagesCount"]

    def consume(again=False, **more):
        if not again:
            worker.identity = worker.identity._replace(task_run_id=uuid4().hex)
        state, outputs, error = worker.run(CONSUME, given | {"pollDuration": "PT0S"}, **more)
        assert state == ("WARNING" if "failOnDataLoss" in more else "SUCCESS"), error
        rows = list(read_rows(worker.context(), outputs["uri"]))
        assert len(rows) == outputs["messagesCount"]
        return rows

    def values(**more):
        return [row["value"] for row in consume(**more)]

    def fill(*texts):
        """Outside a transaction, whose marker would follow a moment later."""
        produce([{"value": each, "partition": 0} for each in texts], transactional=False)

    def error(**more):
        worker.identity = worker.identity._replace(task_run_id=uuid4().hex)
        return worker.error(CONSUME, given, **more)

    vars(made).update(given=given, produce=produce, consume=consume, values=values, fill=fill, error=error)
    return made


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


def test_readers_of_one_group_that_overlap_get_each_record_once(topic, worker, monkeypatch):
    topic.fill("a", "b", "c")
    both_have_read, readings = Barrier(2, timeout=60), count()

    def write_together(context, rows):
        stored = write_rows(context, rows)
        if next(readings) < 2:
            both_have_read.wait()
        return stored

    def read(run):
        context = worker.context()
        context.identity = context.identity._replace(task_run_id=run)
        outcome = worker.run(CONSUME, topic.given, context, groupId=topic.name, maxRecords=2)
        return [row["value"] for row in read_rows(worker.context(), outcome.outputs["uri"])]

    monkeypatch.setattr("streams.tasks.families.kafka.consume.write_rows", write_together)
    with ThreadPoolExecutor() as pool:
        got = list(pool.map(read, ["one", "two"]))
    assert sorted(got) == [["a", "b"], ["c"]]
    # A late second delivery gives the same records, and leaves the group where it is.
    assert read("one" if got[0] == ["a", "b"] else "two") == ["a", "b"]
    assert topic.values(groupId=topic.name) == []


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
    assert topic.values(valueDeserializer="JSON", onSerdeError={"type": "SKIPPED"}) == [1]
    assert topic.values(valueDeserializer="JSON", onSerdeError={"type": "STORE"}) == [1, "{"]


def test_a_value_that_is_not_utf8_is_not_taken_for_text(topic):
    topic.send("Zoë".encode("latin-1"))
    assert "it is not STRING" in topic.error()
    assert topic.values(valueDeserializer="BYTES") == [b"Zo\xeb"]


def test_json_from_a_template_is_encoded_once_and_keeps_its_digits(topic, worker):
    order = {"id": 1234567890123456789, "total": Decimal("12500000.50")}
    worker.variables["inputs"] = {"order": order}
    records = [{"value": each, "partition": 0} for each in ("{{ inputs.order }}", order, "[draft] 7", "7")]
    topic.produce(records, valueSerializer="JSON", transactional=False)
    text = '{"id":1234567890123456789,"total":12500000.50}'
    assert topic.values() == [text, text, '"[draft] 7"', '"7"']
    assert repr(topic.values(valueDeserializer="JSON")[0]) == repr(order)


@pytest.mark.parametrize("number", [0.1, -1.5, 3.4e38, 16777216.0])
def test_a_float_comes_back_as_written(number):
    assert deserialize(serialize(number, "FLOAT"), "FLOAT") == number


def test_records_that_were_removed_unread_fail_a_group_until_the_loss_is_accepted(topic, worker):
    topic.fill("a", "b", "c")
    assert topic.values(groupId=topic.name, maxRecords=1) == ["a"]
    topic.remove_before(2)
    assert f"the offsets 1 to 1 of partition 0 of {topic.name} were removed" in topic.error(
        groupId=topic.name
    )
    assert topic.values(groupId=topic.name, failOnDataLoss=False) == ["c"]
    assert "Reading goes on from offset 2" in worker.messages("WARN")[0]
    assert topic.values(groupId=topic.name) == []


def test_a_group_past_the_end_fails_though_the_log_grows_until_it_is_moved(topic):
    topic.fill("a")
    topic.move_group(2)
    assert "was cut back" in topic.error(groupId=topic.name)
    topic.fill("b", "c")
    assert "was cut back" in topic.error(groupId=topic.name)
    topic.move_group(1)
    assert topic.values(groupId=topic.name) == ["b", "c"]


def test_a_group_misses_nothing_of_a_new_partition_forgotten_offsets_or_a_topic_made_anew(topic):
    group = {"groupId": topic.name, "properties": topic.settings}
    topic.fill("before")
    assert topic.values(**group) == []
    topic.grow(4)
    topic.send("added", partition=3)
    assert topic.values(**group) == ["added"]
    topic.admin.delete_consumer_groups([topic.name])[topic.name].result()
    topic.fill("after a rest")
    assert topic.values(**group) == ["after a rest"]
    topic.make_anew().send("x", "y", "z")
    assert topic.values(**group) == ["x", "y", "z"]


JAVAS = {
    "delivery.timeout.ms": "120000",
    "retries": "0",
    "max.poll.interval.ms": "30000",
    "fetch.max.bytes": "500000",
    "acks": "1",
    "batch.size": "0",
    "send.buffer.bytes": "-1",
    "connections.max.idle.ms": "-1",
    "max.request.size": "2147483647",
    "max.in.flight.requests.per.connection": "10",
    "reconnect.backoff.ms": "20000",
    "partition.assignment.strategy": "org.apache.kafka.clients.consumer.RangeAssignor",
    "compression.gzip.level": "9",
    "metrics.num.samples": "2",
    "schema.registry.url": "unused",
    "partitioner.ignore.keys": "false",
}


@pytest.mark.parametrize("transactional", [True, False])
def test_settings_that_javas_client_takes_are_taken(topic, transactional):
    properties = topic.settings | JAVAS
    topic.produce({"value": "a"}, properties=properties, transactional=transactional)
    assert until(lambda: topic.values(properties=properties)) == ["a"]


def test_each_of_javas_settings_is_taken_alone(broker):
    for name, value in [
        *JAVAS.items(),
        ("delivery.timeout.ms", "900000"),
        ("transaction.timeout.ms", "9000"),
    ]:
        properties = {"bootstrap.servers": broker.address, name: value}
        Consumer(consumer_settings(properties, "group")).close()
        assert [len(Producer(producer_settings(properties, each))) for each in (None, "id")] == [0, 0]


@pytest.mark.parametrize(
    "settings",
    [
        *({name: "absent"} for name in ("ssl.key.location", "ssl.ca.location", "ssl.key.location\0")),
        {"sasl.oauthbearer.assertion.file": "absent"},
        {"sasl.oauthbearer.token.endpoint.url": "file:///absent"},
        {"sasl.oauthbearer.metadata.authentication.type": "none"},
        {"sasl.kerberos.kinit.cmd": "absent"},
        {"security.protocol": "SASL_SSL"},
        {"security.protocol": "sasl_plaintext", "sasl.mechanisms": "GSSAPI"},
        {"topic.offset.store.path": "absent"},
        {"partitioner.class": "acme.Partitioner"},
    ],
)
def test_no_setting_reaches_the_workers_files_or_identity(settings):
    with pytest.raises(TaskError, match=r"may not set|must be one of|must start with http"):
        client_settings({"bootstrap.servers": "unused"} | settings)


def test_a_key_store_is_taken_in_base64_as_kestra_takes_it(tmp_path):
    for command in (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert",
        "pkcs12 -export -inkey key -in cert -passout pass:open -out keystore",
        "pkcs12 -export -nokeys -in cert -passout pass:open -out truststore",
    ):
        subprocess.run([program("openssl"), *command.split()], cwd=tmp_path, check=True, capture_output=True)
    properties = {"bootstrap.servers": "unused"}
    for store in ("keystore", "truststore"):
        encoded = base64.encodebytes((tmp_path / store).read_bytes()).decode()
        properties |= {f"ssl.{store}.location": encoded, f"ssl.{store}.password": "open"}
    settings = client_settings(properties)
    assert [settings[f"ssl.{name}.pem"] for name in ("ca", "certificate", "key")] == [
        (tmp_path / name).read_text() for name in ("cert", "cert", "key")
    ]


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
        (CONSUME, {"groupId": "g"}, {"auto.offset.reset": "oldest"}, "must be earliest, latest or none"),
        (CONSUME, {"groupId": "g"}, {"auto.offset.reset": "none"}, "there is no offset for partition 0"),
        (CONSUME, {"serdeProperties": {"deserializer.encoding": "UTF-16"}}, {}, "`serdeProperties` is wrong"),
        (PRODUCE, {"from": {"value": "x"}, "valueSerializer": "VOID"}, {}, "VOID takes only null"),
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
        "streams.tasks.families.kafka.consume._Reader._take", lambda _, message: waiting.append(message)
    )
    outcome = worker.cancel_when(lambda: waiting, CONSUME, topic.given, pollDuration="PT1H")
    assert outcome.error == "the task was cancelled"


def test_a_login_is_taken_from_javas_form():
    jaas = r'org.apache.kafka.common.security.plain.PlainLoginModule required username=ada password="a\"; b";'
    settings = client_settings({"bootstrap.servers": "kafka:9092", "sasl.jaas.config": jaas})
    assert (settings["sasl.username"], settings["sasl.password"]) == ("ada", 'a"; b')


def test_keys_and_headers_come_back_as_they_were_sent(topic, worker):
    no = unquoted("NO")
    topic.produce({"key": no, "value": no, "partition": 0, "headers": {"country": no}})
    topic.produce(worker.store('{key:{{6w==}},value:"v",partition:0,headers:{trace:{{/w==}}}}'))
    assert [(row["key"], row["value"], row["headers"]) for row in topic.consume()] == [
        ("NO", "NO", [{"country": "NO"}]),
        (b"\xeb", "v", [{"trace": b"\xff"}]),
    ]
