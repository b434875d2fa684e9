"""Seek, reprocess and lag, from the command line and the API, on a real topic."""

from datetime import UTC, datetime, timedelta
from threading import Event

import httpx
import pytest

from streams.agents.executor import Executor
from streams.api.backend.agent_client import AgentClient
from streams.engine.executions.lifecycle import parking
from streams.engine.records.commands import Describe, Start
from streams.runtime.errors import Blocked
from streams.runtime.kafka.broker import free_port
from tests.support.api import Caller, MemoryServer, in_thread
from tests.support.command import called, save
from tests.support.waiting import until
from tests.support.watching import flow_with

PATH = "/triggers/test/flow/watch"
CHARGE = [{"id": "charge", "type": "test.Echo", "fails": "{{ trigger.value | startsWith('bad') }}"}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MemoryServer(tmp_path_factory.mktemp("server")) as server, in_thread(server.triggers.run):
        yield server


@pytest.fixture
def api(server):
    with Caller(server.url) as caller:
        yield caller
        caller.delete("/flows/test/flow")


def command(api, *words):
    return called(*words, "--server", api.url, "--tenant", api.tenant)


def trigger(api, verb, *words):
    ended = command(api, "trigger", verb, "test.flow", "watch", *words)
    assert ended.status == 0, ended
    return ended.out


def state(api):
    return api.ok("GET /triggers/test/flow")["results"][0]


def ran(api, total):
    """Each run's record and label, once that many have ended."""
    runs = api.search("size=1000&state=SUCCESS&state=FAILED", total)
    return sorted((it["trigger"]["variables"]["value"], it.labels.get("system.reprocess", "")) for it in runs)


def test_a_seek_goes_back_to_a_time_and_forward_to_an_offset(api, topic):
    lately = datetime.now(UTC) - timedelta(minutes=1)  # Retention would remove a record of long ago.
    topic.create().send("old", timestamp=round(lately.timestamp() * 1000) - 1000)
    topic.send("new")
    api.deploy(flow_with(topic.trigger()))
    ran(api, 2)
    back = "--to", lately.isoformat()
    assert "Up to 1 records would be repeated, and up to 0 would be" in trigger(
        api, "seek", *back, "--dry-run"
    )
    assert "steerings" not in state(api)
    trigger(api, "seek", *back)
    assert ran(api, 3) == [("new", ""), ("new", "seek"), ("old", "")]
    assert "another seek" in api.refused(f"POST {PATH}/seek?to=earliest&ifSteerings=0", 409)
    trigger(api, "disable")
    topic.send("skipped", "wanted")
    assert trigger(api, "positions").splitlines()[1].split() == [topic.name, "0", "2", "0", "4", "2"]
    trigger(api, "seek", "--to", "3", "--partition", "0")
    trigger(api, "enable")
    assert ran(api, 4)[3:] == [("wanted", "")]


def test_the_lag_of_a_disabled_trigger_is_shown_everywhere(api, topic):
    topic.create().send("a")
    api.deploy(flow_with(topic.trigger()))
    ran(api, 1)
    trigger(api, "disable")
    topic.send("b", "c")
    topic.send("d", partition=1)
    until(lambda: state(api).get("lag") == 3)
    assert command(api, "trigger", "list").out.splitlines()[1].split()[3:] == ["3", "disabled"]
    assert [api.tenant, "test.flow", "watch", "3"] in map(str.split, command(api, "status").out.splitlines())
    labels = f'flow="flow",namespace="test",tenant="{api.tenant}",trigger="watch"'
    assert (
        f"headrace_trigger_lag_records{{{labels}}} 3.0"
        in httpx.get(f"{api.url}/metrics", trust_env=False).text
    )
    trigger(api, "enable")
    until(lambda: state(api).get("lag") == 0)


def test_a_range_runs_again_but_no_record_that_has_yet_to_run(api, topic):
    topic.create().send(*"abcd")
    api.deploy(flow_with(topic.trigger()))
    ran(api, 4)
    words = "--from", "1", "--until", "3", "--partition", "0"
    assert "It would run up to 2 records again" in trigger(api, "reprocess", *words, "--dry-run")
    assert "reprocess done: 2 of 2 read, 2 started" in trigger(api, "reprocess", *words, "--wait")
    label = state(api)["reprocess"]["id"]
    assert [each for each in ran(api, 6) if each[1]] == [("b", label), ("c", label)]
    trigger(api, "disable")
    topic.send("e")
    assert api.ok(f"POST {PATH}/reprocess?start=earliest")["count"] == 4
    assert "under way" in api.refused(f"POST {PATH}/reprocess?start=earliest", 409)
    assert "reprocess cancelled: 0 of 4 read" in trigger(api, "reprocess", "--cancel")
    trigger(api, "reprocess", "--from", "earliest")
    topic.remove_before(3)
    trigger(api, "enable")
    assert "".join(value for value, _ in ran(api, 8)) == "abbccdde"
    assert "4 of 4 read, 1 started, 3 no longer in the topic" in command(api, "trigger", "list").out


def test_only_the_records_whose_latest_run_failed_run_again(api, server, topic, monkeypatch):
    monkeypatch.setattr("streams.triggers.kafka.reprocess.JUMP_OFFSETS", 1)
    server.set_secret(api.tenant, "TOPIC", topic.name)
    topic.create().send("bad 1", "good 1", "good 2", "bad 2", "bad 3")
    topic.send("bad 4", partition=1)
    watch = topic.trigger(topic="{{ secret('TOPIC') }}", groupId="billing")
    api.deploy(flow_with(watch | {"id": "before"}, tasks=CHARGE))
    ran(api, 6)
    api.deploy(flow_with(watch, tasks=CHARGE))
    preview = trigger(api, "reprocess", "--failed", "--dry-run")
    assert ("It would run 4 records again" in preview, topic.name in preview) == (True, False)
    trigger(api, "reprocess", "--failed", "--partition", "1", "--wait")
    ran(api, 7)
    api.deploy(flow_with(watch, tasks=[{"id": "charge", "type": "test.Echo"}]))
    [third] = (it for it in api.search("state=FAILED") if it["trigger"]["variables"]["value"] == "bad 3")
    api.ok(f"POST /executions/{third['id']}/replay?revision=3")
    assert "3 of 3 read, 3 started" in trigger(api, "reprocess", "--failed", "--wait")
    label = state(api)["reprocess"]["id"]
    assert [value for value, by in ran(api, 11) if by == label] == ["bad 1", "bad 2", "bad 4"]
    assert "nothing runs again" in trigger(api, "reprocess", "--failed")


def test_failures_do_not_run_again_while_an_earlier_reprocess_is_on_its_way(api, topic, monkeypatch):
    topic.create().send("bad 1", "bad 2")
    api.deploy(flow_with(topic.trigger(), tasks=CHARGE))
    ran(api, 2)
    api.deploy(flow_with(topic.trigger(), tasks=[{"id": "charge", "type": "test.Echo"}]))
    trigger(api, "disable")
    trigger(api, "reprocess", "--from", "earliest")
    assert "under way" in api.refused(f"GET {PATH}/reprocess?failed=true", 409)
    unpark, is_behind = parking.unpark, Event()
    is_behind.set()
    monkeypatch.setattr(parking, "should_park", lambda *_: is_behind.is_set())
    monkeypatch.setattr(parking, "unpark", lambda rows, it: [it] if is_behind.is_set() else unpark(rows, it))
    trigger(api, "enable")
    until(lambda: state(api)["reprocess"]["started"] == 2)
    assert "executors are behind" in api.refused(f"POST {PATH}/reprocess?failed=true", 503)
    is_behind.clear()
    ran(api, 4)
    until(lambda: api.get(f"{PATH}/reprocess?failed=true").is_success)
    assert "nothing runs again" in trigger(api, "reprocess", "--failed")


def test_failures_do_not_run_again_beside_starts_that_a_stopped_executor_has_yet_to_stamp(
    api, topic, monkeypatch
):
    topic.create().send("bad 1", "bad 2")
    api.deploy(flow_with(topic.trigger(), tasks=CHARGE))
    ran(api, 2)
    api.deploy(flow_with(topic.trigger(), tasks=[{"id": "charge", "type": "test.Echo"}]))
    handle, ask, questions, answered = Executor.handle, AgentClient.ask, [], set()

    def handle_late(executor, command, record, transaction):
        """Each of a start's two turns comes only after the API has asked both partitions once more."""
        if isinstance(command, Describe):
            answered.add(record.partition)
        elif isinstance(command, Start) and len(questions) < (4 if record.partition in answered else 2):
            raise Blocked("It is stopped")
        handle(executor, command, record, transaction)

    def ask_and_count(client, request, *more):
        questions.extend([request] * isinstance(request, Describe))
        return ask(client, request, *more)

    monkeypatch.setattr(Executor, "handle", handle_late)
    monkeypatch.setattr(AgentClient, "ask", ask_and_count)
    trigger(api, "reprocess", "--from", "earliest", "--wait")
    assert "nothing runs again" in trigger(api, "reprocess", "--failed")


def test_a_request_that_cannot_be_meant_changes_nothing(api, topic, monkeypatch):
    topic.create().send("a", "b")
    api.deploy(flow_with(topic.trigger()))
    ran(api, 2)
    for query, words in {
        "seek?to=yesterday": "must be earliest, latest, an offset, or a time",
        "seek?to=-1": "must be earliest",
        "seek?to=2030-01-01T00:00:00": "must be earliest",
        "seek?to=1": "An offset is of one partition",
        "seek?to=3&partition=0": "go from 0 to 2, not 3",
        "seek?to=latest&partition=2": "reads no partition 2",
        "seek?to=latest&topic=other": "reads no topic other",
        "seek?to=latest&dryRun=true": "no query parameter `dryRun`",
        "reprocess": "Say where the range starts",
        "reprocess?start=2&end=1&partition=0": "ends before it begins",
    }.items():
        assert words in api.refused(f"POST {PATH}/{query}", 422)
    assert "no reprocess under way" in api.refused(f"POST {PATH}/reprocess/cancel", 409)
    assert "steerings" not in state(api)
    monkeypatch.setattr("streams.triggers.kafka.topics.REQUEST_SECONDS", 1)
    api.deploy(flow_with(topic.trigger(properties={"bootstrap.servers": f"127.0.0.1:{free_port()}"})))
    assert "Connection refused" in api.refused(f"GET {PATH}/positions", 503)
    api.deploy(flow_with({"type": "Schedule", "cron": "@daily"}))
    assert "Only a Kafka trigger" in api.refused(f"POST {PATH}/seek?to=latest", 422)


def test_a_deploy_says_that_since_moves_nothing(api, topic, tmp_path):
    watch = topic.trigger(disabled=True)
    assert "warnings" not in api.deploy(flow_with(watch))[0]
    [warning] = api.deploy(flow_with(watch | {"groupId": "other"}))[0]["warnings"]
    assert "another `groupId`" in warning
    file = save(tmp_path / "flow.yaml", flow_with(watch | {"id": "new", "since": "2020-01-01T00:00:00Z"}))
    said = command(api, "flow", "deploy", file).err
    assert f"{file}:1:1: warning: The trigger `new` has another `since`" in said
    assert "Only `headrace trigger seek` moves a position" in said
