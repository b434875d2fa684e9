"""Polls that take what they find, as a Java trigger's may. A Python function stands in the JVM's place."""

import re
from dataclasses import replace
from hashlib import sha256
from threading import Event
from uuid import uuid4

import pytest

from streams.engine.records.cursors import Advance, ReadCursor
from streams.runtime.errors import Unavailable
from streams.tasks import TaskError, specs
from streams.tasks.triggers import TriggerContext, trigger
from streams.triggers import kept_poll
from tests.support.watching import LISTS, POLLS, flow_with


@trigger("test.TakeItems")
def take_items(context: TriggerContext, *, source: str, token: str = "") -> None:
    """Removes an item of a list, and fires for it. An item that is an `Event` makes it wait."""
    POLLS[source] += 1
    if not LISTS[source]:
        return
    if isinstance(item := LISTS[source].pop(0), Event):
        context.sleep(60, until=item)
        item = "awaited"
    with context.create(uri := context.uri("item")) as file:
        file.write(item.encode())
    if item == "bad":
        raise TaskError("a delete is refused")
    context.commit([{"item": item + token, "uri": uri}], (context.cursor or 0) + 1)


@pytest.fixture
def source(monkeypatch):
    as_java = {"test.TakeItems": replace(specs()["test.TakeItems"], is_java=True)}
    monkeypatch.setattr("streams.triggers.runner.specs", lambda: as_java)
    return uuid4().hex


def deploy(engine, source, **more):
    polling = {"type": "test.TakeItems", "source": source, "interval": "PT0.1S", "allowConcurrent": True}
    engine.deploy(flow_with(polling | more))


def fired_once(engine, count):
    engine.fired(count)
    engine.let_poll(times=2)
    events = engine.fired(count)
    assert all(f"/{id}/" in event["uri"] for id, event in zip(engine.ids("flow"), events, strict=True))
    assert engine.cursor().value[1] == count
    return sorted(each["item"] for each in events)


def break_commits(role, monkeypatch, *, arrive=False):
    """Returns the commits that this replica tries. The first may `arrive`, though it seems to fail."""
    send, tried = role._client.send, []

    def broken(messages):
        if not (isinstance(messages[0], Advance) and messages[0].firings):
            return send(messages)
        if arrive and not tried:
            send(messages)
        tried.append(messages[0])
        raise Unavailable("Kafka is away")

    monkeypatch.setattr(role._client, "send", broken)
    return tried


def kept(engine):
    uri = "kestra:///" + sha256(b"main:test:flow/watch").hexdigest()
    return engine.installation.services.files.read(kept_poll.POLLS_FOLDER, uri).decode()


@pytest.mark.parametrize("arrive", [False, True])
def test_a_commit_with_no_answer_fires_once_from_other_replicas(engine, source, monkeypatch, arrive):
    LISTS[source] += ["a", "b"]
    tried = break_commits(first := engine.add_triggers(), monkeypatch, arrive=arrive)
    deploy(engine, source)
    engine.until(lambda: tried)
    first.stop()
    for _ in range(2):
        engine.add_triggers()
    assert fired_once(engine, 2) == ["a", "b"]


def test_a_kept_result_is_sealed_and_its_execution_too(engine, source, monkeypatch):
    LISTS[source] += ["a"]
    tried = break_commits(first := engine.add_triggers(), monkeypatch)
    deploy(engine, source, token="{{ secret('TOKEN') }}")
    engine.until(lambda: tried)
    first.stop()
    assert "hunter2" not in kept(engine)
    engine.add_triggers()
    assert engine.fired(1)[0]["item"] == "ahunter2-hunter2"
    assert "hunter2" not in str(engine.messages("flow-command", Advance))


def test_a_deploy_lets_a_poll_end_and_no_other_begins_meanwhile(engine, source, monkeypatch):
    monkeypatch.setattr(kept_poll, "RENEW_SECONDS", 0.01)
    LISTS[source] += [go := Event(), "next"]
    engine.add_triggers()
    deploy(engine, source)
    engine.until(lambda: POLLS[source])
    claim = kept(engine)
    engine.pass_time(kept_poll.CLAIM_MILLIS)
    engine.until(lambda: kept(engine) != claim)
    deploy(engine, source, description="changed")
    reads = len(engine.messages("flow-command", ReadCursor))
    engine.until(lambda: len(engine.messages("flow-command", ReadCursor)) >= reads + 3)
    assert POLLS[source] == 1
    go.set()
    assert fired_once(engine, 2) == ["awaited", "next"]


def test_the_claim_of_a_lost_replica_runs_out_and_the_log_says_where_its_files_are(
    engine, source, monkeypatch, caplog
):
    first = engine.add_triggers()
    with monkeypatch.context() as lost:
        lost.setattr(kept_poll.KeptPollCall, "close", lambda call: call._is_closed.set())
        deploy(engine, source)
        engine.until(lambda: POLLS[source])
        first.stop()
    LISTS[source] += ["a"]
    engine.pass_time(kept_poll.CLAIM_MILLIS)
    engine.add_triggers()
    assert fired_once(engine, 1) == ["a"]
    assert "cut short. Any files that it had stored are in kestra:///test/flow/executions/" in caplog.text


def test_a_poll_that_fails_says_where_its_files_are_and_an_empty_one_says_nothing(engine, source, caplog):
    LISTS[source] += ["bad", "a"]
    engine.add_triggers()
    deploy(engine, source)
    engine.fired(1)
    engine.let_poll(times=2)
    [folder] = re.findall(r"cut short.* (kestra:\S+)", caplog.text)
    files = engine.installation.services.files
    assert [files.read("main", each) for each in files.list("main", folder)] == [b"bad"]


def test_a_result_that_is_refused_holds_back_the_next_poll(engine, source, monkeypatch):
    LISTS[source] += ["a", "b"]
    engine.add_triggers()
    with monkeypatch.context() as small:
        small.setattr("streams.triggers.call.CURSOR_BYTES_MAX", 1)
        deploy(engine, source)
        engine.let_poll(times=2)
        assert "Its event waits in" in engine.error() and LISTS[source] == ["b"]
    assert fired_once(engine, 2) == ["a", "b"]
