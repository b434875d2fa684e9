"""One flow cannot take everything, and one duty's failure cancels no other."""

from collections import Counter

import pytest
from msgspec.structs import replace

from streams.engine.dispatch import commands
from streams.engine.records.commands import Kill
from streams.runtime.codec import Codec
from streams.runtime.errors import TooLarge
from streams.runtime.shard import BATCH_BYTES_MAX
from tests.support.engine import DAY, HOUR, MINUTE
from tests.support.scenarios import LOG, RINGS, calls


def states(engine):
    return Counter(head.state.value for head in engine.watcher.heads.values())


@pytest.mark.parametrize("ring", RINGS)
def test_a_ring_stops_at_its_limit_and_leaves_nothing(make_engine, ring):
    engine = make_engine(ring_limit=100, keep_executions=0)
    engine.start(engine.deploy(*RINGS[ring]))
    engine.pass_time(DAY)
    heads = engine.watcher.heads.values()
    assert all(head.is_over for head in heads)
    assert 100 < sum(head.run_count > 0 for head in heads) < 120  # the first lap is not counted
    assert any("have made 100 executions of one start" in (head.reason or "") for head in heads)
    assert (engine.dead_letters(), [key for key in engine.table("flow") if "*" in key]) == ([], [])


@pytest.mark.parametrize("ring", RINGS)
def test_a_ring_grows_by_a_hundred_a_second(engine, ring):
    engine.start(engine.deploy(*RINGS[ring]))
    for passed in (100, 200, 300):
        engine.settle()
        assert passed < sum(head.run_count > 0 for head in engine.watcher.heads.values()) < passed + 20
        engine.pass_time(1000)


def test_a_fan_out_without_a_ring_is_not_bounded(make_engine):
    engine = make_engine(ring_limit=10)
    engine.run(f"id: leaf\n{LOG}", calls("middle", "leaf", 10), calls("top", "middle", 10))
    assert states(engine) == {"SUCCESS": 111}


@pytest.mark.parametrize("ring", RINGS)
def test_a_kill_of_the_root_outruns_the_growth(engine, ring):
    root = engine.start(engine.deploy(*RINGS[ring]))
    engine.until(lambda: len(engine.watcher.heads) > 50)
    engine.do(Kill, root)
    engine.settle()
    assert all(head.is_over for head in engine.watcher.heads.values())
    assert len(engine.watcher.heads) < 1000 and states(engine)["KILLED"]


@pytest.mark.parametrize(
    "task",
    [
        "type: Log, message: *lines",
        "type: Return, format: '{{ vars.lines | join }}'",
        "type: test.Echo, value: '{{ vars.lines }}'",
    ],
)
def test_what_a_step_writes_counts_against_its_budget(engine, task):
    lines = ", ".join(["x" * 800] * 100)
    loop = f"{{id: loop, type: ForEach, concurrencyLimit: 0, values: {list(range(100))}, tasks: [{{id: a, {task}}}]}}"
    sizes = []
    for each in engine.local.loops:
        each.observers.append(lambda done: sizes.append(sum(len(it.value or b"") for it in done.records)))
    assert engine.run(f"variables: {{lines: &lines [{lines}]}}\ntasks: [{loop}]").state == "SUCCESS"
    assert sum(sizes) > 2 * BATCH_BYTES_MAX > 1.3 * max(sizes)


def break_flow(engine, flow_id):
    """As a change of release or of plugin defaults can: the stored source no longer loads."""
    catalog = engine.installation.catalog
    source, compile_flow = engine.flow(flow_id).source, catalog.compile
    catalog.compile = lambda revision, as_of=None: compile_flow(
        replace(revision, source="tasks: 1") if revision.source == source else revision, as_of
    )
    return lambda: vars(catalog).pop("compile")


def test_a_listener_that_does_not_load_costs_no_other_its_turn(engine):
    hears = (
        "triggers: [{id: t, type: Flow, conditions: [{type: ExecutionFlow, namespace: test, flowId: flow}]}]"
    )
    engine.deploy(*(f"id: {name}\n{LOG}\n{hears}" for name in ("broken", "sound")))
    break_flow(engine, "broken")
    runs = [engine.run(LOG)["id"] for _ in range(4)]
    engine.settle()
    assert len(engine.ids("sound")) == 4
    assert "test.broken listens to this one, but does not load" in engine.lines(runs[0])[-1][1]


def test_a_schedule_lives_on_once_its_flow_loads_again(engine):
    engine.deploy(f"{LOG}\ntriggers: [{{id: t, type: Schedule, cron: '@hourly'}}]")
    repair = break_flow(engine, "flow")
    engine.pass_time(HOUR + MINUTE)
    assert engine.ids("flow") == []
    repair()
    engine.pass_time(HOUR)
    assert len(engine.ids("flow")) == 2


def test_a_fault_in_the_dispatcher_strands_no_job(make_engine, monkeypatch):
    engine = make_engine()
    monkeypatch.setattr(commands._Group, "offer", lambda *_: 1 / 0)
    ended = engine.run("tasks: [{id: a, type: test.Echo}]")
    assert ended.state == "FAILED" and "the dispatcher" in ended.run("a")["error"]


def test_a_duty_that_cannot_be_written_strands_no_slot(make_engine, monkeypatch):
    def encode(codec, message, headers):
        if type(message).__name__ == "ChildEnded":
            raise TooLarge("it is too large")
        return whole(codec, message, headers)

    engine, whole = make_engine(), Codec.encode
    monkeypatch.setattr(Codec, "encode", encode)
    engine.start(engine.deploy(f"id: child\nconcurrency: {{limit: 1}}\n{LOG}", calls("flow", "child", 2)))
    engine.settle()
    assert [engine.head(each).state for each in engine.ids("child")] == ["SUCCESS"] * 2


def test_a_process_does_not_keep_old_revisions_in_memory(engine):
    texts = [f"description: {number}{'x' * 50_000}\n{LOG}" for number in range(20)]
    engine.deploy(*texts)
    catalog, as_of = engine.installation.catalog, engine.installation.mirror.current()
    held = [entry.revision.source for entry in catalog._revisions["main:test:flow"]]
    assert sum(map(len, [*held, *catalog._compiled])) < 3 * 50_000
    third = catalog.revision("main:test:flow", 3, as_of)
    assert catalog.compile(third).description == "2" + "x" * 50_000
