"""Apache Kafka as a cluster of KRaft nodes on loopback, each of which can be killed and started again."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from streams.runtime.kafka.broker import LocalBroker, free_port
from tests.support.waiting import until
from tests.system.chaos.link import HOST

# Several JVMs share the cores and none lives long, so an optimising compiler costs more than it gains.
FRUGAL_JAVA = "-Xms64m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
CLUSTER_ID = "HeadraceChaosCluster0A"


class _Ports(NamedTuple):
    client: int
    peer: int
    controller: int


class Broker:
    def __init__(self, name, address, server, threads):
        self.name = name
        self.address = address
        self._server = server
        self._threads = threads
        self._starting = None

    @property
    def is_ready(self):
        """Raises if it could not start."""
        if not self._starting.done():
            return False
        self._starting.result()
        return self._server.process.poll() is None

    def start(self):
        """Returns at once, since a node cannot come up without most of the others."""
        self._starting = self._threads.submit(self._server.start)

    def freeze(self):
        self._server.process.send_signal(signal.SIGSTOP)

    def kill(self):
        while self._starting:  # which may not have made its process yet
            is_done = self._starting.done()
            if process := self._server.process:
                process.kill()
                process.wait()
            if is_done:
                return
            wait([self._starting], 0.1)


@contextmanager
def kafka_cluster(directory, size, link=None):
    """Clients reach the brokers by way of `link`, if there is one. The brokers reach each other directly."""
    nodes = {number: _Ports(free_port(), free_port(), free_port()) for number in range(1, size + 1)}
    fronts = {number: link.forward(it.client) if link else it.client for number, it in nodes.items()}
    with ThreadPoolExecutor(size) as threads, patch.dict(os.environ, JAVA_TOOL_OPTIONS=FRUGAL_JAVA):
        brokers = []
        for number, own in nodes.items():
            name, address = f"broker-{number}", f"{HOST}:{fronts[number]}"
            server = LocalBroker(directory / name, own.client, settings=_settings(number, nodes, address))
            brokers.append(Broker(name, address, server, threads))
        try:
            for broker in brokers:
                broker.start()
            until(lambda: all(broker.is_ready for broker in brokers), seconds=300)
            yield brokers
        finally:
            for broker in brokers:
                broker.kill()


def _settings(number, nodes, address):
    client, peer, controller = (f"{HOST}:{port}" for port in nodes[number])
    copies = min(3, len(nodes))
    in_sync = max(1, copies - 1)
    return {
        "cluster.id": CLUSTER_ID,
        "node.id": number,
        "controller.quorum.voters": ",".join(f"{node}@{HOST}:{it.controller}" for node, it in nodes.items()),
        "listeners": f"CLIENT://{client},PLAINTEXT://{peer},CONTROLLER://{controller}",
        "advertised.listeners": f"CLIENT://{address},PLAINTEXT://{peer}",
        "listener.security.protocol.map": "CLIENT:PLAINTEXT,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "min.insync.replicas": in_sync,
        # A partition of each on every broker, so that whichever is killed takes a coordinator with it.
        "offsets.topic.num.partitions": len(nodes),
        "offsets.topic.replication.factor": copies,
        "transaction.state.log.num.partitions": len(nodes),
        "transaction.state.log.replication.factor": copies,
        "transaction.state.log.min.isr": in_sync,
        "leader.imbalance.check.interval.seconds": 10,  # so that a broker that is back soon leads again
        "broker.heartbeat.interval.ms": 500,
        "broker.session.timeout.ms": 4000,
        "log.cleaner.dedupe.buffer.size": 16 << 20,
    }
