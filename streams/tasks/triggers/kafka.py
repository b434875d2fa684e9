"""An execution for each record of a topic. `streams/triggers/kafka/` does the reading."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Literal

import msgspec

from streams.tasks import Inline, TaskError
from streams.tasks.families.kafka.records import Decoding, OnSerdeError
from streams.tasks.families.kafka.registry import settings_suit_avro
from streams.tasks.triggers.plugin import TriggerContext, trigger

KAFKA_TRIGGER = "io.kestra.plugin.kafka.RealtimeTrigger"


class Selection(msgspec.Struct):
    group: str
    topics: list[str]
    pattern: str | None
    partitions: list[int]
    cluster: str | None = None


@dataclass(frozen=True)
class Source:
    """The trigger's properties, rendered."""

    properties: dict[str, str]
    selection: Selection
    since: datetime | None
    decoding: Decoding
    fails_on_loss: bool


class KafkaContext(TriggerContext):
    def read(self, source: Source) -> None:
        raise NotImplementedError


@trigger(KAFKA_TRIGGER, realtime=True, rules=[settings_suit_avro])
def each_record(
    context: KafkaContext,
    *,
    properties: dict[str, str],
    group_id: str,
    group_type: Literal["CONSUMER"] = "CONSUMER",
    topic: str | list[str] | None = None,
    topic_pattern: str | None = None,
    partitions: list[int] | None = None,
    since: datetime | None = None,
    decoding: Annotated[Decoding, Inline],
    fail_on_data_loss: bool = True,
) -> None:
    """Starts one execution for each record of a Kafka topic."""
    if (topic is None) == (topic_pattern is None):
        raise TaskError("give either `topic` or `topicPattern`")
    names = [topic] if isinstance(topic, str) else topic or []
    selection = Selection(group_id, [name.strip() for name in names], topic_pattern, partitions or [])
    # A record that cannot be deserialized must not hold up those behind it.
    decoding = replace(decoding, on_serde_error=decoding.on_serde_error or OnSerdeError("STORE"))
    context.read(Source(properties, selection, since, decoding, fail_on_data_loss))
