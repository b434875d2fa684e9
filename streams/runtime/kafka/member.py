"""A member of a consumer group, with the transactional producer that commits its work."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from streams.runtime.errors import Aborted, InDoubt, Rejected, SetupError, Unavailable
from streams.runtime.kafka.cluster import REQUEST_SECONDS, Cluster, is_refusal, translated
from streams.runtime.kafka.outside import TRIAL_SECONDS, OutsideTopics, produce
from streams.runtime.kafka.reader import KafkaReader
from streams.runtime.log import OUTSIDE, Owner, Record

# A crashed replica's open transaction blocks every reader for this long.
TRANSACTION_TIMEOUT_MS = 4000
OFFSETS_SECONDS = TRANSACTION_TIMEOUT_MS / 1000
COMMIT_SECONDS = 15.0
ALONE_WAIT_MS = 1000  # A partition waits this long to join a fetch, which alone it does only at the start.
FLUSH_SECONDS = 0.1  # The commit waits for whatever takes longer.
REJECTED = "Kafka refuses a record as too large. `headrace topics apply` raises max.message.bytes"


class _Caller:
    """A thread for calls that may never return."""

    def __init__(self) -> None:
        self.outcomes: SimpleQueue[KafkaException | None] = SimpleQueue()
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.start, self.stop = self._calls.put, partial(self._calls.put, None)
        Thread(target=self._serve, name="offsets", daemon=True).start()

    def _serve(self) -> None:
        while call := self._calls.get():
            try:
                call()
                self.outcomes.put(None)
            except KafkaException as exception:
                self.outcomes.put(exception)
            del call  # It would keep a discarded producer alive.


class KafkaMember(KafkaReader):
    def __init__(
        self, cluster: Cluster, group: str, topic: str, owner: Owner, replica: str, outside: OutsideTopics
    ) -> None:
        defaults = {"fetch.wait.max.ms": ALONE_WAIT_MS} if cluster.is_alone else {}
        super().__init__(cluster, topic, group, **defaults)
        self._prefix = cluster.prefix
        self._owner = owner
        self._outside = outside
        self._membership: Any = None
        self._producer: Producer | None = None
        self._caller: _Caller | None = None
        # A restart reuses the id, which aborts its predecessor's open transaction at once.
        self._producer_config = cluster.producer_config(**{"transaction.timeout.ms": TRANSACTION_TIMEOUT_MS})
        self._producer_config |= {"partitioner": "murmur2_random", "allow.auto.create.topics": False}
        self._producer_config["transactional.id"] = f"{cluster.prefix}{group}-{replica}"
        self._producer_errors: list[KafkaError] = []
        self._producer_config["error_cb"] = self._producer_errors.append
        self._consumer.subscribe([self._full_name], self._on_assign, self._on_revoke, self._on_revoke)

    def poll(self, timeout: float, limit: int = 10_000) -> list[Record]:
        self._ready_producer().poll(0)  # An idle producer still has tokens to refresh.
        # A producer that has outlived its brokers would only stall in `_send_offsets`.
        if any(error.code() == KafkaError._ALL_BROKERS_DOWN for error in self._producer_errors):
            self._producer = None
        self._producer_errors.clear()
        return super().poll(timeout, limit)

    def seek(self, partition: int, offset: int | None) -> None:
        with translated(f"seek in {self._full_name}"):
            self._consumer.resume([self._at(partition, offset)])
            self._consumer.seek(self._at(partition, offset))
        self.positions[partition] = offset or 0

    def pause(self, partition: int) -> None:
        with translated(f"pause {self._full_name}"):
            self._consumer.pause([self._at(partition, None)])

    def commit(
        self, records: Sequence[Record], rows: Sequence[Record], offsets: Mapping[int, int]
    ) -> dict[int, int]:
        if not (outside := [record for record in records if record.partition == OUTSIDE]):
            return self._commit(records, [], rows, offsets)
        was_suspect = self._outside.are_suspect
        try:
            ends = self._commit(
                [each for each in records if each.partition != OUTSIDE], outside, rows, offsets
            )
        except (Rejected, SetupError) as error:
            self._outside.suspect()
            if was_suspect:  # A trial would have found an outside record at fault.
                raise
            self._producer = None
            raise InDoubt(str(error)) if isinstance(error, SetupError) else Aborted(str(error)) from error
        except Unavailable:
            self._outside.suspect()
            self._producer = None  # A refused record leaves a gap in its sequence numbers.
            raise
        self._outside.acquit()
        return ends

    def _commit(
        self,
        records: Sequence[Record],
        outside: Sequence[Record],
        rows: Sequence[Record],
        offsets: Mapping[int, int],
    ) -> dict[int, int]:
        producer, prefix = self._ready_producer(), self._prefix
        ends: dict[int, int] = {}

        def note_end(error: KafkaError | None, message: Any) -> None:
            if not error:  # An error also fails the commit.
                ends[message.partition()] = message.offset() + 1

        last_rows = {row.partition: row for row in rows}
        try:
            producer.begin_transaction()
            send: Any = producer.produce
            for record in records:
                send(
                    prefix + record.topic, record.value, record.key, record.partition, headers=record.headers
                )
            for row in rows:
                report = note_end if row is last_rows[row.partition] else None
                send(prefix + row.topic, row.value, row.key, row.partition, report, headers=row.headers)
            self._send_outside(producer, outside)
            positions = [self._at(partition, offset) for partition, offset in offsets.items()]
            self._send_offsets(producer, positions)
            producer.commit_transaction(COMMIT_SECONDS)
        except KafkaException as exception:
            raise self._give_up(producer, exception) from exception
        except KafkaError as error:  # type: ignore[misc]  # A fenced producer's callbacks may raise it bare.
            fault = KafkaException(error)
        else:
            return ends
        raise self._give_up(producer, fault)

    def close(self) -> None:
        super().close()
        if self._caller:
            self._caller.stop()
        self._producer = self._caller = None

    def _send_outside(self, producer: Producer, records: Sequence[Record]) -> None:
        if not (records and self._outside.are_suspect):
            for record in records:
                produce(producer, record)
            return
        if producer.flush(TRIAL_SECONDS):  # The engine's own topics take nothing either.
            self._producer = None
            raise InDoubt("Kafka has not taken the step's records")
        if not all(self._outside.passes_trial(producer, record) for record in records):
            self._producer = None  # The next one has the broker abort this transaction.
            raise Aborted("a user's topic has refused a record")

    def _send_offsets(self, producer: Producer, positions: list[TopicPartition]) -> None:
        """librdkafka overstays this call's timeout without end if the group's coordinator has gone.

        So another thread makes it, and this one meanwhile sends the records.
        """
        caller = self._caller = self._caller or _Caller()
        caller.start(
            partial(producer.send_offsets_to_transaction, positions, self._membership, OFFSETS_SECONDS)
        )
        deadline = time.monotonic() + OFFSETS_SECONDS + 1
        try:
            producer.flush(FLUSH_SECONDS)
            failure = caller.outcomes.get(timeout=max(0, deadline - time.monotonic()))
        except (Empty, KafkaException):
            caller.stop()
            self._producer = self._caller = None  # The next producer fences this one, should it ever wake.
            raise InDoubt("the group's coordinator did not take the offsets") from None
        if failure:
            raise failure

    def _give_up(self, producer: Producer, exception: KafkaException) -> Exception:
        error: KafkaError = exception.args[0]
        if is_refusal(error):
            with translated("commit a transaction"):
                raise exception
        if error.txn_requires_abort():
            try:
                producer.abort_transaction(COMMIT_SECONDS)
                if error.code() != KafkaError.MSG_SIZE_TOO_LARGE:
                    return Aborted(error.str())
                self._producer = None  # It has skipped sequence numbers, and would fail again.
                return Rejected(REJECTED)
            except KafkaException:
                pass
        # The next producer, on starting, makes the broker finish this transaction one way or the other.
        self._producer = None
        return InDoubt(error.str())

    def _ready_producer(self) -> Producer:
        if self._producer is None:
            with translated("start a transactional producer"):
                producer = Producer(self._producer_config)
                producer.init_transactions(REQUEST_SECONDS)
                producer.list_topics(timeout=REQUEST_SECONDS)  # A first send would wait 1 s for metadata.
            self._producer = producer
        return self._producer

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        # Read later, this could be the blank identity of an evicted member, which brokers do not fence.
        self._membership = consumer.consumer_group_metadata()
        # The group's offsets only fence. The position that counts is in the table, once it is restored.
        waiting = [self._at(each.partition, None) for each in partitions]
        consumer.incremental_assign(waiting)
        consumer.pause(waiting)
        self._owner.assigned([each.partition for each in partitions])

    def _on_revoke(self, _consumer: Consumer, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self.positions.pop(each.partition, None)
        self._owner.revoked([each.partition for each in partitions])
