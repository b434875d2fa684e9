"""The whole engine on real Kafka."""

import json
import random
import shutil
import signal
from collections import Counter
from functools import partial

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from streams.engine.records.commands import Kill, SlotVerdict
from streams.engine.records.flows import Deploy
from streams.engine.records.gates import RequestSlot
from streams.runtime.log import Record
from tests.support.chains import check_chain, read_chains
from tests.support.engine import HOUR, source_of
from tests.support.waiting import read_all

QUICK = "{id: quick, tasks: [{id: a, type: Return}]}"


def is_over(engine, execution_id):
    return (head := engine.head(execution_id)) and head.is_over


def all_over(engine, ids):
    for each in ids:
        engine.until(partial(is_over, engine, each))


def test_two_hundred_parallel_jobs_finish_in_any_order_and_lose_no_output(make_engine):
    engine, chance = make_engine(), random.Random(3)
    jobs = [
        {"id": f"t{n}", "type": "test.Echo", "value": n, "seconds": chance.random() / 4} for n in range(200)
    ]
    total = {
        "id": "total",
        "type": "Return",
        "format": "".join(f"{{{{ outputs.t{n}.value }}}}," for n in range(200)),
    }
    done = engine.run({"tasks": [{"id": "all", "type": "Parallel", "tasks": jobs}, total]})
    assert done.values("total") == ["".join(f"{n}," for n in range(200))]
    ends = done.search("taskRunList[1:-1].state.endDate")
    assert ends != sorted(ends)


@pytest.mark.parametrize(
    "slow",
    [
        "{id: stuck, type: test.Wait}",
        "{id: loop, type: ForEach, values: '{{ range(1, 9000) }}', tasks: [{id: inner, type: ForEach, "
        "values: '{{ range(1, 9000) }}', tasks: [{id: step, type: OutputValues}]}]}",
    ],
    ids=["on a worker", "in the executor"],
)
def test_a_slow_execution_does_not_hold_up_another_on_its_partition(make_engine, slow):
    engine = make_engine(partitions=1)
    engine.deploy(QUICK, f"tasks: [{slow}]")
    laggard = engine.start()
    for _ in range(5):
        assert engine.end(engine.start("quick")).state == "SUCCESS"
    assert engine.head(laggard).state == "RUNNING"
    engine.do(Kill, laggard)
    engine.until(lambda: engine.head(laggard).is_over)


def test_the_executors_fences_hold_on_replicas_that_have_no_such_file(make_engine, serve, tmp_path):
    engine = make_engine(partitions=1, roles=("coordinator", "worker"))
    (file := tmp_path / "config.yaml").write_text("fences: {main/test: {namespaces: [shared]}}")
    serve("a", "executor", "--config", file)
    catalog, mirror = engine.installation.catalog, engine.installation.mirror
    engine.until(lambda: catalog.fence_for("main:test:flow", None, mirror.current()).rules)
    engine.deploy(
        """
        inputs: [{id: of, type: STRING}]
        tasks: [{id: get, type: Get, key: key, namespace: "{{ inputs.of }}"}]
        """
    )
    for namespace, state in (("shared", "SUCCESS"), ("other", "FAILED")):
        engine.installation.services.key_values.set("main", namespace, "key", "value")
        assert (ended := engine.end(engine.start(inputs={"of": namespace}))).state == state
    assert "the fence of test keeps it from the namespace other" in ended.run("get")["error"]
    refused = source_of("tasks: [{id: a, type: Shell, commands: [pwd]}]")
    assert "Process runner" in engine.ask(Deploy, namespace="test", flow_id="flow", source=refused).message


def test_executions_outlive_a_killed_replica_and_a_lost_disk(make_engine, serve, tmp_path):
    engine = make_engine(partitions=4, roles=("coordinator", "worker"))
    replicas = {disk: serve(disk, "executor") for disk in "ab"}
    engine.deploy(
        QUICK,
        """
        tasks:
          - {id: first, type: test.Echo, value: "{{ execution.id }}"}
          - {id: nap, type: Sleep, duration: PT0.3S}
          - {id: call, type: Subflow, flowId: quick}
          - {id: last, type: test.Echo, value: "{{ outputs.first.value }}"}
        """,
    )

    def members():
        name = engine.log.cluster.prefix + "executor"
        group = engine.log.admin.describe_consumer_groups([name])[name].result()
        return sorted(len(member.assignment.topic_partitions) for member in group.members)

    def half_of_the_last_burst_has_begun():
        return sum(map(bool, map(engine.head, runs[-300:]))) > 150

    runs = []
    for disk, loses_disk in ("a", False), ("b", True):
        engine.until(lambda: members() == [2, 2])
        runs += engine.start_many(300)
        engine.until(half_of_the_last_burst_has_begun)
        assert not all(head.is_over for head in engine.watcher.heads.values())
        replicas[disk].send_signal(signal.SIGKILL)
        replicas[disk].wait()
        if loses_disk:
            shutil.rmtree(tmp_path / disk)
        replicas[disk] = serve(disk, "executor")
    all_over(engine, runs)

    assert all(engine.get(each).values("last") == [each] for each in runs)
    chains = read_chains(engine.log)
    assert len(chains) == 2 * len(runs)
    for chain in chains.values():
        check_chain(chain)
        assert [change["newState"] for change in chain] == ["CREATED", "RUNNING", "SUCCESS", "SUCCESS"]


def test_garbage_on_any_input_goes_to_dead_letter_and_the_next_record_is_processed(make_engine):
    engine = make_engine(partitions=1)
    inputs = [
        "execution-command",
        "execution-state-change",
        "flow-command",
        "worker-job",
        "catalog",
        "worker-inbox",
    ]
    keys = {"worker-inbox": engine.replica.worker.id.encode()}
    engine.log.write(
        [Record(topic, 0, keys.get(topic, b"junk"), b"\xff{not a record", []) for topic in inputs]
    )
    tasks = "[{id: job, type: test.Echo}, {id: call, type: Subflow, flowId: quick}]"
    flow = f"{{concurrency: {{limit: 1}}, tasks: {tasks}}}"
    assert engine.run(QUICK, flow).state == "SUCCESS"
    letters = [json.loads(record.value) for record in read_all(engine.log, "dead-letter")]
    assert sorted(letter["topic"] for letter in letters) == sorted(inputs)
    assert all("malformed" in letter["reason"] and letter["partition"] == 0 for letter in letters)


def test_a_burst_at_a_limit_of_three_with_two_replicas_of_each_agent(make_engine):
    engine = make_engine(partitions=4)
    second = engine.add_replica("second")
    engine.until(lambda: all(len(loop.shards) == 2 for loop in (*engine.replica.loops, *second.loops)))
    runs = engine.start_many(1000, engine.deploy("{concurrency: {limit: 3}, tasks: [{id: a, type: Return}]}"))
    all_over(engine, runs)
    assert Counter(engine.head(each).state for each in runs) == {"SUCCESS": 1000}

    # The broker's clock dates every step, and a grant is a later step than the ending that freed it.
    edges = []
    for head in map(engine.head, runs):
        edges += (head.history[-2].at, 1), (head.history[-1].at + 0.5, -1)
    running = [0]
    for _, change in sorted(edges):
        running.append(running[-1] + change)
    assert max(running) <= 3

    asked = [each.execution_id for each in engine.messages("flow-command", RequestSlot)]
    granted_at = {}
    for record in read_all(engine.log, "execution-command"):
        verdict = engine.installation.codec.decode(record)
        if isinstance(verdict, SlotVerdict) and verdict.state == "RUNNING":
            granted_at[verdict.execution_id] = record.time
    assert sorted(asked) == sorted(granted_at) == sorted(runs)
    # Grants of one transaction reach their partitions in any order, and there are at most three of those.
    order = sorted(asked, key=granted_at.get)
    assert max(abs(place - asked.index(each)) for place, each in enumerate(order)) < 3


def test_a_schedule_ticks_once_through_a_failover(make_engine, serve):
    engine = make_engine(partitions=1, roles=("executor",))
    owner = serve("a", "coordinator")
    trigger = "{id: tick, type: Schedule, cron: '* * * * * *', withSeconds: true}"
    engine.deploy(f"{{tasks: [{{id: a, type: Return}}], triggers: [{trigger}]}}")
    serve("b", "coordinator")
    engine.until(lambda: len(engine.ids("flow")) >= 2)
    owner.send_signal(signal.SIGKILL)
    engine.until(lambda: len(engine.ids("flow")) >= 10)
    ticks = [engine.get(each)["trigger"]["variables"] for each in engine.ids("flow")]
    assert [each["date"] for each in ticks[1:]] == [each["next"] for each in ticks[:-1]]


@pytest.mark.timeout(400)
def test_compaction_leaves_only_markers_and_those_expire(make_engine):
    compacted = ["worker-job", "executor-changelog", "flow-changelog", "dispatcher-changelog"]
    engine = make_engine(partitions=1, keep_executions=0, keep_markers=HOUR)
    eager = {"segment.ms": "500", "min.cleanable.dirty.ratio": "0.001", "delete.retention.ms": "100"}
    entries = [ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in eager.items()]
    resources = [
        ConfigResource("topic", engine.log.cluster.prefix + each, incremental_configs=entries)
        for each in compacted
    ]
    for altered in engine.log.admin.incremental_alter_configs(resources).values():
        altered.result()
    engine.deploy("{concurrency: {limit: 500}, tasks: [{id: job, type: test.Echo}]}")
    runs = set(engine.start_many(2000))
    all_over(engine, runs)

    def values_left():
        """What the broker still has that names one of the executions, overwritten or not."""
        engine.end(engine.start())  # compaction leaves the newest segment alone, so make it an old one
        records = (record for topic in compacted for record in read_all(engine.log, topic) if record.value)
        named = (
            each for each in records if runs.intersection(each.key.decode().replace(".", "/").split("/"))
        )
        return Counter(json.loads(record.value)["type"] for record in named)

    left = engine.until(lambda: (left := values_left()).keys() <= {"Marker", "Chores"} and [left])[0]
    assert left["Marker"] == 2000
    engine.log.now = lambda now=engine.log.now: now() + HOUR
    engine.until(lambda: not values_left())
