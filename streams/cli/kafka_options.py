"""The options that say how to reach Kafka. confluent-kafka is imported only on connecting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streams.cli.errors import BadUse
from streams.cli.options import FILE, Decorator, Pair, bundle, option

if TYPE_CHECKING:
    from streams.runtime.kafka.log import KafkaLog

_PREFIX_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-")


@dataclass(frozen=True)
class KafkaOptions:
    address: str | None
    prefix: str
    kafka_config: Path | None
    kafka_property: Sequence[tuple[str, str]]
    kafka_username: str | None
    kafka_password: str | None
    schema_registry: str | None

    def at(self, address: str) -> "KafkaOptions":
        return replace(self, address=address)

    def connect(self, replica: str = "") -> "KafkaLog":
        from streams.runtime.kafka.cluster import Cluster
        from streams.runtime.kafka.log import KafkaLog

        login = {"sasl.username": self.kafka_username, "sasl.password": self.kafka_password}
        properties = dict([*self._from_file(), *self.kafka_property])
        properties |= {key: value for key, value in login.items() if value}
        return KafkaLog(Cluster(self.address or "", self.prefix, properties, self.schema_registry), replica)

    def _from_file(self) -> Iterator[tuple[str, str]]:
        lines = self.kafka_config.read_text("utf-8-sig", "replace").splitlines() if self.kafka_config else []
        for number, line in enumerate(map(str.strip, lines), 1):
            if line and not line.startswith("#"):
                key, equals, value = line.partition("=")
                if not equals:  # the line may be a password, so it is not quoted
                    raise BadUse(f"{self.kafka_config}:{number}: expected a librdkafka property as KEY=VALUE")
                yield key.strip(), value.strip()


def _check_prefix(_context: click.Context, _parameter: click.Parameter, prefix: str) -> str:
    if not _PREFIX_CHARACTERS.issuperset(prefix):
        raise click.BadParameter("a topic's name has only letters, digits, '.', '_' and '-'")
    return prefix


prefix_option = option(
    "--prefix", default="", callback=_check_prefix, help="Leads every topic's and group's name."
)
schema_registry_option = option(
    "--schema-registry", metavar="URL", help="Has state changes written as Avro, framed for this registry."
)


def kafka_options(*, required: bool) -> Decorator:
    return bundle(
        "kafka",
        KafkaOptions,
        option("--kafka", "address", metavar="ADDRESS", required=required, help="Brokers, as HOST:PORT,..."),
        prefix_option,
        option("--kafka-config", type=FILE, help="librdkafka properties, one KEY=VALUE a line."),
        option("--kafka-property", type=Pair(), multiple=True, help="One such property. Repeatable."),
        option("--kafka-username", metavar="NAME", help="For SASL."),
        option("--kafka-password", metavar="SECRET", help="For SASL. Its variable needs no quoting."),
        schema_registry_option,
    )
