"""Sees executions end while the load runs, and checks their results once it is over."""

import time
from collections import defaultdict

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from sqlalchemy import select

from streams.engine.records.base import MAIN_TENANT
from streams.engine.records.events import StateChange
from streams.engine.views import execution_view
from streams.history.tables import logs
from tests.benchmarks.speed.rounds import WrongResult
from tests.support.waiting import until

TOPIC = "execution-state-change"
IDS_A_QUERY = 500


class Endings:
    """From now on. `seen` has, by execution id, when its end was read and the record, still encoded."""

    def __init__(self, deployment):
        self.seen = {}
        self._deployment = deployment
        self._reached = set()
        cluster, log = deployment.cluster, deployment.log
        ends = log.ends(TOPIC, range(log.partitions(TOPIC)))
        self._consumer = Consumer(cluster.consumer_config("benchmark"))
        self._consumer.assign([TopicPartition(cluster.prefix + TOPIC, *place) for place in ends.items()])
        until(lambda: len(self._reached) == len(ends), lambda: self.poll(0.05))

    def poll(self, timeout):
        if (first := self._consumer.poll(timeout)) is None:
            return
        messages, now = [first, *self._consumer.consume(10_000, 0)], time.monotonic()
        for message in messages:
            if error := message.error():
                if error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                self._reached.add(message.partition())
            elif b'"over":true' in (value := message.value()):
                if (execution_id := message.key().decode()) in self.seen:
                    raise WrongResult(f"The execution {execution_id} ended twice")
                self.seen[execution_id] = now, value

    def execution(self, execution_id):
        change = msgspec.json.decode(self.seen[execution_id][1], type=StateChange)
        if change.truncated:
            return execution_view(*self._deployment.history.execution(MAIN_TENANT, execution_id))
        return change.execution

    def check(self, workload, serials):
        """`serials` are by execution id. History must have caught up."""
        lines = self._lines(list(serials))
        for execution_id, serial in serials.items():
            execution = self.execution(execution_id)
            found = {
                "state": execution.state.current.value,
                "task runs": _in_order((run.task_id, run.outputs) for run in execution.task_run_list),
                "log": sorted(lines[execution_id]),
            }
            wanted = ("SUCCESS", _in_order(workload.runs(serial)), sorted(workload.lines(serial)))
            for (what, value), right in zip(found.items(), wanted, strict=True):
                if value != right:
                    raise WrongResult(
                        f"Number {serial} of {workload.name} has the {what} {value}, not {right}"
                    )

    def close(self):
        self._consumer.close()

    def _lines(self, ids):
        lines, query = defaultdict(list), select(logs.c.execution_id, logs.c.message)
        with self._deployment.history.database.reading() as connection:
            for first in range(0, len(ids), IDS_A_QUERY):
                among = logs.c.execution_id.in_(ids[first : first + IDS_A_QUERY])
                for execution_id, message in connection.execute(query.where(among)):
                    lines[execution_id].append(message)
        return lines


def _in_order(runs):
    return sorted(msgspec.json.encode(run, order="sorted") for run in runs)
