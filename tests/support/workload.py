"""Makes the engine write every kind of record and row that it has."""

import json

from streams.client.requests import new_execution_id
from streams.engine.executions.lifecycle.recovery import SWEEP_EXECUTIONS
from streams.engine.journal import revival
from streams.engine.records import commands, flows, gates, holds, mailboxes, positions, reports
from streams.engine.records.cursors import Advance, Firing, ReadCursor
from streams.engine.records.states import State
from streams.runtime.log import Record
from streams.runtime.messages import Layout
from streams.runtime.topics import shipped_topics
from streams.server.configuring import configure
from tests.support.cluster import crash, replace_worker
from tests.support.engine import DAY, HOUR, MINUTE, NOON, MemoryEngine
from tests.support.plugins import GATES
from tests.support.scenarios import RINGS, both, fan_out, limited, listener, outlive_lease, upstream
from tests.support.waiting import read_all
from tests.support.watching import flow_with

LARGE = """
    id: large
    tasks:
      - id: loop
        type: ForEach
        values: >-
          {{ kv('none', errorOnMissing=false) }}
          [{% for i in range(1, 20) %}"{{ i }}{{ range(1, 9000) | join }}",{% endfor %}0]
        tasks: [{id: copy, type: Return, format: "{{ taskrun.value }}", logLevel: INFO}]
      - {id: count, type: test.Echo, value: "{{ outputs.copy | length }}"}
"""
KEYED = "{id: keyed, concurrency: {limit: 1, key: one}, tasks: [{id: nap, type: Sleep, duration: PT1M}]}"
EVENTFUL = """
    id: eventful
    concurrency: {limit: 1}
    sla: [{id: s, type: MAX_DURATION, duration: PT1M, behavior: NONE}]
    tasks:
      - {id: gate, type: Pause}
      - {id: call, type: Subflow, flowId: left}
      - {id: wide, type: ForEach, values: "{{ range(1, 600) }}", tasks: [{id: step, type: OutputValues}]}
      - {id: bad, type: Fail}
"""


def everything_written(directory):
    """Each record, with the name of its type."""
    with MemoryEngine(directory, keep_executions=HOUR, slots=2) as engine:
        _use_gates(engine)
        _use_events(engine)
        _use_holds(engine)
        _use_everything(engine)
        records = _records(engine)
    with MemoryEngine(directory, lease=MINUTE) as engine:
        run = engine.start(
            engine.deploy("tasks: [{id: job, type: test.Outlive}, {id: next, type: test.Echo}]")
        )
        engine.reach(run, "RUNNING", "job")
        outlive_lease(engine, replace_worker(engine))
        engine.reach(run, "RUNNING", "job")
        engine.until(lambda: engine.local.worker.running)
        engine.do(commands.Pause, run)
        engine.do(commands.Kill, run)
        engine.until(lambda: not engine.local.worker.running)
        GATES[run].set()
        records += _records(engine)
    with MemoryEngine(directory, partitions=1, running_limit=1) as engine:
        engine.start_many(2100, engine.deploy(limited(0)))
        engine.until(lambda: len(engine.watcher.heads) > SWEEP_EXECUTIONS)
        crash(engine, "executor")
        engine.until(lambda: engine.messages("execution-command", commands.Sweep))
        records += _records(engine)
    return [
        ((record.header("type") or b"").decode() or json.loads(record.value)["type"], record)
        for record in records
    ]


def _records(engine):
    records = (record for topic in shipped_topics() for record in read_all(engine.log, topic))
    return [record for record in records if record.value not in (None, b"junk")]


def _use_gates(engine):
    engine.do(gates.SetPool, name="db", limit=1)
    engine.deploy(KEYED, "{id: pooled, pool: db, tasks: [{id: call, type: Subflow, flowId: keyed}]}")
    engine.client.send([gates.TakePlace(flow="main:test:keyed", execution_id="never")])
    engine.start("keyed")
    engine.end(engine.start("pooled"))
    engine.client.ask(gates.DescribeGate(flow="main:test:keyed"))
    engine.do(gates.DescribePools)
    engine.do(gates.DeletePool, name="db")


def _use_events(engine):
    engine.deploy("{id: waits, tasks: [{id: paid, type: WaitForEvent, name: paid, key: a}]}")
    box = {"namespace": "test", "name": "paid", "event_key": "a"}
    killed = engine.start("waits", deduplication_key="a", deduplication_days=1)
    engine.settle()
    engine.do(flows.FindKey, namespace="test", flow_id="waits", deduplication_key="a")
    engine.ask(commands.Migrate, killed)
    engine.do(mailboxes.DescribeMailbox, **box)
    engine.do(mailboxes.ClearMailbox, **box | {"event_key": "empty"})
    engine.client.send([commands.Kill(execution_id=killed), mailboxes.SendEvent(**box, keep_days=1)])
    engine.pass_time(DAY + HOUR)
    engine.do(mailboxes.ListExpired, namespace="test")


def _use_holds(engine):
    engine.deploy(
        limited(
            0,
            triggers=[
                {"id": "tick", "type": "Schedule", "cron": "* * * * *"},
                {"id": "hook", "type": "Webhook", "key": "k"},
            ],
        )
    )
    engine.do(flows.SteerTrigger, namespace="test", flow_id="flow", trigger_id="hook", disabled=True)
    engine.do(holds.AddHold, reason="a test")
    held = engine.start()
    engine.pass_time(MINUTE)
    engine.do(holds.DescribeHold)
    engine.do(flows.DeleteFlow, namespace="test", flow_id="flow")
    engine.do(holds.RemoveHold, per_second=1)
    engine.end(held)
    engine.pass_time(MINUTE)


def _use_everything(engine):
    condition = "{type: ExecutionFlow, namespace: test, flowId: left}"
    reading = listener(f"inputs: {{got: '{{{{ outputs.a.value }}}}'}}, conditions: [{condition}]", "reader")
    engine.deploy(both(), reading, upstream("left"), upstream("right"), EVENTFUL, fan_out("fan", 6), LARGE)
    for name in ("fan", "large", "right"):
        engine.end(engine.start(name))
    first, second, third = (engine.start("eventful") for _ in range(3))
    engine.pass_time(2 * MINUTE)
    engine.do(commands.Unqueue, second, state=State.CANCELLED)
    engine.do(commands.Describe, first, why=True)
    engine.do(flows.DescribeFlow, third, namespace="test", flow_id="eventful")
    engine.do(commands.Resume, first)
    engine.end(first)
    engine.reach(third, "PAUSED")
    engine.do(commands.ForceRun, third)
    engine.end(third)
    engine.do(commands.Restart, first)
    engine.end(first)
    engine.do(commands.Replay, first, new_id=new_execution_id(), task_run_id=f"{first}r2")
    engine.do(commands.ChangeTaskState, third, task_run_id=f"{third}r1", state=State.WARNING)
    engine.do(commands.SetLabels, second, labels={"a": "b"})
    engine.do(commands.ChangeState, second, state=State.FAILED)
    engine.do(commands.Delete, second)

    engine.deploy(flow_with({"type": "test.NewItems", "source": "none"}, "watching"))
    watch = {"namespace": "test", "flow_id": "watching", "trigger_id": "watch"}
    engine.do(Advance, **watch, revision=1, version=0, value=[1], firings=[Firing(execution_id="fired")])
    engine.do(ReadCursor, **watch)
    engine.do(positions.ClaimPositions, **watch, readers={"log": []})
    engine.do(
        Advance, **watch, revision=1, version=0, moves=[positions.Move(name="log", version=0, offset=9)]
    )
    span = positions.Span(offset=2, end=5, only=[2, 4])
    engine.do(positions.SteerPositions, **watch, seek={"log": 7}, reprocess={"log": span})

    engine.deploy(limited(1))
    napping = engine.start_many(502)
    engine.settle()
    engine.deploy(limited(0, triggers=[{"id": "tick", "type": "Schedule", "cron": "@daily"}]))
    engine.do(commands.Pause, napping[0])
    engine.do(
        flows.SteerTrigger,
        namespace="test",
        flow_id="flow",
        trigger_id="tick",
        backfill=flows.Backfill(start=NOON - DAY),
    )
    engine.client.ask(flows.SetSkip(entry=flows.SkipEntry(kind="execution", name="other"), skipped=True))
    engine.client.send([commands.Start(execution_id="other", namespace="test", flow_id="flow")])
    configure(engine.installation)
    ring = engine.start(engine.deploy(*RINGS["subflows"]))
    engine.do(commands.Kill, ring)
    engine.pass_time(3 * HOUR)
    engine.do(flows.DeleteFlow, namespace="test", flow_id="flow")
    journals = engine.messages("execution-journal")
    engine.client.send(
        revival(
            "main",
            first,
            {k: v for each in journals for k, v in each.rows.items() if k.startswith(first) and v},
        )
    )
    engine.log.write(
        [
            Record("flow-command", 0, b"junk", b"junk", []),
            engine.installation.codec.encode(Layout("reply", 2), []),
            engine.installation.codec.encode(
                reports.PassOver(topic="reply", partition=0, offset=0, time=0), []
            ),
            engine.installation.codec.encode(reports.Retried(letter=0), []),
            engine.installation.codec.encode(
                reports.Identity(part="key", value="a", generation=1, claim="b"), []
            ),
            engine.installation.codec.encode(
                reports.Report(replica="one", roles=["api"], version="1", started=NOON, ready=True), []
            ),
        ]
    )
    engine.settle()
