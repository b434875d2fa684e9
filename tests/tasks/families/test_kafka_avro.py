"""Avro for the Kafka tasks and trigger. Confluent's own serializers are the other side."""

import base64
import json
import socket
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import httpx
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

from streams.flow.loading.loader import load
from streams.flow.unquoted import unquoted
from streams.tasks import specs
from streams.tasks.files.rows import read_rows
from tests.support.schema_registry import Registry, start_apicurio
from tests.support.watching import WatchingEngine, flow_with
from tests.tasks.topics import Topic

PRODUCE, CONSUME = "io.kestra.plugin.kafka.Produce", "io.kestra.plugin.kafka.Consume"
ENCODE = "headrace.internal.EncodeRecord"
ID = "0b6c5e1e-7f0a-4a53-9d0e-5a1f3c2b4d6e"


def record(name="Order", /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


MONEY = logical("bytes", "decimal", precision=6, scale=2)
ORDER = record(
    id="long",
    total=MONEY,
    weight="float",
    at=logical("long", "timestamp-millis"),
    note=["null", "string"],
    seal="bytes",
    items={"type": "array", "items": record("Item", sku="string")},
)
AT = datetime(2030, 1, 31, 9, 0, 0, 123000, UTC)
AN_ORDER = {
    "id": 2**62 + 1,
    "total": Decimal("12.50"),
    "weight": 0.1,
    "at": AT,
    "note": None,
    "seal": b"\xff\0",
    "items": [{"sku": "Zoë"}],
}
AS_JSON = AN_ORDER | {"at": "2030-01-31T09:00:00.123000Z", "seal": "/wA="}


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr("streams.tasks.families.kafka.registry.PAUSE_SECONDS", (0, 0))
    with Registry() as server, SchemaRegistryClient({"url": server.url}) as client:
        server.serde = {"serdeProperties": {"schema.registry.url": server.url}}
        server.read = lambda data: AvroDeserializer(client)(data, SerializationContext("orders", "value"))
        server.write = lambda value, schema=ORDER: AvroSerializer(
            client, json.dumps(schema), conf={"subject.name.strategy.type": "TOPIC"}
        )(value, SerializationContext("orders", "value"))
        yield server


@pytest.fixture
def encode(worker, registry):
    def run(value, schema, settings=None, **more):
        given = {"topic": "orders", "value": value, "valueSerializer": "AVRO"}
        given |= {"serdeProperties": registry.serde["serdeProperties"] | (settings or {})}
        outcome = worker.run(ENCODE, given, valueAvroSchema=schema and json.dumps(schema), **more)
        return outcome.error or registry.read(base64.b64decode(outcome.outputs["value"]))

    return run


@pytest.mark.parametrize(
    ("given", "schema", "read"),
    [
        ("7", "int", 7),
        ("7", "string", "7"),
        ('{"a": 1}', "string", '{"a": 1}'),
        ('{"a": 1}', record(a="long", b=["null", "int"]), {"a": 1, "b": None}),
        ("/w==", "bytes", b"\xff"),
        ("false", "boolean", False),
        ("-12.5", ["null", MONEY], Decimal("-12.50")),
        (12, ["null", MONEY], Decimal("12.00")),
        ("2030-01-31", logical("int", "date"), date(2030, 1, 31)),
        ("09:30:00.5", logical("long", "time-micros"), time(9, 30, 0, 500000)),
        ("2030-01-31T10:00:00.123+01:00", logical("long", "timestamp-millis"), AT),
        (round(AT.timestamp() * 1000), logical("long", "timestamp-millis"), AT),
        ("2030-01-31T09:00:00.123", logical("long", "local-timestamp-micros"), AT.replace(tzinfo=None)),
        (ID, logical("string", "uuid"), UUID(ID)),
        ({"a": "7", "b": 7}, {"type": "map", "values": ["long", "string"]}, {"a": "7", "b": 7}),
        ([0.1, "", "2"], {"type": "array", "items": ["null", "float", "double"]}, [0.1, None, 2.0]),
        ({"a": ""}, record(a=["null", "string"]), {"a": ""}),
        ({"b": 1}, [record("A", a="int"), record("B", b="int")], {"b": 1}),
        ({"next": {}}, record(next=["null", "Order"]), {"next": {"next": None}}),
        ({}, record() | {"fields": [{"name": "a", "type": "bytes", "default": "ÿ"}]}, {"a": b"\xff"}),
    ],
)
def test_a_value_is_fitted_to_its_schema(encode, given, schema, read):
    assert repr(encode(given, schema)) == repr(read)


@pytest.mark.parametrize(
    ("given", "schema", "cause"),
    [
        ({"a": 1, "b": 2}, record(a="int"), "Order has no field `b`"),
        ({"a": [{}]}, record(a={"type": "array", "items": record("B", b="int")}), "`value.a[0].b`"),
        (7.5, "int", "expected a whole number"),
        (True, "int", "expected a whole number"),
        (2, "boolean", "expected true or false"),
        (2**31, "int", "out of range"),
        (1e39, "float", "out of range"),
        ("1.005", MONEY, "at most 2 decimal places"),
        ("10000", MONEY, "out of range"),
        ({"country": unquoted("NO")}, record(country="string"), "put it in quotes"),
        ("C", {"type": "enum", "name": "E", "symbols": ["A", "B"]}, "expected one of A, B"),
        ("AA==", {"type": "fixed", "name": "F", "size": 2}, "expected 2 bytes"),
        ("2030-01-31T09:00:00", logical("long", "timestamp-millis"), "with an offset"),
        ("2030-01-31T09:00:00Z", logical("long", "local-timestamp-millis"), "without an offset"),
        (1, {"type": "record"}, "`valueAvroSchema` is wrong"),
        (1, None, "needs `valueAvroSchema`"),
    ],
)
def test_a_value_that_would_change_is_refused(encode, given, schema, cause):
    assert cause in encode(given, schema)


def test_a_record_is_encoded_for_the_executor(worker):
    assert worker.outputs(ENCODE, topic="t", key=7, value={"a": [1]}, headers={"n": 1}) == {
        "topic": "t",
        "key": base64.b64encode(b"7").decode(),
        "value": base64.b64encode(b'{"a":[1]}').decode(),
        "headers": {"n": "1"},
    }
    assert worker.outputs(ENCODE, topic="t", value="é") == {
        "topic": "t",
        "key": None,
        "value": base64.b64encode("é".encode()).decode(),
        "headers": {},
    }


def test_an_emit_is_encoded_by_a_worker_and_written_by_the_executor(make_engine, registry):
    engine = make_engine(writable_topics={"main": ["orders"]})
    written = engine.log.outside["orders"] = []
    emit = {"id": "out", "type": "Emit", "topic": "orders", "key": "k", "value": {"a": "{{ inputs.a }}"}}
    emit |= {"valueSerializer": "AVRO", "valueAvroSchema": json.dumps(record(a="long")), **registry.serde}
    engine.deploy({"inputs": [{"id": "a", "type": "STRING"}], "tasks": [emit]})
    good, bad = (engine.end(engine.start(inputs={"a": each})) for each in ("7", "seven"))
    assert (good.state, bad.state) == ("SUCCESS", "FAILED")
    assert "`value.a` does not fit its Avro schema" in bad.run("out")["error"]
    assert [(each.key, registry.read(each.value)) for each in written] == [(b"k", {"a": 7})]


def test_the_settings_choose_the_subject_the_schema_and_the_login(encode, registry):
    strategy = "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy"
    schema, order = record(a="int") | {"namespace": "shop"}, {"a": 1}
    assert "Schema not found" in encode(order, schema, {"auto.register.schemas": "false"})
    assert encode(order, schema, {"value.subject.name.strategy": strategy}) == order
    assert registry.subjects == {"orders-shop.Order"}

    registry.add(json.dumps(record("Item", sku="string")), "item")
    item = {"name": "Item", "subject": "item", "version": 1}
    registry.add(json.dumps(record(item=["null", "Item"])), "orders-value", [item])
    assert encode({"item": {"sku": "a"}}, None, {"use.latest.version": "true"}) == {"item": {"sku": "a"}}

    bare = {"schema.registry.url": f"http://127.0.0.1:{registry.server_port}"}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "did not answer" in encode(order, schema, {"schema.registry.url": down})
        assert encode(order, schema, {"schema.registry.url": f"{down}, {registry.url}"}) == order
    assert "answered 401" in encode(order, schema, bare)
    assert encode(order, schema, bare | {"basic.auth.user.info": "reader:p@ss"}) == order
    vendor = {"type": "io.kestra.plugin.kafka.registry.ConfluentSchemaRegistry"}
    assert (
        encode(order, schema, bare, schemaRegistryVendor=vendor | {"schemaRegistryUrl": registry.url})
        == order
    )


@pytest.fixture
def topic(broker, worker, registry):
    made = Topic(broker.address).create(1)
    made.given = {"topic": made.name, "properties": made.settings | {"auto.offset.reset": "earliest"}}
    made.given |= registry.serde

    def consume(**more):
        worker.identity = worker.identity._replace(task_run_id=f"{worker.identity.task_run_id}+")
        outcome = worker.run(CONSUME, made.given | {"valueDeserializer": "AVRO"}, **more)
        return outcome.error or list(read_rows(worker.context(), outcome.outputs["uri"]))

    made.consume = consume
    return made


def test_what_is_consumed_is_produced_again_unchanged(topic, worker, registry):
    written = registry.write(AN_ORDER)
    topic.send(written, None, key=registry.write(7, "int"))
    uri = worker.outputs(CONSUME, topic.given, keyDeserializer="AVRO", valueDeserializer="AVRO")["uri"]
    rows = list(read_rows(worker.context(), uri))
    assert [(row["key"], row["value"]) for row in rows] == [(7, AN_ORDER), (7, None)]

    schemas = {"keyAvroSchema": '"int"', "valueAvroSchema": json.dumps(ORDER)}
    serializers = {"keySerializer": "AVRO", "valueSerializer": "AVRO"}
    worker.outputs(PRODUCE, topic.given | schemas | serializers, from_=uri, transactional=False)
    assert {f"{topic.name}-key", f"{topic.name}-value"} < registry.subjects
    copy, tombstone = topic.consume(valueDeserializer="BYTES")[2:]
    assert (copy["value"][5:], tombstone["value"]) == (written[5:], None)
    assert registry.read(copy["value"]) == registry.read(written)


def test_only_a_record_that_is_to_blame_is_skipped(topic, registry):
    good = registry.write(AN_ORDER)
    topic.send(b"{}", b"\0\0\0\0\1x", b"\0\xff\0\0\0", good[:-3], good + b"x", good)
    skipping = {"groupId": topic.name, "onSerdeError": {"type": "SKIPPED"}}
    for registry.refusal in (503, 429, 403, 404):
        refusal = topic.consume(**skipping)
        assert refusal.startswith(f"the schema registry at 127.0.0.1:{registry.server_port} answered")
        assert "p%40ss" not in refusal
    registry.refusal = None
    assert [row["value"] for row in topic.consume(**skipping)] == [AN_ORDER]


def test_a_trigger_waits_out_a_registry_that_is_down(topic, registry, tmp_path, monkeypatch):
    monkeypatch.setattr("streams.triggers.runner.REALTIME_RETRY_SECONDS", 0.2)
    topic.send(b"not Avro", registry.write(AN_ORDER))
    registry.refusal = 503
    with WatchingEngine(tmp_path) as engine:
        engine.add_triggers()
        engine.deploy(flow_with(topic.trigger(valueDeserializer="AVRO", **registry.serde)))
        assert "answered 503" in engine.error()
        registry.refusal = None
        bad, good = sorted(engine.fired(2), key=lambda each: each["offset"])
    assert "it is not AVRO" in bad["error"] and "error" not in good
    assert good["value"] == AS_JSON


def test_on_a_real_registry(topic, worker, processes, tmp_path):
    url = start_apicurio(processes, tmp_path)
    topic.given["serdeProperties"] = {"schema.registry.url": url}

    def produce(value, schema, **settings):
        settings = {name.replace("_", "."): text for name, text in settings.items()}
        given = topic.given | {"serdeProperties": {"schema.registry.url": url} | settings}
        given |= {"valueSerializer": "AVRO", "valueAvroSchema": schema, "transactional": False}
        return worker.run(PRODUCE, given, from_={"value": value}).error

    def register(subject, schema, *references):
        body = {"schema": json.dumps(schema), "references": references}
        return api.post(f"/subjects/{subject}/versions", json=body).raise_for_status().json()["id"]

    assert "answered 404" in produce(AS_JSON, json.dumps(ORDER), auto_register_schemas="false")
    assert produce(AS_JSON, json.dumps(ORDER)) is None
    assert produce(AS_JSON, json.dumps(ORDER, indent=2), auto_register_schemas="false") is None
    assert produce(AS_JSON, None, use_latest_version="true") is None
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as api:
        api.put(f"/config/{topic.name}-value", json={"compatibility": "BACKWARD"}).raise_for_status()
        assert "answered 409" in produce({"a": 1}, json.dumps(record(a="int")))
        register("item", record("Item", sku="string"))
        number = register("basket", record(item="Item"), {"name": "Item", "subject": "item", "version": 1})
    topic.send(*(b"\0" + each.to_bytes(4, "big") + b"\2a" for each in (number, 999)))
    *rows, unknown = topic.consume(onSerdeError={"type": "STORE"})
    assert [row["value"] for row in rows] == [AN_ORDER] * 3 + [{"item": {"sku": "a"}}]
    assert unknown["error"] == "the schema registry has no schema 999"


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ({"valueSerializer": "PROTOBUF"}, 'got "PROTOBUF"'),
        (
            {"schemaRegistryVendor": {"type": "io.kestra.plugin.kafka.registry.AwsGlueSchemaRegistry"}},
            "AwsGlue",
        ),
        (
            {"keySerializer": "AVRO", "serdeProperties": {"schema.registry.ssl.keystore.location": "a"}},
            "AVRO does not take the setting `schema.registry.ssl.keystore.location`",
        ),
    ],
)
def test_what_is_lacking_is_refused_by_validate(properties, cause):
    task = {"id": "c", "type": PRODUCE, "properties": {"a": "b"}, "from": {"value": 1}, **properties}
    [problem] = load(json.dumps({"id": "a", "namespace": "b", "tasks": [task]}), specs=specs()).problems
    assert problem.severity == "error" and cause in problem.text
