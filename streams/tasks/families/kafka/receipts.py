"""Asks a cluster whether a transaction was committed, by looking for one of its records."""

import time
from collections.abc import Mapping
from typing import Any

import msgspec

from streams.tasks import Context, TaskError
from streams.tasks.families.kafka.cluster import POLL_SECONDS, Cluster
from streams.tasks.families.kafka.connection import consumer_settings

# Another producer's open transaction hides every later record. By default a broker ends one in 15 minutes.
WAIT_SECONDS = 16 * 60


class Receipt(msgspec.Struct):
    """Where a record of the transaction was written. Its time tells it from one in a topic made anew."""

    topic: str
    partition: int
    offset: int
    timestamp: int


def was_committed(context: Context, properties: Mapping[str, str], receipt: Receipt) -> bool:
    """The transaction's producer must have been fenced. Raises a TaskError if the cluster cannot tell."""
    if _is_visible(context, properties, receipt, "read_committed"):
        return True
    # Retention and compaction remove committed records too, so only one that is still there was aborted.
    if _is_visible(context, properties, receipt, "read_uncommitted"):
        return False
    place = f"offset {receipt.offset} of {receipt.topic}, partition {receipt.partition}"
    raise TaskError(f"its record at {place} is no longer there")


def _is_visible(context: Context, properties: Mapping[str, str], receipt: Receipt, isolation: str) -> bool:
    from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

    settings = consumer_settings(properties, "headrace") | {"isolation.level": isolation}
    deadline = time.monotonic() + WAIT_SECONDS
    with Cluster(context, properties).client(Consumer, settings) as consumer:
        consumer.assign([TopicPartition(receipt.topic, receipt.partition, receipt.offset)])
        while time.monotonic() < deadline:
            context.check_cancelled()
            if (message := consumer.poll(POLL_SECONDS)) is None:
                continue
            error: Any = message.error()
            if not error:
                return (message.offset(), message.timestamp()[1]) == (receipt.offset, receipt.timestamp)
            match error.code():
                case KafkaError._PARTITION_EOF if (message.offset() or 0) > receipt.offset:
                    return False
                case KafkaError._AUTO_OFFSET_RESET:
                    return False
                case KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise TaskError(f"finding out needs the right to read the topic {receipt.topic}")
                # The client insists on a group, which this consumer never uses.
                case KafkaError._PARTITION_EOF | KafkaError.GROUP_AUTHORIZATION_FAILED:
                    continue
                case _:
                    raise KafkaException(error)
    raise TaskError(f"Kafka has not said so within {WAIT_SECONDS} s")
