"""A topic of a user's, on a real broker."""

from contextlib import closing, suppress
from uuid import uuid4

from confluent_kafka import Consumer, IsolationLevel, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from tests.support.waiting import until


class Topic:
    def __init__(self, address):
        self.name = f"orders-{uuid4().hex[:8]}"
        self.settings = {"bootstrap.servers": address}
        self.admin = AdminClient(self.settings)

    def create(self, partitions=2):
        self.admin.create_topics([NewTopic(self.name, partitions)])[self.name].result()
        until(lambda: self.name in self.admin.list_topics(timeout=60).topics)
        return self

    def send(self, *values, partition=0, **fields):
        producer = Producer(self.settings | {"enable.idempotence": True, "allow.auto.create.topics": False})
        errors = []
        for value in values:
            producer.produce(
                self.name,
                value,
                partition=partition,
                callback=lambda error, _: errors.append(error),
                **fields,
            )
        producer.flush(60)
        assert errors == [None] * len(values)

    def committed(self):
        """Every record that a `read_committed` reader gets, once no transaction is open."""
        settings = self.settings | {
            "group.id": "unused",
            "enable.partition.eof": True,
            "enable.auto.commit": False,
        }
        places = [
            TopicPartition(self.name, n, 0)
            for n in self.admin.list_topics(self.name, 60).topics[self.name].partitions
        ]
        asked = self.admin.list_offsets(
            {each: OffsetSpec.latest() for each in places}, isolation_level=IsolationLevel.READ_UNCOMMITTED
        )
        ends = {place.partition: end for place, answer in asked.items() if (end := answer.result().offset)}
        records = []
        with closing(Consumer(settings)) as consumer:
            consumer.assign(places)
            while ends:
                message = consumer.poll(60)
                assert message is not None, "a transaction has been left open"
                if not message.error():
                    records.append(message)
                elif message.offset() >= ends.get(message.partition(), 0):
                    ends.pop(message.partition(), None)
        return records

    def remove_before(self, offset):
        """As retention does."""
        for future in self.admin.delete_records([TopicPartition(self.name, 0, offset)]).values():
            future.result()

    def make_anew(self):
        def is_made():
            with suppress(KafkaException):
                return self.create()

        self.admin.delete_topics([self.name])[self.name].result()
        return until(is_made)

    def grow(self, partitions):
        self.admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result()
        until(lambda: len(self.admin.list_topics(self.name, 30).topics[self.name].partitions) == partitions)

    def move_group(self, offset):
        with closing(self.group()) as group:
            group.commit(offsets=[TopicPartition(self.name, 0, offset)], asynchronous=False)

    def group(self):
        return Consumer(self.settings | {"group.id": self.name})

    def trigger(self, reset="earliest", **more):
        properties = self.settings | ({"auto.offset.reset": reset} if reset else {})
        kind = "io.kestra.plugin.kafka.RealtimeTrigger"
        return {"type": kind, "topic": self.name, "groupId": self.name, "properties": properties, **more}
