from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from streams.runtime.errors import Unavailable
from streams.runtime.kafka.admin import Sizing, TopicAdmin
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.topics import shipped_topics


def test_a_partition_is_not_settled_while_a_transaction_holds_its_offset(cluster):
    with closing(KafkaLog(cluster)) as log, closing(Consumer(cluster.consumer_config("agent"))) as member:
        TopicAdmin(log, shipped_topics()).apply(Sizing(2))
        producer = Producer(cluster.producer_config(**{"transactional.id": f"{cluster.prefix}old"}))
        producer.init_transactions()
        producer.begin_transaction()
        pending = [TopicPartition(f"{cluster.prefix}flow-command", 0, 7)]
        producer.send_offsets_to_transaction(pending, member.consumer_group_metadata())

        log.settle("agent", "flow-command", 1)
        with pytest.raises(Unavailable):
            log.settle("agent", "flow-command", 0)
        producer.commit_transaction()
        log.settle("agent", "flow-command", 0)
