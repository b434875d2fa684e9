"""Users' topics, to which an agent writes in its own transaction. No fault of theirs may stop the agent."""

import time
from collections.abc import Container

from confluent_kafka import KafkaError, KafkaException, Producer, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient

from streams.runtime.errors import Unwritable
from streams.runtime.kafka.cluster import translated
from streams.runtime.log import Record

LOOKUP_SECONDS = 2.0
KNOWN_SECONDS = 2.0  # A topic that is deleted within this time of a look costs one aborted transaction.
SILENT_SECONDS = 30.0  # A topic that took nothing holds up the agent only this often.
TRIAL_SECONDS = 2.0  # This must end well before the transaction does.
REMEMBERED_MAX = 10_000

_OF_THE_RECORD = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.INVALID_RECORD, KafkaError.INVALID_MSG)
# These tell of the transaction or of an earlier record, so they are held against no topic.
_OF_THE_PRODUCER = (
    KafkaError._STATE,
    KafkaError._FATAL,
    KafkaError._FENCED,
    KafkaError._PURGE_QUEUE,
    KafkaError._PURGE_INFLIGHT,
    KafkaError.PRODUCER_FENCED,
    KafkaError.INVALID_PRODUCER_EPOCH,
    KafkaError.INVALID_PRODUCER_ID_MAPPING,
    KafkaError.UNKNOWN_PRODUCER_ID,
    KafkaError.INVALID_TXN_STATE,
    KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER,
)


class OutsideTopics:
    """After a failed commit, each outside record is tried by itself, which finds the one at fault."""

    def __init__(self, own_topics: Container[str]) -> None:
        self.are_suspect = False
        self._own_topics = own_topics
        self._topics: dict[str, tuple[float, str | None]] = {}  # Each has an expiry, and any objection.
        self._records: dict[tuple[object, ...], str] = {}
        self._late: set[str] = set()  # One late answer may be the fault of a busy broker or replica.

    def check(self, admin: AdminClient, record: Record) -> None:
        topic = record.topic
        if topic in self._own_topics or topic.startswith("__"):
            raise Unwritable(f"The topic `{topic}` is the engine's or Kafka's own")
        if self._topics.get(topic, (0, None))[0] < time.monotonic():
            self._note(topic, _objection(admin, topic), KNOWN_SECONDS)
        if objection := self._topics[topic][1] or self._records.get(_identity(record)):
            raise Unwritable(objection)

    def suspect(self) -> None:
        self.are_suspect = True
        self._topics = {name: known for name, known in self._topics.items() if known[1]}

    def acquit(self) -> None:
        self.are_suspect = False
        self._records.clear()
        self._late.clear()

    def passes_trial(self, producer: Producer, record: Record) -> bool:
        """Sends the record and waits for it. Everything before it must have been taken."""
        errors: list[KafkaError | None] = []
        try:
            produce(producer, record, on_delivery=lambda error, _: errors.append(error))
            producer.flush(TRIAL_SECONDS)
        except KafkaException as exception:
            errors.append(exception.args[0])
        error = next(filter(None, errors), None)
        if errors and error is None:
            return True
        if error and error.code() in _OF_THE_PRODUCER:
            return False
        if error and error.code() in _OF_THE_RECORD:
            self._records[_identity(record)] = f"The topic `{record.topic}` refuses the record: {error.str()}"
        elif error is None and record.topic not in self._late:
            self._late.add(record.topic)
        else:
            cause = error.str() if error else f"no answer within {TRIAL_SECONDS:g} s"
            self._note(record.topic, f"The topic `{record.topic}` takes no records: {cause}", SILENT_SECONDS)
        return False

    def _note(self, topic: str, objection: str | None, seconds: float) -> None:
        if len(self._topics) >= REMEMBERED_MAX:
            self._topics.clear()
        self._topics[topic] = time.monotonic() + seconds, objection


def produce(producer: Producer, record: Record, **options: object) -> None:
    producer.produce(record.topic, record.value, record.key, headers=record.headers, **options)  # type: ignore[arg-type]


def _objection(admin: AdminClient, topic: str) -> str | None:
    with translated(f"describe {topic}"):
        try:
            [answer] = admin.describe_topics(
                TopicCollection([topic]), include_authorized_operations=True, request_timeout=LOOKUP_SECONDS
            ).values()
            allowed = answer.result().authorized_operations
        except KafkaException as exception:
            match exception.args[0].code():
                case KafkaError.UNKNOWN_TOPIC_OR_PART | KafkaError.TOPIC_EXCEPTION:
                    return f"There is no topic `{topic}`"
                case KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    allowed = []
                case _:
                    raise
    if allowed is None or AclOperation.WRITE in allowed:
        return None
    return f"Kafka's ACLs do not let the executor write to the topic `{topic}`"


def _identity(record: Record) -> tuple[object, ...]:
    return record.topic, record.key, record.value, *record.headers
