"""The smallest agent with state: it counts by key. As a program: ADDRESS PREFIX DIRECTORY."""

import signal
import sys
from functools import partial
from pathlib import Path
from threading import Event

from msgspec import Struct

from streams.runtime.agent import Agent
from streams.runtime.codec import Codec
from streams.runtime.kafka.cluster import Cluster
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.loop import Loop
from streams.runtime.rocks import RocksStore
from streams.runtime.topics import Topic

QUICK_FAILOVER = {"session.timeout.ms": "2000", "heartbeat.interval.ms": "200"}


class Keyed(Struct, tag=True):
    key: str

    @property
    def route(self):
        return self.key


class Add(Keyed):
    serial: int = 0
    padding: int = 0
    raises: bool = False


class AddLater(Keyed):
    due: int
    cancel: bool = False


class Counted(Keyed):
    count: int
    serial: int


class Count(Struct, tag=True):
    value: int
    padding: str = ""


TOPICS = {
    "numbers": Topic(cleanup="delete", records=("Add", "AddLater")),
    "counts": Topic(cleanup="delete", records=("Counted",)),
    "counter-changelog": Topic(cleanup="compact"),
    "dead-letter": Topic(cleanup="delete", partitions=1, records=("DeadLetter",)),
    "layout": Topic(cleanup="compact", partitions=1, records=("Layout",)),
}


def codec_for(log):
    return Codec(TOPICS, (Add, AddLater, Counted), log.partitions)


class Counter(Agent):
    name = "counter"
    topic = "numbers"

    def handle(self, message, record, transaction):
        match message:
            case AddLater(cancel=True):
                transaction.cancel_timer(message.due, message.key)
            case AddLater():
                transaction.set_timer(message.due, message.key, Add(message.key))
            case Add():
                count = transaction.table.get(message.key, Count) or Count(0)
                count.value += 1
                count.padding += "x" * message.padding
                transaction.table.put(message.key, count)
                transaction.send(Counted(message.key, count.value, message.serial), [])
                if message.raises:
                    raise ValueError("asked to")


if __name__ == "__main__":
    address, prefix, directory = sys.argv[1:]
    stop = Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    log = KafkaLog(Cluster(address, prefix, QUICK_FAILOVER), Path(directory).name)
    loop = Loop(Counter(), log, codec_for(log), partial(RocksStore, Path(directory)))
    loop.run(stop)
    loop.close()
