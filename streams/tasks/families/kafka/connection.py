"""librdkafka's settings from the Java client's `properties`. None reaches the worker's files or identity."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from streams.flow.properties import convert
from streams.tasks import TaskError

_RENAMED = {
    "max.request.size": "message.max.bytes",
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "send.buffer.bytes": "socket.send.buffer.bytes",
    "receive.buffer.bytes": "socket.receive.buffer.bytes",
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
    # librdkafka has two names for each of these.
    "message.timeout.ms": "delivery.timeout.ms",
    "message.send.max.retries": "retries",
    "request.required.acks": "acks",
    "max.in.flight": "max.in.flight.requests.per.connection",
    "sasl.mechanisms": "sasl.mechanism",
}
# Java takes any number for these, and librdkafka only one in the range.
_RANGES = {
    "batch.size": (1, 2**31 - 1),
    "connections.max.idle.ms": (0, 2**31 - 1),
    "fetch.max.bytes": (1000, 2**30),
    "fetch.wait.max.ms": (0, 300_000),
    "linger.ms": (0, 900_000),
    "max.partition.fetch.bytes": (1, 10**9),
    "message.max.bytes": (1000, 10**9),
    "metadata.max.age.ms": (1000, 86_400_000),
    "reconnect.backoff.max.ms": (0, 3_600_000),
    "reconnect.backoff.ms": (0, 3_600_000),
    "request.timeout.ms": (1, 900_000),
    "retry.backoff.max.ms": (1, 300_000),
    "retry.backoff.ms": (1, 300_000),
    "socket.connection.setup.timeout.ms": (1000, 2**31 - 1),
    "socket.receive.buffer.bytes": (0, 10**8),
    "socket.send.buffer.bytes": (0, 10**8),
}
_NOT_PASSED_ON = re.compile(
    # The consumers here join no group, and commit for themselves.
    r"max\.poll\..*|session\.timeout\.ms|heartbeat\.interval\.ms|partition\.assignment\.strategy"
    r"|group\.(instance\.id|protocol|remote\.assignor)|enable\.auto\.commit|auto\.commit\.interval\.ms"
    # These tune or watch the Java client, and change no record.
    r"|buffer\.memory|client\.dns\.lookup|metadata\.max\.idle\.ms|compression\.\w+\.level|metrics?\..*"
    r"|auto\.include\.jmx\.reporter|partitioner\.(adaptive|availability)\..*|exclude\.internal\.topics"
    r"|socket\.connection\.setup\.timeout\.max\.ms|sasl\.login\.(refresh|retry|connect|read)\..*"
    r"|ssl\.(enabled\.protocols|protocol|(key|trust)manager\.algorithm)|sasl\.kerberos\.service\.name"
    # A task's own properties choose the serializers.
    r"|(key|value)\.(de)?serializer|schema\.registry\..*|basic\.auth\..*"
    # These are read elsewhere.
    r"|max\.block\.ms|default\.api\.timeout\.ms|ssl\.(key|trust)store\.(type|password)|auto\.offset\.reset"
)
# These would read or write the worker's files, load a library, run a command or log in as the machine.
_FORBIDDEN = re.compile(
    r".*\.(location|file|paths?|class|classes|providers)|ssl\.engine\..*|sasl\.kerberos\..*|offset\.store\..*"
    r"|sasl\.oauthbearer\.metadata\..*|(default|internal|test)\..*|topic\.(?!metadata\.).*|debug|logger"
    r"|.*[^a-z0-9.].*",
    re.DOTALL,
)
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_JAAS_OPTION = re.compile(r"""\b(username|password)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;]+))""")

_PRODUCER = {
    "partitioner": "murmur2_random",  # This is Java's, so a key goes where Kestra would send it.
    "queue.buffering.max.kbytes": 32_768,
}
# A file is one transaction, so it may take long. The brokers' own limit is 15 minutes by default.
_TRANSACTION_MILLIS, _DELIVERY_MILLIS = 600_000, 120_000
_IN_FLIGHT = "max.in.flight.requests.per.connection"
_IN_FLIGHT_MAX = 5  # the most that an idempotent producer allows


def client_settings(properties: Mapping[str, str]) -> dict[str, Any]:
    """The settings for any client. The client will refuse a name that librdkafka does not know."""
    settings: dict[str, Any] = {"client.id": "headrace"}
    for written, value in properties.items():
        name = _RENAMED.get(written, written)
        if name == "sasl.jaas.config":
            settings |= _login(value)
        elif name in ("ssl.truststore.location", "ssl.keystore.location"):
            settings |= _key_store(name, value, properties.get(name.replace("location", "password")))
        elif name == "ssl.endpoint.identification.algorithm":
            settings[name] = value.strip().lower() or "none"
        elif name == "partitioner.ignore.keys":
            settings |= {"partitioner": "random"} if convert(value, bool) else {}
        elif _NOT_PASSED_ON.fullmatch(name):
            continue
        elif _FORBIDDEN.fullmatch(name):
            hint = "; give a certificate or a key as PEM text" if name.startswith("ssl.") else ""
            raise TaskError(f"a flow may not set the Kafka property `{name}`{hint}")
        elif name in _RANGES:
            least, most = _RANGES[name]
            settings[name] = max(least, min(_number(written, value), most))
        else:
            settings[name] = value if "password" in name else value.strip()
    if not settings.get("bootstrap.servers"):
        raise TaskError("`properties` must name the cluster in `bootstrap.servers`")
    _check_login(settings)
    if "reconnect.backoff.ms" in settings:
        longest = settings.get("reconnect.backoff.max.ms", 0)
        settings["reconnect.backoff.max.ms"] = max(longest, settings["reconnect.backoff.ms"])
    return settings | {"log_level": 0, "log.queue": True}  # Nothing is printed past the log.


def consumer_settings(properties: Mapping[str, str], group: str) -> dict[str, Any]:
    """The settings for a consumer, which never moves by itself from an offset that is gone."""
    defaults = {"isolation.level": "read_committed", "queued.max.messages.kbytes": 8192}
    settings: dict[str, Any] = defaults | {"fetch.queue.backoff.ms": 10} | client_settings(properties)
    if "fetch.max.bytes" in settings:  # librdkafka wants it to hold a message, though it grows at need.
        settings["message.max.bytes"] = min(settings["fetch.max.bytes"], 10**6)
    return settings | {
        "group.id": group,
        "auto.offset.reset": "error",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "allow.auto.create.topics": False,
    }


def producer_settings(properties: Mapping[str, str], transaction: str | None) -> dict[str, Any]:
    """The settings for a producer. `transaction` is the transactional id, unless the flow gives one."""
    settings: dict[str, Any] = _PRODUCER | client_settings(properties)

    def number(name: str, default: int) -> int:
        return _number(name, settings.get(name, default))

    if transaction is None:
        # As in Java, idempotence is on unless another setting rules it out.
        allowed = number("retries", 1) and number(_IN_FLIGHT, 1) <= _IN_FLIGHT_MAX
        settings.pop("transactional.id", None)
        return {
            "enable.idempotence": bool(allowed) and settings.get("acks", "all") in ("all", "-1")
        } | settings
    # A transaction needs these, and with them a record is neither lost nor sent twice.
    millis = number("transaction.timeout.ms", _TRANSACTION_MILLIS)
    return settings | {
        "transactional.id": settings.get("transactional.id", transaction),
        "enable.idempotence": True,
        "acks": "all",
        "retries": max(1, number("retries", 2**31 - 1)),
        _IN_FLIGHT: min(number(_IN_FLIGHT, _IN_FLIGHT_MAX), _IN_FLIGHT_MAX),
        "transaction.timeout.ms": millis,
        "delivery.timeout.ms": min(number("delivery.timeout.ms", _DELIVERY_MILLIS) or millis, millis),
    }


def _number(name: str, value: str | int) -> int:
    try:
        return int(value)
    except ValueError:
        raise TaskError(f"the Kafka property `{name}` must be a whole number") from None


def _login(jaas: str) -> dict[str, str]:
    login = {
        f"sasl.{name}": re.sub(r"\\(.)", r"\1", double) or single or bare
        for name, double, single, bare in _JAAS_OPTION.findall(jaas)
    }
    if len(login) < 2:
        raise TaskError("`sasl.jaas.config` must give a username and a password, as PLAIN and SCRAM take")
    return login


def _check_login(settings: dict[str, Any]) -> None:
    """Refuses a login that acts as the worker: the default, GSSAPI, uses its Kerberos tickets."""
    uses_sasl = "sasl" in settings.get("security.protocol", "").lower()
    if uses_sasl and settings.get("sasl.mechanism") not in _MECHANISMS:
        raise TaskError(f"`sasl.mechanism` must be one of {', '.join(_MECHANISMS)}")
    if not settings.get("sasl.oauthbearer.token.endpoint.url", "http://").startswith(("http://", "https://")):
        raise TaskError("`sasl.oauthbearer.token.endpoint.url` must start with http:// or https://")


def _key_store(name: str, encoded: str, password: str | None) -> dict[str, str]:
    """Converts a PKCS12 store to PEM. As in Kestra, the value is no path but the store itself, in base64."""
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, pkcs12

    try:
        store = base64.b64decode("".join(encoded.split()), validate=True)
        key, own, others = pkcs12.load_key_and_certificates(store, password.encode() if password else None)
    except ValueError:
        raise TaskError(
            f"`{name}` is not a PKCS12 store in base64, or its password is wrong. Give PEM text instead, in "
            "`ssl.truststore.certificates`, `ssl.keystore.certificate.chain` and `ssl.keystore.key`"
        ) from None
    chain = "".join(each.public_bytes(Encoding.PEM).decode() for each in (own, *others) if each)
    if key is None or name == "ssl.truststore.location":
        return {"ssl.ca.pem": chain}
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return {"ssl.certificate.pem": chain, "ssl.key.pem": private.decode()}
