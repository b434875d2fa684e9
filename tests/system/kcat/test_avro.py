"""State changes framed for a schema registry, and `headrace decode`."""

import json
import subprocess
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import fastavro
import msgspec
import pytest
from click.testing import CliRunner
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streams import events
from streams.cli.decode import decode
from streams.engine.records.commands import Kill
from streams.installation import RECORD_TYPES
from streams.runtime import avro
from streams.runtime.codec import Codec
from streams.runtime.errors import SetupError, Unavailable, Unreadable
from streams.runtime.log import Record
from streams.runtime.registry import SchemaRegistry
from streams.runtime.topics import SHIPPED, shipped_topics
from tests.support.engine import KafkaEngine, MemoryEngine
from tests.support.processes import HEADRACE
from tests.support.schema_registry import Registry
from tests.support.waiting import read_all
from tests.system.kcat.cookbook import cook

TOPIC = "execution-state-change"


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.fixture(scope="module")
def change(tmp_path_factory):
    with MemoryEngine(tmp_path_factory.mktemp("change")) as engine:
        engine.run("tasks: [{id: a, type: Return, format: é}]")
        return engine.messages(TOPIC)[-1]


def codec(url=None):
    return Codec(shipped_topics(), RECORD_TYPES, lambda _: 1, url and SchemaRegistry(url))


def piped(*values):
    return b"".join(b"\xff" * 4 if each is None else len(each).to_bytes(4, "big") + each for each in values)


def test_confluents_deserializer_and_our_own_readers_read_it(tmp_path, cluster, registry):
    framing = replace(cluster, schema_registry=registry.url)
    with KafkaEngine(tmp_path, framing, partitions=1) as engine:
        engine.deploy(
            "{id: child, outputs: [{id: n, type: INT, value: 7}], tasks: [{id: a, type: test.Echo}]}"
        )
        engine.deploy("tasks: [{id: call, type: Subflow, flowId: child}]")
        assert engine.end(engine.start(execution_id="first")).state == "SUCCESS"  # so the duties were paid
        engine.until(lambda: cook("A schema registry", cluster) == ["SUCCESS"])
        records = read_all(engine.log, TOPIC)
    assert registry.subjects == {f"{cluster.prefix}{TOPIC}-value"}

    with SchemaRegistryClient(
        {"url": registry.url.replace("reader:p%40ss@", ""), "basic.auth.user.info": "reader:p@ss"}
    ) as client:
        deserialize = AvroDeserializer(client, conf={"subject.name.strategy.type": "TOPIC"})
        context = SerializationContext(cluster.prefix + TOPIC, MessageField.VALUE)
        theirs = [deserialize(record.value, context) for record in records]
    assert [each["newState"] for each in theirs if each["execution"]["id"] == "first"] == [
        *("CREATED", "RUNNING", "SUCCESS", "SUCCESS")
    ]
    schema = events._StateChanges(cluster)
    ours = [schema.loads_value(None, SimpleNamespace(**msgspec.structs.asdict(each))) for each in records]
    assert [each.new_state for each in ours] == [each["newState"] for each in theirs]
    assert {"n": 7} in [each.execution.outputs for each in ours]

    registry.refusal = 409
    serve = [HEADRACE, "serve", "executor", "--kafka", cluster.address, "--prefix", cluster.prefix]
    serve += ["--data-dir", tmp_path / "refused", "--schema-registry", registry.url]
    done = subprocess.run(serve, capture_output=True, text=True, timeout=90, check=False)
    assert done.returncode == 2
    assert "answered 409" in done.stderr
    assert "p%40ss" not in done.stderr


def test_another_releases_schema_is_fetched(registry, change):
    newer = json.loads((SHIPPED / "schemas/StateChange.avsc").read_text())
    newer["fields"].insert(1, {"name": "novel", "type": "string"})
    value = BytesIO()
    value.write(b"\0" + registry.add(json.dumps(newer)).to_bytes(4, "big"))
    fastavro.schemaless_writer(value, newer, msgspec.to_builtins(change) | {"novel": "field"})
    headers = [("encoding", b"confluent-avro"), ("type", b"StateChange"), ("schema", b"another")]
    record = Record(TOPIC, 0, None, value.getvalue(), headers)

    assert codec(registry.url).decode(record) == change
    shown = CliRunner().invoke(decode, ["--schema-registry", registry.url], piped(record.value))
    assert json.loads(shown.stdout) == msgspec.json.decode(msgspec.json.encode(change))
    with pytest.raises(SetupError, match="Set --schema-registry"):
        codec().decode(record)
    with pytest.raises(Unreadable, match="has no schema 9"):
        codec(registry.url).decode(Record(TOPIC, 0, None, b"\0\0\0\0\x09", headers))
    registry.refusal = 503
    with pytest.raises(Unavailable):  # so it is read again later, and is no dead letter
        codec(registry.url).decode(record)


def test_this_releases_records_need_no_registry_to_be_read(registry, change):
    record = codec(registry.url).encode(change, [])
    assert record.value[:5] == b"\0\0\0\x01\x2c"
    assert codec().decode(record) == change


def test_decode_takes_each_encoding_and_goes_on_past_a_bad_value():
    kill = Kill(execution_id="a")
    done = CliRunner().invoke(decode, [], piped(avro.encode(kill), None, b"\x07junk", b'{"a":\n1}'))
    assert done.stdout.splitlines() == [
        '{"type":"Kill","executionId":"a","tenant":"main"}',
        "null",
        '{"a":1}',
    ]
    assert (done.exit_code, done.stderr[:22]) == (1, "Value 3 cannot be read")


@pytest.mark.parametrize("given", [b'{"type":"Kill"}\n', b"\x0eJournal", piped(b"{}")[:-1], b"\0\0"])
def test_decode_says_how_to_call_kcat(given):
    done = CliRunner().invoke(decode, [], given)
    assert (done.exit_code, done.stdout) == (2, "")
    assert "-f '%R%s'" in done.stderr
