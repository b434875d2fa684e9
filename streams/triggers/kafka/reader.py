"""Reads this replica's share of a user's partitions, from the flow's positions.

The consumer joins no group. The group's offsets give the first position, and are then kept current only for
those who watch its lag, so two flows can name one group, and resetting it starts nothing twice.
"""

import time
from contextlib import closing
from copy import deepcopy
from typing import Any

from confluent_kafka import TopicPartition

from streams.tasks import TaskError
from streams.tasks.core.batches import in_blocks
from streams.tasks.families.kafka import offsets
from streams.tasks.families.kafka.records import Decoding
from streams.tasks.triggers.kafka import Source
from streams.triggers.kafka.context import ReaderContext
from streams.triggers.kafka.ledger import Ledger
from streams.triggers.kafka.reprocess import Reprocess
from streams.triggers.kafka.topics import BATCH_BYTES, Topics, event_of

POLL_SECONDS = 0.25
DISCOVER_SECONDS = 10.0  # how often to look for new topics and partitions
LAG_SECONDS = 1.0


def read(context: ReaderContext, source: Source) -> None:
    with Topics(context, source.properties, source.selection) as topics:
        ledger = Ledger(context, topics, source.since, fails_on_loss=source.fails_on_loss)
        if context.survey:
            ledger.answer(context.survey)
        else:
            Reader(context, topics, ledger, source.decoding).run()


class Reader:
    def __init__(self, context: ReaderContext, topics: Topics, ledger: Ledger, decoding: Decoding) -> None:
        self._context = context
        self._topics = topics
        self._ledger = ledger
        self._decoding = decoding
        self._reprocess = Reprocess(context, topics, decoding)
        self._own: list[offsets.Partition] = []
        self._is_stale = True  # The offsets must be loaded and checked before anything more is read.
        self._lag_due = 0.0

    def run(self) -> None:
        with closing(self._reprocess):
            while True:
                if self._topics.discover() or self._is_stale:
                    self._assign()
                until = time.monotonic() + DISCOVER_SECONDS
                while not self._is_stale and time.monotonic() < until:
                    self._context.check_cancelled()
                    self._turn()

    def _turn(self) -> None:
        """Takes one batch of live records and one of the reprocess, so that neither waits for the other."""
        is_reprocessing = self._reprocess.is_running
        messages = self._topics.poll(self._topics.consumer, 0 if is_reprocessing else POLL_SECONDS)
        for batch in in_blocks(messages or (), len, BATCH_BYTES):
            self._start_executions(batch)
        if messages is None or (is_reprocessing and not self._reprocess.turn()) or self._context.is_steered():
            self._is_stale = True
        if time.monotonic() > self._lag_due:
            self._note_lag()

    def _assign(self) -> None:
        context, topics, ledger = self._context, self._topics, self._ledger
        topics.consumer.unassign()
        ledger.load()
        ledger.fill()
        self._own = list(filter(context.owns, topics.partitions))
        before = deepcopy(ledger.offsets)
        if losses := topics.seeker.losses(ledger.offsets, self._own):
            if ledger.fails_on_loss:
                if ledger.offsets != before:  # A cut has been noted.
                    ledger.save(losses)
                raise offsets.data_loss_error(losses)
            offsets.skip_losses(context, ledger.offsets, losses)
            ledger.save(losses, is_reset=True)
        if topics.missing:
            raise TaskError(f"Kafka: there is no {topics.missing[0]}")
        ledger.save(())
        topics.consumer.assign(
            [TopicPartition(name, n, ledger.offsets[name].next[n]) for name, n in self._own]
        )
        self._reprocess.take_up({each: it for each, it in ledger.positions.items() if context.owns(each)})
        self._is_stale = False

    def _note_lag(self) -> None:
        """The client has each partition's end from its last fetch, so this asks the cluster nothing."""
        lag, consumer = {}, self._topics.consumer
        for name, number in self._own:
            _, end = consumer.get_watermark_offsets(TopicPartition(name, number), cached=True)
            if end < 0:
                return
            lag[name, number] = max(0, end - self._ledger.offsets[name].next[number])
        self._context.note_lag(lag)
        self._lag_due = time.monotonic() + LAG_SECONDS

    def _start_executions(self, batch: list[Any]) -> None:
        events, reached, ledger = [], set(), self._ledger
        for message in batch:
            if self._is_stale:
                break
            error, number, is_gone = message.error(), message.partition(), offsets.is_out_of_range(message)
            partition, topic = (message.topic(), number), ledger.offsets[message.topic()]
            if is_gone or message.offset() < topic.next[number]:
                # The next look tells this from records that were removed, and stops or goes on.
                topic.note_cut(number, topic.next[number])
                reached.add(partition)
                self._is_stale = True
            elif not error or message.offset() > topic.next[number]:
                topic.advance(message)
                reached.add(partition)
                if not error and (event := event_of(self._context, self._decoding, message)):
                    event.is_repeat = ledger.is_repeat(partition, message.offset())
                    events.append(event)
        if reached:
            ledger.save(sorted(reached), events)
            ledger.tell_group(reached)
