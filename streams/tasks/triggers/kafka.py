"""An execution for each record of a topic."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from streams.tasks.errors import TaskError
from streams.tasks.families.kafka_connection import Serde
from streams.tasks.triggers.plugin import TriggerContext, trigger


class OnSerdeError(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["SKIPPED"]


@trigger(
    "io.kestra.plugin.kafka.RealtimeTrigger",
    realtime=True,
    ignored={"serdeProperties": "no deserializer here has settings"},
)
def each_record(
    context: TriggerContext,
    *,
    properties: dict[str, str],
    group_id: str,
    topic: Any = None,
    topic_pattern: str | None = None,
    partitions: list[int] | None = None,
    since: datetime | None = None,
    key_deserializer: Serde = "STRING",
    value_deserializer: Serde = "STRING",
    on_serde_error: OnSerdeError | None = None,
) -> None:
    """Starts one execution for each record of a Kafka topic."""
    from streams.tasks.triggers.kafka_reading import Reading, Selection

    if (topic is None) == (topic_pattern is None):
        raise TaskError("give either `topic` or `topicPattern`")
    names = topic if isinstance(topic, list) else [] if topic is None else [topic]
    selection = Selection(group_id, [str(name).strip() for name in names], topic_pattern, partitions or [])
    serdes = key_deserializer, value_deserializer
    Reading(context, properties, selection, since, serdes, skips_unreadable=bool(on_serde_error)).run()
