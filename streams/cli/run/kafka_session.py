"""A run on Kafka: a client of the servers there or, while there are none, a server itself."""

import time
from pathlib import Path

from streams.agents.replica import ROLES, Replica, replica_name
from streams.cli.engine_options import EngineOptions
from streams.cli.hosts import replica_of
from streams.cli.kafka_options import KafkaOptions
from streams.cli.run.session import Session
from streams.engine.ids import successor_id
from streams.engine.records.rows import Execution
from streams.runtime.kafka.admin import Sizing, TopicAdmin
from streams.runtime.kafka.cluster import REQUEST_SECONDS, translated
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.topics import shipped_topics
from streams.storage import Keyring, Location

SERVERS_CHECK_SECONDS = 3
RETRIES_FORESEEN = 100


class KafkaSession(Session):
    def __init__(self, kafka: KafkaOptions, engine: EngineOptions, storage: Location, scratch: Path) -> None:
        self._log = log = kafka.connect(replica_name(scratch))
        admin, is_client = TopicAdmin(log, shipped_topics()), _has_executors(log)
        if is_client:
            admin.require()
        else:
            admin.apply(Sizing())
        # No server could open what a throwaway key had sealed.
        settings = engine.settings([] if is_client else [Keyring.generate_key()])
        self._wanted: set[str] = set()
        super().__init__(engine.installation(log, settings, storage, scratch), self._wanted.__contains__)
        self._engine, self._scratch = engine, scratch
        self._replica: Replica | None = None
        self._checked_at = time.monotonic()
        self.client.pump = self._await_replies
        if not is_client:
            self._serve()

    def expect(self, execution_id: str) -> None:
        # A retry is on another partition, so its rows can be read before the head that names it.
        for _ in range(RETRIES_FORESEEN):
            self._wanted.add(execution_id)
            execution_id = successor_id(execution_id, 0)

    def wait(self, seconds: float) -> list[tuple[str, Execution | bytes]]:
        self._keep_served()
        return self.watcher.poll(seconds)

    def _await_replies(self, seconds: float) -> None:
        self._keep_served()
        self.client.poll(seconds)

    def _keep_served(self) -> None:
        if self._replica and self._replica.stopping.is_set():
            self.close()  # which raises what stopped it
        if not self._replica and time.monotonic() > self._checked_at + SERVERS_CHECK_SECONDS:
            self._checked_at = time.monotonic()
            if not _has_executors(self._log):  # it was another run's, or has died
                self._serve()

    def _serve(self) -> None:
        replica = replica_of(self.installation, ROLES, self._scratch, self._engine)
        self._replica = self._closing.enter_context(replica)


def _has_executors(log: KafkaLog) -> bool:
    group = f"{log.cluster.prefix}executor"
    with translated(f"describe the group {group}"):
        found = log.admin.describe_consumer_groups([group], request_timeout=REQUEST_SECONDS)
        return bool(found[group].result().members)
