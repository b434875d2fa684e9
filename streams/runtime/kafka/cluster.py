"""How to reach a cluster, and which of its topics and groups are this installation's."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from streams.runtime.errors import SetupError, Unavailable
from streams.runtime.registry import SchemaRegistry

logger = logging.getLogger(__name__)

REQUEST_SECONDS = 5.0
BATCH_BYTES = 1_000_000  # the most that librdkafka sends to a partition at once

_COMMON = {
    "client.id": "headrace",
    # librdkafka would print past the log's format, and what matters also reaches `error_cb`.
    "log_level": 0,
    "log.queue": True,  # It keeps back the fatal errors, which no level does.
    "socket.nagle.disable": True,
    "retry.backoff.ms": 1,  # The default adds 100 ms whenever a transaction follows another closely.
    "reconnect.backoff.max.ms": 1000,
    "allow.auto.create.topics": False,
}
# An admin client asks the controller and the leaders that it last heard of, even once they are dead.
_ADMIN = {"topic.metadata.refresh.interval.ms": 2000}
_PRODUCER = {
    "linger.ms": 20,  # Every write ends in a flush, which does not wait for this.
    "compression.type": "zstd",  # It makes half the bytes that lz4 does of these records.
    "queue.buffering.max.messages": 0,  # There is no limit, since the loop bounds each batch.
}
_CONSUMER = {
    "fetch.wait.max.ms": 250,  # A partition that has missed a fetch waits this long for the next.
    "fetch.queue.backoff.ms": 5,
    "fetch.error.backoff.ms": 50,
    "queued.max.messages.kbytes": 16_384,
    "session.timeout.ms": 8000,
    "heartbeat.interval.ms": 500,
}
# With no other member and no new leader to expect, a client need not look often.
_ALONE: dict[str, object] = {"heartbeat.interval.ms": 2500, "topic.metadata.refresh.interval.ms": 60_000}
# Exactly-once rests on these, so a user's properties cannot change them.
_PRODUCER_FIXED = {"enable.idempotence": True, "acks": "all"}
_CONSUMER_FIXED = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "partition.assignment.strategy": "cooperative-sticky",
}
_RESERVED = (
    "group.id",
    "transactional.id",
    "request.required.acks",  # an alias of `acks`
    "delivery.report.only.error",  # A write waits for the report of each record.
    "queue.buffering.max.messages",
)
# No retry changes these answers to a client's settings.
_REFUSALS = (
    KafkaError._AUTHENTICATION,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
)


@dataclass(frozen=True)
class Cluster:
    address: str
    prefix: str = ""
    properties: Mapping[str, str] = field(default_factory=dict)  # librdkafka's settings
    schema_registry: str | None = field(default=None, repr=False)  # a URL
    is_alone: bool = False  # It is one broker, which one process uses.

    def __post_init__(self) -> None:
        fixed = {*_PRODUCER_FIXED, *_CONSUMER_FIXED, *_RESERVED}
        if clash := sorted(fixed & self.properties.keys()):
            raise SetupError(f"The Kafka property {clash[0]} cannot be set: exactly-once depends on it.")

    def schemas(self) -> SchemaRegistry | None:
        return SchemaRegistry(self.schema_registry, self.prefix) if self.schema_registry else None

    def admin_config(self) -> dict[str, Any]:
        return self._config(_ADMIN)

    def producer_config(self, **defaults: object) -> dict[str, Any]:
        return self._config(_PRODUCER | defaults) | _PRODUCER_FIXED

    def consumer_config(self, group: str, **defaults: object) -> dict[str, Any]:
        return self._config(_CONSUMER | defaults) | _CONSUMER_FIXED | {"group.id": self.prefix + group}

    def _config(self, defaults: Mapping[str, object]) -> dict[str, Any]:
        config = {"bootstrap.servers": self.address, "error_cb": _log_error, **_COMMON, **defaults}
        config |= (_ALONE if self.is_alone else {}) | dict(self.properties)
        if name := self.properties.get("oauth_cb"):
            try:
                config["oauth_cb"] = resolve_name(name)
            except (ImportError, AttributeError, ValueError) as error:
                raise SetupError(f"oauth_cb must name a function as module:function: {error}") from error
        return config


def is_refusal(error: KafkaError) -> bool:
    """Whether the broker has answered no, so that trying again cannot help."""
    return error.name().endswith("AUTHORIZATION_FAILED") or error.code() in _REFUSALS


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        error: KafkaError = exception.args[0]
        if is_refusal(error):
            raise SetupError(f"Kafka refused to {doing}: {error.str()}") from exception
        raise Unavailable(f"Kafka did not {doing}: {error.str()}") from exception


def _log_error(error: KafkaError) -> None:
    logger.warning("Kafka: %s", error.str())
