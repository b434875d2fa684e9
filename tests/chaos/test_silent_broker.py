"""What a chaos run meets only by luck, made certain."""

from contextlib import closing

import pytest

from streams.runtime.errors import Unavailable
from streams.runtime.kafka.admin import Sizing, TopicAdmin
from streams.runtime.kafka.cluster import Cluster
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.log import Record
from tests.chaos.brokers import kafka_cluster
from tests.runtime.counter import TOPICS
from tests.support.waiting import until


def test_a_leader_that_does_not_answer_is_not_taken_for_an_empty_partition(tmp_path):
    """Or a restore would stop before it began, and the agent would run all its input again."""
    with kafka_cluster(tmp_path, 1) as [broker]:
        until(lambda: broker.is_ready)
        with closing(KafkaLog(Cluster(broker.address))) as log:
            TopicAdmin(log, TOPICS).apply(Sizing(1))
            log.write([Record("counter-changelog", 0, b"key", b"row", [])])
            assert log.ends("counter-changelog", [0]) == {0: 1}
            broker.freeze()
            with pytest.raises(Unavailable, match="did not tell the offsets of counter-changelog"):
                log.ends("counter-changelog", [0])
