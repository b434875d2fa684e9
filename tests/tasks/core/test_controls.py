"""Tasks that resume executions, switch triggers and count, on a whole engine."""

import base64
from threading import Event

import pytest

from streams.engine.records.commands import Pause
from streams.engine.records.flows import DescribeFlow
from streams.worker.controls import TaskControls
from tests.support.cluster import replace_worker
from tests.support.engine import HOUR, MINUTE
from tests.support.scenarios import STUCK, outlive_lease
from tests.support.waiting import PATIENCE_SECONDS, read_all

CORE = "io.kestra.plugin.core."
TWO_PAUSES = """
id: waiting
tasks:
  - id: first
    type: Pause
    onResume: [{id: count, type: INT, defaults: 1}, {id: word, type: STRING, required: false}]
  - {id: second, type: Pause}
"""
HOURLY = """
id: hourly
tasks: [{id: a, type: Log, message: hi}]
triggers: [{id: t, type: Schedule, cron: "@hourly"}]
"""


@pytest.fixture
def engine(make_engine):
    engine = make_engine(lease=MINUTE, environ={"SECRET_WORD": base64.b64encode(b"swordfish").decode()})
    yield engine
    assert engine.dead_letters() == []


def begin(engine, type_, **properties):
    return engine.start(engine.deploy({"tasks": [{"id": "a", "type": CORE + type_, **properties}]}))


def one(engine, type_, **properties):
    return engine.end(begin(engine, type_, **properties)).run("a")


@pytest.fixture
def paused(engine):
    return engine.reach(engine.start(engine.deploy(TWO_PAUSES)), "PAUSED")["id"]


def test_an_execution_is_resumed_with_typed_inputs(engine, paused):
    run = one(engine, "execution.Resume", executionId=paused, inputs={"count": "{{ 2 + 3 }}"})
    outputs = engine.reach(paused, "PAUSED", "second").run("first")["outputs"]
    assert (outputs["onResume"]["count"], outputs["resumed"]["by"]) == (5, f"execution {run['executionId']}")


def test_a_secret_among_the_inputs_reaches_no_topic(engine, paused):
    one(engine, "execution.Resume", executionId=paused, inputs={"word": "{{ secret('WORD') }}"})
    word = engine.reach(paused, "PAUSED", "second").run("first")["outputs"]["onResume"]["word"]
    assert engine.installation.vault("main").reveal(word) == "swordfish"
    for topic in ("execution-command", "execution-journal"):
        assert not any(b"swordfish" in (each.value or b"") for each in read_all(engine.log, topic))


@pytest.mark.parametrize(
    ("properties", "error"),
    [
        ({"inputs": {"count": "many"}}, "Invalid input `count`"),
        ({"inputs": {"cuont": 1}}, "did you mean `count`"),
        ({"namespace": "test", "flowId": "other"}, "is of the flow test.waiting"),
        ({"executionId": "{{ '' }}"}, "`executionId` is wrong"),
        ({"executionId": "nobody"}, "there is no execution nobody"),
        ({"executionId": "{{ execution.id }}"}, "is RUNNING, with no open pause"),
    ],
)
def test_a_bad_resume_leaves_the_pause_open(engine, paused, properties, error):
    assert error in one(engine, "execution.Resume", **{"executionId": paused, **properties})["error"]
    assert engine.get(paused).runs == [("first", "PAUSED")]


def test_a_pause_by_hand_is_resumed(engine):
    stuck = engine.reach(engine.start(engine.deploy(f"id: stuck\n{STUCK}")), "RUNNING")["id"]
    engine.do(Pause, stuck)
    assert "error" not in one(engine, "execution.Resume", executionId=stuck)
    engine.reach(stuck, "RUNNING")


def test_a_pause_can_resume_itself(engine):
    flow = f"tasks: [{{id: wait, type: Pause, onPause: {{id: go, type: {CORE}execution.Resume}}}}]"
    assert engine.run(flow).state == "SUCCESS"


@pytest.mark.parametrize("has_resumed", [True, False])
def test_a_second_delivery_resumes_the_same_pause_and_not_the_next(engine, paused, monkeypatch, has_resumed):
    has_died, is_over, resume = Event(), Event(), TaskControls.resume

    def die(*arguments):
        monkeypatch.undo()
        if has_resumed:
            resume(*arguments)
        has_died.set()
        is_over.wait(PATIENCE_SECONDS)

    monkeypatch.setattr(TaskControls, "resume", die)
    resumer = begin(engine, "execution.Resume", executionId=paused)
    engine.until(has_died.is_set)
    outlive_lease(engine, replace_worker(engine))
    run = engine.end(resumer).run("a")
    is_over.set()
    assert (run["state"]["current"], run["deliveries"]) == ("SUCCESS", 2)
    assert engine.reach(paused, "PAUSED", "second").runs == [("first", "SUCCESS"), ("second", "PAUSED")]


def test_a_schedule_is_switched_off_and_on(engine):
    def is_off():
        return engine.do(DescribeFlow, namespace="test", flow_id="hourly").flow.schedules["t"].disabled

    engine.deploy(HOURLY)
    one(engine, "trigger.Toggle", flowId="hourly", trigger="t")
    assert is_off()
    one(engine, "trigger.Toggle", namespace="test", flowId="hourly", trigger="t", enabled=True)
    assert not is_off()
    assert "no trigger t" in one(engine, "trigger.Toggle", trigger="t")["error"]


def counted(engine, expression="{{ count >= 0 }}", **properties):
    properties = {"expression": expression, "startDate": "2030-01-01T00:00:00Z", **properties}
    return one(engine, "execution.Count", **properties)["outputs"]


def test_executions_are_counted_by_flow_and_by_namespace(make_engine):
    engine = make_engine()
    engine.run("{id: bad, namespace: test, tasks: [{id: a, type: Fail}]}")
    engine.pass_time(HOUR)
    engine.end(engine.start("bad"))
    flows = [{"namespace": "test", "flowId": name} for name in ("bad", "idle")]
    assert counted(engine, flows=flows, namespaces=["test", "tes"], states=["FAILED"]) == {
        "results": [
            {"namespace": "test", "flowId": "bad", "count": 2},
            {"namespace": "test", "flowId": "idle", "count": 0},
            {"namespace": "test", "count": 2},
            {"namespace": "tes", "count": 0},
        ],
        "total": 4,
    }
    assert counted(engine, "{{ count == 0 }}\n", flows=flows)["results"] == [{**flows[1], "count": 0}]
    for bound in ("startDate", "endDate"):
        assert counted(engine, flows=flows, **{bound: "2030-01-14T12:30:00Z"})["total"] == 1


def test_no_task_reaches_another_tenant(engine, paused):
    engine.deploy(HOURLY)
    engine.tenant = "other"
    assert "there is no execution" in one(engine, "execution.Resume", executionId=paused)["error"]
    assert "no flow test.hourly" in one(engine, "trigger.Toggle", flowId="hourly", trigger="t")["error"]
    assert counted(engine, flows=[{"namespace": "test", "flowId": "waiting"}])["total"] == 0
