"""librdkafka's settings from the Java client's `properties`, and the (de)serializers that Kestra names."""

import re
import struct
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from streams.tasks.errors import TaskError
from streams.tasks.families.rows import json_of

if TYPE_CHECKING:
    from confluent_kafka import Message

Serde = Literal[
    "STRING", "JSON", "SHORT", "INTEGER", "LONG", "FLOAT", "DOUBLE", "UUID", "VOID",
    "BYTES", "BYTE_ARRAY", "BYTE_BUFFER",
]  # fmt: skip

_NUMBERS = {"SHORT": ">h", "INTEGER": ">i", "LONG": ">q", "FLOAT": ">f", "DOUBLE": ">d"}
_RENAMED = {
    "max.request.size": "message.max.bytes",
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "send.buffer.bytes": "socket.send.buffer.bytes",
    "receive.buffer.bytes": "socket.receive.buffer.bytes",
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
}
_JAVA_ONLY = re.compile(
    r"(key|value)\.(de)?serializer|max\.poll\.records|max\.block\.ms|buffer\.memory|default\.api\.timeout\.ms"
    r"|client\.dns\.lookup|ssl\.(key|trust)store\.type|ssl\.(enabled\.protocols|protocol)"
)
# These would have a flow load a library or run a command on the worker.
_RUNS_CODE = re.compile(
    r"plugin\.library\.paths|ssl\.(engine\.|providers).*|sasl\.kerberos\..*|.*_cb|default\..*"
)
_JAAS_OPTION = re.compile(r"""\b(username|password)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;]+))""")


def client_settings(properties: Mapping[str, str]) -> dict[str, Any]:
    """For a producer or a consumer, which will refuse a name that librdkafka does not know."""
    settings: dict[str, Any] = {"client.id": "headrace", "log_level": 0}
    for name, value in properties.items():
        if name == "sasl.jaas.config":
            settings |= _login(value)
        elif name in ("ssl.truststore.location", "ssl.keystore.location"):
            raise TaskError(
                f"`{name}` is a Java key store, which cannot be read here. Give PEM text in "
                "`ssl.truststore.certificates`, `ssl.keystore.certificate.chain` and `ssl.keystore.key`"
            )
        elif name == "ssl.endpoint.identification.algorithm":
            settings[name] = value.lower() or "none"
        elif _JAVA_ONLY.fullmatch(name):
            continue
        elif _RUNS_CODE.fullmatch(name):
            raise TaskError(f"a flow may not set the Kafka property `{name}`")
        else:
            settings[_RENAMED.get(name, name)] = value
    if not settings.get("bootstrap.servers"):
        raise TaskError("`properties` must name the cluster in `bootstrap.servers`")
    return settings


def _login(jaas: str) -> dict[str, str]:
    login = {
        f"sasl.{name}": re.sub(r"\\(.)", r"\1", double) or single or bare
        for name, double, single, bare in _JAAS_OPTION.findall(jaas)
    }
    if len(login) < 2:
        raise TaskError("`sasl.jaas.config` must give a username and a password, as PLAIN and SCRAM take")
    return login


def serialize(value: Any, serde: Serde) -> bytes | None:
    """Raises ValueError if the value is not of that kind."""
    if value is None or serde == "VOID":
        return None
    if serde in _NUMBERS:
        try:
            number = float(value) if serde in ("FLOAT", "DOUBLE") else int(str(value))
            return struct.pack(_NUMBERS[serde], number)
        except (ValueError, TypeError, OverflowError, struct.error):
            raise ValueError(f"it does not fit {serde}") from None
    if serde != "JSON" and isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    return json_of(value)


def deserialize(data: bytes | None, serde: Serde) -> Any:
    """Raises ValueError if the bytes are not of that kind. Text that is not UTF-8 gets U+FFFD, as in Java."""
    if data is None or serde == "VOID":
        return None
    if serde in ("STRING", "UUID"):
        return data.decode(errors="replace")
    try:
        if serde == "JSON":
            return msgspec.json.decode(data) if data else None
        return struct.unpack(_NUMBERS[serde], data)[0] if serde in _NUMBERS else data
    except (ValueError, RecursionError, struct.error) as error:
        raise ValueError(f"it is not {serde}: {error}") from None


def describe_record(record: "Message", key: Serde, value: Serde) -> dict[str, Any]:
    """As Kestra gives it. `timestamp` is a datetime, and the byte serdes give bytes. Raises ValueError."""
    headers: Any = record.headers() or []
    return {
        "key": deserialize(record.key(), key),
        "value": deserialize(record.value(), value),
        "topic": record.topic(),
        "headers": [{name: deserialize(data, "STRING")} for name, data in headers],
        "partition": record.partition(),
        "timestamp": _moment(record.timestamp()[1]),
        "offset": record.offset(),
    }


def _moment(millis: int) -> datetime | None:
    try:
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=millis)
    except OverflowError:  # a producer that wrote nanoseconds
        return None
