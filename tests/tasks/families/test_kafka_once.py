"""What `kafka.Produce` makes of an earlier delivery's note, of being fenced, and of few rights."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import confluent_kafka
import pytest
from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import (
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from streams.runtime.kafka import outside
from streams.runtime.kafka.admin import Sizing, TopicAdmin
from streams.runtime.kafka.cluster import Cluster
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.topics import shipped_topics
from streams.tasks import Cancelled
from tests.support.command import called
from tests.support.emitting import EMIT, errors_of
from tests.support.engine import KafkaEngine
from tests.support.user_topics import committed
from tests.support.waiting import until
from tests.system.helm.guarded import GuardedBroker
from tests.tasks.topics import Topic

NOT_AGAIN = "The records are not sent again"


class Deliveries:
    """The deliveries of one attempt, each of which has the last note of the one before."""

    def __init__(self, worker, topic, properties=None):
        self.topic, self.notes = topic.create(1), []
        self._worker = worker
        self.given = {"topic": topic.name, "properties": properties or topic.settings}

    def deliver(self, before_commit=lambda: None, records=({"value": "a"}, {"value": "b"})):
        def leave_note(note, _lasts):
            self.notes.append(note)
            if note["receipt"]:
                before_commit()

        worker = copy(self._worker)
        worker.note, worker.leave_note = self.notes[-1] if self.notes else None, leave_note
        outcome = worker.run("io.kestra.plugin.kafka.Produce", self.given, from_=list(records))
        return outcome.error or outcome.outputs["messagesCount"]

    def values(self):
        return [each.value() for each in self.topic.committed()]


@pytest.fixture
def task(worker, broker):
    return Deliveries(worker, Topic(broker.address))


def cancel():
    raise Cancelled


def open_transaction(topic, name):
    producer = Producer(topic.settings | {"transactional.id": name})
    producer.init_transactions(60)
    producer.begin_transaction()
    return producer


def test_task_runs_share_their_transactional_ids(task, broker, monkeypatch):
    monkeypatch.setattr("streams.tasks.families.kafka.once._free_ids", deque())
    for records in ([{"value": "a"}], [{"value": "b"}, {"id": "no record"}], [], [{"value": "c"}]):
        task.notes.clear()
        task.deliver(records=records)
    assert task.values() == [b"a", b"c"]
    states = Topic(broker.address)
    states.name = "__transaction_state"
    ours = [each.key() for each in states.committed() if task.topic.name.encode() in (each.value() or b"")]
    assert len(ours) >= 2 and len(set(ours)) == 1


@pytest.mark.parametrize("call", ["produce", "commit_transaction"])
def test_a_task_whose_id_is_fenced_by_another_sends_again(task, worker, monkeypatch, call):
    def fenced_at_first(producer, *arguments, **more):
        if len(task.notes) == (1 if call == "produce" else 2):
            open_transaction(task.topic, task.notes[-1]["transactional_id"]).close()
        getattr(Producer, call)(producer, *arguments, **more)

    monkeypatch.setattr(confluent_kafka, "Producer", type("Fenced", (Producer,), {call: fenced_at_first}))
    assert task.deliver() == 2
    assert task.values() == [b"a", b"b"] and "fenced off" in worker.messages("WARN")[0]


def test_a_commit_whose_answer_is_lost_counts(task, worker, monkeypatch):
    class Unanswered(Producer):
        def commit_transaction(self, _):
            super().commit_transaction(60)
            raise KafkaException(KafkaError(KafkaError._FAIL, "no answer"))

    monkeypatch.setattr(confluent_kafka, "Producer", Unanswered)
    assert task.deliver() == 2
    assert task.values() == [b"a", b"b"] and "it has taken effect" in worker.messages("WARN")[0]


def test_a_commit_behind_anothers_open_transaction_is_waited_for(task, monkeypatch):
    polls = []

    class Watched(confluent_kafka.Consumer):
        def poll(self, seconds):
            polls.append(seconds)
            return super().poll(seconds)

    other = open_transaction(task.topic, task.topic.name)
    other.produce(task.topic.name, b"other")
    other.flush(60)
    assert task.deliver() == 2
    monkeypatch.setattr(confluent_kafka, "Consumer", Watched)
    with ThreadPoolExecutor(1) as pool:
        again = pool.submit(task.deliver)
        until(lambda: len(polls) > 3 or again.done())
        other.commit_transaction(60)
    assert (again.result(), task.values()) == (2, [b"other", b"a", b"b"])


def test_a_record_that_is_gone_is_not_taken_for_aborted(task):
    assert task.deliver() == 2
    task.topic.remove_before(2)
    assert f"is no longer there. {NOT_AGAIN}" in task.deliver()
    task.topic.make_anew().send("x", "y", "z")
    assert f"is no longer there. {NOT_AGAIN}" in task.deliver()


def test_a_records_own_traceparent_is_kept(task, worker):
    worker.identity = worker.identity._replace(trace="the execution's")
    task.deliver(
        records=[{"value": "a", "headers": {"n": "1"}}, {"value": "b", "headers": {"traceparent": "own"}}]
    )
    assert [each.headers() for each in task.topic.committed()] == [
        [("n", b"1"), ("traceparent", b"the execution's")],
        [("traceparent", b"own")],
    ]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with GuardedBroker(tmp_path_factory.mktemp("guarded")) as broker:
        yield broker


def test_the_rights_that_the_manual_names_are_enough(worker, guarded):
    topic = Topic(guarded.address)

    def login(user, *operations):
        grants = [
            {
                "resource": "transactionalId",
                "name": "headrace-",
                "pattern": "prefix",
                "operations": ["Write"],
            },
            {"resource": "topic", "name": topic.name, "pattern": "literal", "operations": operations},
        ]
        return {
            "bootstrap.servers": guarded.guarded,
            "security.protocol": "SASL_SSL",
            "ssl.truststore.certificates": guarded.certificate,
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": user,
            "sasl.password": guarded.grant({user: grants})[user],
        }

    reader, writer = login("reader", "Write", "Read"), login("writer", "Write")
    task = Deliveries(worker, topic, reader)
    assert task.deliver(cancel) == "the task was cancelled"
    assert task.deliver() == task.deliver() == 2
    task.given["properties"], task.notes = writer, []
    assert task.deliver() == 2
    assert f"needs the right to read the topic {topic.name}. {NOT_AGAIN}" in task.deliver()
    assert task.values() == [b"a", b"b"] * 2


def test_the_rights_for_an_emit_are_printed_and_without_them_only_its_task_fails(
    guarded, tmp_path, monkeypatch
):
    monkeypatch.setattr(outside, "KNOWN_SECONDS", 600)  # The executor must learn of the loss from its commit.
    admin = AdminClient({"bootstrap.servers": guarded.address})
    names = ("out-a", "lost", "denied")
    for made in admin.create_topics([NewTopic(name, 1) for name in names]).values():
        made.result()
    (config := tmp_path / "config.yaml").write_text("writableTopics: {main: [out-*], other: [lost]}")
    grants = called("topics", "acls", "--config", config, "--principal", "all", "--format", "json").json
    (certificate := tmp_path / "ca.pem").write_text(guarded.certificate)
    login = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(certificate), "sasl.username": "all"}
    login |= {"sasl.mechanism": "SCRAM-SHA-512", "sasl.password": guarded.grant(grants)["all"]}
    TopicAdmin(KafkaLog(Cluster(guarded.address, ""), "test"), shipped_topics()).apply(Sizing(1))
    with KafkaEngine(
        tmp_path, Cluster(guarded.guarded, "", login), 1, writable_topics={"main": ["*"]}
    ) as engine:
        engine.deploy(EMIT)

        def errors(*topics):
            return errors_of(engine, [engine.start_many(1, inputs={"topic": each})[0] for each in topics])

        refusal = "Kafka's ACLs do not let the executor write to the topic `{}`".format
        assert errors(*names) == [None, None, refusal("denied")]
        lost = AclBindingFilter(
            ResourceType.TOPIC,
            "lost",
            ResourcePatternType.LITERAL,
            None,
            None,
            AclOperation.ANY,
            AclPermissionType.ANY,
        )
        admin.delete_acls([lost])[lost].result()
        until(lambda: not admin.describe_acls(lost).result())
        assert errors("out-a", "lost", "out-a") == [None, refusal("lost"), None]
    assert [len(committed(guarded.address, name)) for name in names] == [3, 1, 0]
