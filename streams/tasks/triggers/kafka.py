"""An execution for each record of a topic."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated, Literal

from streams.tasks import Inline, TaskError
from streams.tasks.families.kafka.records import Decoding, OnSerdeError
from streams.tasks.families.kafka.registry import settings_suit_avro
from streams.tasks.triggers.partitioned import KAFKA_TRIGGER, PartitionedContext
from streams.tasks.triggers.plugin import trigger


@trigger(KAFKA_TRIGGER, realtime=True, rules=[settings_suit_avro])
def each_record(
    context: PartitionedContext,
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
    from streams.tasks.triggers.kafka_ledger import Ledger
    from streams.tasks.triggers.kafka_reader import Reader
    from streams.tasks.triggers.kafka_topics import Selection, Topics

    if (topic is None) == (topic_pattern is None):
        raise TaskError("give either `topic` or `topicPattern`")
    names = [topic] if isinstance(topic, str) else topic or []
    selection = Selection(group_id, [name.strip() for name in names], topic_pattern, partitions or [])
    # A record that cannot be deserialized must not hold up those behind it.
    decoding = replace(decoding, on_serde_error=decoding.on_serde_error or OnSerdeError("STORE"))
    with Topics(context, properties, selection) as topics:
        ledger = Ledger(context, topics, since, fails_on_loss=fail_on_data_loss)
        if context.survey:
            ledger.answer(context.survey)
        else:
            Reader(context, topics, ledger, decoding).run()
