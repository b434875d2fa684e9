"""Backup and restore in memory, where an installation can be stopped between any two turns."""

import gzip
from itertools import product

import pytest

from streams.engine.journal import revival
from streams.engine.records.commands import Restart, Resume, Start
from streams.engine.records.cursors import Advance, ReadCursor
from streams.engine.records.flows import DeleteFlow, SetSkip, SkipEntry, SteerTrigger
from streams.engine.records.holds import AddHold, RemoveHold
from streams.engine.records.mailboxes import ListExpired, SendEvent
from streams.engine.records.positions import ClaimPositions, Span, SteerPositions
from streams.engine.records.unstarted import Parked
from streams.flow.model import EVENT_DAYS
from streams.ops.backup import restoring, saving
from streams.ops.backup.file import read_file
from streams.runtime.errors import SetupError
from streams.runtime.log import Record
from tests.ops.backup.samples import APPROVAL, SAMPLE
from tests.support.engine import DAY, HOUR, MINUTE, NOON, MemoryEngine
from tests.support.flows import HELLO
from tests.support.plugins import GATES
from tests.support.watching import flow_with

HOURLY = """
    id: hourly
    triggers: [{id: tick, type: Schedule, cron: "0 * * * *"}]
    tasks: [{id: note, type: Log, message: tick}]
"""
CHILD = """
    id: child
    concurrency: {limit: 1}
    tasks: [{id: echo, type: test.Echo, value: hello}]
"""
PARENT = """
    id: parent
    tasks:
      - id: loop
        type: ForEach
        values: [1, 2]
        concurrencyLimit: 0
        tasks: [{id: call, type: Subflow, flowId: child}]
"""
WATCH = {"namespace": "test", "flow_id": "flow", "trigger_id": "watch"}


@pytest.fixture
def source(tmp_path):
    with MemoryEngine(tmp_path, partitions=3) as engine:
        yield engine


@pytest.fixture
def move(tmp_path, request):
    def to(source, partitions=2, later=0, **settings):
        saving.save(source.log, file := tmp_path / "backup")
        return restored(file, partitions, source.log.now() + later, **settings)

    def restored(file, partitions, start, **settings):
        target = MemoryEngine(tmp_path, partitions, start, **settings)  # its agents have not had a turn yet
        request.addfinalizer(target.__exit__)
        restoring.restore(target.log, file)
        target.watcher.poll(0)
        return target

    to.restored = restored
    return to


def fill_for_the_sample(engine):
    engine.deploy(APPROVAL, HOURLY, flow_with({"type": "test.NewItems", "source": "none"}))
    engine.do(Advance, **WATCH, revision=1, version=0, value={"after": 7})
    for name in ("first", "second"):
        engine.start("approval", execution_id=name)
        engine.settle()
    engine.pass_time(HOUR + MINUTE)
    engine.client.send([Start(execution_id="third", namespace="test", flow_id="approval")])


def assert_the_sample_goes_on(target):
    assert [target.head(name).state for name in ("first", "second")] == ["PAUSED", "QUEUED"]
    target.reach("third", "QUEUED")
    target.deploy(APPROVAL.replace("revision {{", "newer {{"))
    for name in ("first", "second", "third"):
        target.reach(name, "PAUSED")
        target.do(Resume, name)
        assert target.end(name).values("done") == ["revision 1"]
    target.pass_time(HOUR)
    dates = sorted(target.get(each)["trigger"]["variables"]["date"][11:16] for each in target.ids("hourly"))
    assert dates == ["13:00", "14:00", "15:00", "16:00"]
    assert target.do(ReadCursor, **WATCH).cursor.value == {"after": 7}
    assert target.dead_letters() == []


@pytest.mark.parametrize("partitions", [1, 3, 7])
def test_pauses_queues_schedules_and_cursors_go_on(source, move, partitions):
    fill_for_the_sample(source)
    assert_the_sample_goes_on(move(source, partitions, later=2 * HOUR))


def test_the_frozen_sample_restores(move):
    assert_the_sample_goes_on(move.restored(SAMPLE, 2, NOON + 3 * HOUR + MINUTE))


def test_the_audit_trail_moves_whole(source, move):
    source.deploy(APPROVAL)
    source.reach(paused := source.start("approval", actor="ann"), "PAUSED")
    target = move(source, later=DAY)
    assert target.messages("audit") == source.messages("audit")
    target.do(Resume, paused, actor="bob")
    assert [each.action for each in target.messages("audit")] == ["Deploy", "Start", "Resume"]


def test_a_stop_after_any_step_of_any_agent_loses_and_doubles_nothing(source, move):
    source.deploy(CHILD, PARENT, HOURLY)
    source.client.send([Start(execution_id="top", namespace="test", flow_id="parent")])
    source.log.clock.move_to(NOON + HOUR)
    stops = 0
    while not ((head := source.head("top")) and head.is_over):
        source.local.worker.read(0)
        source.local.worker.turn(0.01)
        for loop in source.local.loops:
            if loop.turn(0):
                stops += 1
                target = move(source, 1 + stops % 4)
                assert target.end("top").state == "SUCCESS"
                target.settle()
                assert [target.head(each).state for each in target.ids("child")] == ["SUCCESS"] * 2
                assert len(target.ids("hourly")) == 1
                assert not [key for key in target.table("flow") if "/claim/" in key]
                assert target.dead_letters() == []
        source.watcher.poll(0)
    assert stops > 15


def test_jobs_that_were_out_or_waiting_run_on_the_new_workers_and_timers_fire(tmp_path, move):
    with MemoryEngine(tmp_path, slots=1) as source:
        source.deploy("tasks: [{id: job, type: test.Wait}, {id: nap, type: Sleep, duration: PT1H}]")
        source.deploy("{id: napping, tasks: [{id: nap, type: Sleep, duration: PT1H}]}")
        napping, jobs = source.start("napping"), source.start_many(2)
        source.until(lambda: source.local.worker.running)
        target = move(source, deliveries=1)
    for each in jobs:
        GATES[each].set()
    assert [target.end(each).state for each in (napping, *jobs)] == ["SUCCESS"] * 3


def test_parked_starts_run_in_their_order(source, move, monkeypatch):
    monkeypatch.setattr("streams.runtime.loop.BATCH_RECORDS_MAX", 10)
    source.deploy("tasks: [{id: note, type: Log, message: hello}]")
    ids = source.start_many(30)
    executor = next(loop for loop in source.local.loops if loop.agent.name == "executor")
    executor.turn(0)
    executor.turn(0)
    assert any(saving.row_as(Parked, row) for row in source.table("executor").values())
    monkeypatch.undo()
    target = move(source, 1)
    target.settle()
    ran = [change.execution.id for change in target.messages("execution-state-change") if change.over]

    def partition(each):
        return source.installation.codec.partition("execution-command", each)

    assert sorted(ran, key=partition) == sorted(ids, key=partition)


def test_markers_skips_and_catalog_offsets_keep_their_meaning(tmp_path, move):
    with MemoryEngine(tmp_path, keep_executions=0) as source:
        source.log.write([Record("catalog", 0, b"junk", b"junk", [])] * 3)
        source.deploy("{id: gone, tasks: [{id: a, type: Log, message: a}]}", "tasks: [{id: a, type: Fail}]")
        source.do(DeleteFlow, namespace="test", flow_id="gone")
        source.client.ask(SetSkip(entry=SkipEntry(kind="execution", name="bad"), skipped=True))
        purged = source.end(source.start())["id"]
        source.settle()
        history = {
            key: row for each in source.messages("execution-journal") for key, row in each.rows.items()
        }
        del source.log._topics["catalog"][0].records[:3]  # as compaction leaves gaps
        source.log._topics["catalog"][0].start = 3
        target = move(source)
    assert target.try_start(execution_id=purged).verdict == "purged"
    assert target.flow("gone") is None
    assert [each.name for each in target.installation.catalog.skip_list()] == ["bad"]
    target.client.send(revival("main", purged, history))
    target.do(Restart, purged)
    assert target.end(purged).history.count("FAILED") == 2


def test_a_write_during_the_backup_leaves_no_file(source, tmp_path, monkeypatch):
    source.deploy(APPROVAL)
    read_table = saving._table
    monkeypatch.setattr(saving, "_table", lambda *given: (source.start_many(1), read_table(*given))[1])
    (tmp_path / "out").mkdir()
    with pytest.raises(SetupError, match="still writes to execution-command"):
        saving.save(source.log, tmp_path / "out" / "backup")
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not a whole backup"),
        (b"id: a flow", "not a whole backup"),
        (SAMPLE.read_bytes()[:-20], "not a whole backup"),
        (gzip.compress(b'{"headraceBackup":3,"shape":"new"}\n'), "has format 3"),
        (gzip.compress(b"x" * 2**25), "not a whole backup"),
    ],
    ids=["empty", "text", "cut short", "newer", "endless line"],
)
def test_a_file_that_cannot_be_restored_says_why(tmp_path, content, words):
    (tmp_path / "backup").write_bytes(content)
    with pytest.raises(SetupError, match=words):
        list(read_file(tmp_path / "backup"))


def test_positions_and_a_reprocess_go_on_even_those_of_a_deleted_flow(source, move):
    flow = flow_with({"type": "test.NewItems", "source": "none"}, WATCH["flow_id"])
    source.deploy(flow)
    source.do(ClaimPositions, **WATCH, readers={"log": []})
    source.do(SteerPositions, **WATCH, seek={"log": 7}, reprocess={"log": Span(offset=2, end=5)})
    source.do(DeleteFlow, namespace="test", flow_id=WATCH["flow_id"])
    target = move(source, 7)
    target.deploy(flow)
    cursor = target.do(ClaimPositions, **WATCH, readers={"log": []}).cursor
    assert (cursor.positions["log"].offset, cursor.reprocess.left) == (7, 3)


ORDER = """
    inputs: [{id: order, type: STRING}]
    tasks:
      - {id: paid, type: WaitForEvent, name: paid, key: "{{ inputs.order }}", timeout: PT1H}
      - {id: tell, type: Emit, topic: out, key: "{{ inputs.order }}", value: "{{ outputs.paid.body }}"}
"""
WRITABLE = {"writable_topics": {"main": ["out"]}}


def payment(order, body):
    return {"namespace": "test", "name": "paid", "event_key": order, "event_id": body, "body": body}


@pytest.fixture
def shop(tmp_path):
    with MemoryEngine(tmp_path, partitions=3, **WRITABLE) as engine:
        engine.log.outside["out"] = []
        engine.deploy(ORDER)
        yield engine


@pytest.mark.parametrize("partitions", [1, 3, 7])
def test_waits_kept_events_seen_ids_and_keys_go_on_and_expire(shop, move, partitions):
    names = [f"eu/{number}" for number in range(5)]
    waiting = {
        name: shop.start(inputs={"order": name}, deduplication_key=name) for name in [*names, "unpaid"]
    }
    for name, body in product(names, ("first", "second")):
        shop.do(SendEvent, **payment(f"early {name}", body))
    shop.settle()
    target = move(shop, partitions, later=MINUTE, **WRITABLE)
    written = target.log.outside["out"] = []
    for name in names:
        assert target.try_start(inputs={"order": name}, deduplication_key=name).execution_id == waiting[name]
        assert target.do(SendEvent, **payment(name, "woken")).execution_id == waiting[name]
        assert target.do(SendEvent, **payment(f"early {name}", "first")).message == "REPEATED"
        target.end(target.start(inputs={"order": f"early {name}"}))
    assert sorted((each.key.decode(), each.value) for each in written) == [
        *((f"early {name}", b"first") for name in names),
        *((name, b"woken") for name in names),
    ]
    assert (target.end(waiting["unpaid"]).state, target.log.now()) == ("FAILED", NOON + HOUR)
    target.pass_time(EVENT_DAYS * DAY)
    assert [each.body for each in target.do(ListExpired, namespace="test").mailbox.events] == ["second"] * 5
    target.pass_time(100 * DAY)
    assert [key for key in target.table("flow") if "@" in key or "/key/" in key] == []
    assert target.dead_letters() == []


@pytest.mark.parametrize("is_early", [True, False])
def test_a_stop_after_any_step_of_an_order_gives_one_run_and_one_record(shop, move, is_early):
    order = {"namespace": "test", "flow_id": "flow", "inputs": {"order": "a"}, "deduplication_key": "a"}
    starts = [Start(execution_id=name, **order) for name in ("one", "two")]
    payments, stops = [SendEvent(**payment("a", "paid"))] * 2, 0
    first, last = (payments, starts) if is_early else (starts, payments)
    for sent, unsent in ((first, last), (last, [])):
        shop.client.send(sent)
        while any(loop.turn(0) for loop in shop.local.loops):
            stops += 1
            target = move(shop, 1 + stops % 4, **WRITABLE)
            written = target.log.outside["out"] = list(shop.log.outside["out"])
            target.client.send(unsent)
            target.settle()
            assert [target.head(each).state for each in target.ids("flow")] == ["SUCCESS"]
            assert [each.value for each in written] == [b"paid"]
            assert target.dead_letters() == []
    assert stops > 5


@pytest.mark.parametrize("is_released", [False, True])
def test_a_hold_keeps_its_queue_and_a_trigger_its_switch(source, move, is_released):
    source.deploy(HOURLY, CHILD, f"triggers: [{{id: after, type: Flow}}]\n{HELLO}")
    source.do(SteerTrigger, namespace="test", flow_id="flow", trigger_id="after", disabled=True)
    source.do(AddHold, namespace="test", reason="maintenance")
    held = [source.start("child") for _ in range(4)]
    source.pass_time(HOUR)
    if is_released:
        source.do(RemoveHold, namespace="test", per_second=1)
    target = move(source)
    if not is_released:
        held.append(target.start("child"))
        target.pass_time(MINUTE)
        assert ({target.get(each).state for each in held}, target.ids("hourly")) == ({"QUEUED"}, [])
        target.do(RemoveHold, namespace="test")
    target.pass_time(MINUTE)
    assert {target.end(each).state for each in held[1:]} == {"SUCCESS"}
    assert (len(target.ids("hourly")), target.ids("flow")) == (1, [])
    assert target.installation.catalog.holds(None, target.installation.mirror.current()) == []
