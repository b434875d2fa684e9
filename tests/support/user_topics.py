"""Topics that belong to a user, and not to the engine."""

from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.waiting import PATIENCE_SECONDS, until


def create_topics(address, names, partitions=1, **options):
    admin = AdminClient({"bootstrap.servers": address})
    for creation in admin.create_topics([NewTopic(name, partitions, **options) for name in names]).values():
        creation.result()
    until(lambda: admin.list_topics(timeout=PATIENCE_SECONDS).topics.keys() >= set(names))


def committed(address, topic):
    """Every record that a `read_committed` reader gets."""
    config = {"bootstrap.servers": address, "group.id": "reader", "enable.auto.commit": False}
    with closing(Consumer(config | {"enable.partition.eof": True, "fetch.wait.max.ms": 50})) as consumer:
        unread, found = set(consumer.list_topics(topic, PATIENCE_SECONDS).topics[topic].partitions), []
        consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in unread])

        def read():
            for message in consumer.consume(10_000, 0.05):
                unread.discard(message.partition()) if message.error() else found.append(message)

        until(lambda: not unread, read)
    return found
