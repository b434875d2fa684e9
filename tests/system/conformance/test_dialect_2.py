"""Kestra 2.0's cases, in memory with the clock moved and on real Kafka. None is excepted."""

import json
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from streams.flow.problems import FlowError
from streams.runtime.kafka.cluster import Cluster
from tests.support.engine import SECOND, KafkaEngine, MemoryEngine
from tests.support.shared import KESTRA_2, needs_kestra_2_data

pytestmark = needs_kestra_2_data

CASES = json.loads((KESTRA_2 / "cases.json").read_text()) if KESTRA_2.is_dir() else []
SETTINGS = {"dialects": {"": "2.0"}, "schedules": False}

each_case = pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])


def outcome_of(engine, case):
    """Runs the last flow, and describes what came of it as a case's `expect` does."""
    try:
        flow = [engine.deploy_source(source) for source in case["flows"]][-1]
    except FlowError:
        return {"refused": "deploy"}
    as_sent = {
        name: value if isinstance(value, str) or "$file" in str(value) else json.dumps(value)
        for name, value in case["inputs"].items()
    }
    reply = engine.try_start(flow.id, as_sent, flow.namespace)
    if reply.verdict != "done":
        return {"refused": "start"}

    def heads():
        return [head for head in engine.watcher.heads.values() if head.tenant == engine.tenant]

    # A busy machine can take more than the second to fire a trigger.
    engine.until(lambda: len(heads()) > len(case["expect"].get("others", ())))
    count = 0
    while count != len(heads()):
        engine.until(lambda: all(head.is_over for head in heads()))
        count = len(heads())
        engine.pass_time(SECOND)
    executions = {head.id: engine.get(head.id) for head in heads()}
    main = executions[reply.execution.id]
    logs = [line for name, each in executions.items() for line in _logged(engine, name, each)]
    others = [
        {"flowId": each["flowId"], "state": each.state} for each in executions.values() if each is not main
    ]
    return {
        "state": main.state,
        "outputs": main.get("outputs", {}),
        "tasks": {
            run["taskId"]: {"state": run["state"]["current"], "outputs": run.get("outputs", {})}
            for run in main.get("taskRunList", [])
            if not _is_in_a_loop(flow, run["taskId"])
        },
        "logs": sorted(logs),
        "others": sorted(others, key=lambda each: (each["flowId"], each["state"])),
    }


def _is_in_a_loop(flow, task_id):
    return any(task.kind.name == "LOOP" for task in flow.lineages[task_id][:-1])


def _logged(engine, execution_id, execution):
    flow = engine.flow(execution["flowId"], execution["namespace"])
    engine.lines(execution_id)
    return [
        line.message
        for line in engine.seen_lines
        if (line.execution_id, line.level) == (execution_id, "INFO")
        and line.task_id
        and flow.task(line.task_id).kind.name == "LOG"
    ]


def check(found, wanted):
    """A case leaves out what varies: some outputs of tasks, and the log."""
    for name, task in found.get("tasks", {}).items():
        listed = wanted.get("tasks", {}).get(name, {})
        task["outputs"] = {key: task["outputs"].get(key) for key in listed.get("outputs", ())}
        if "outputs" not in listed:
            del task["outputs"]
    if "logs" not in wanted:
        found.pop("logs", None)
    assert found == wanted


@each_case
def test_in_memory(case, tmp_path):
    with MemoryEngine(tmp_path, **SETTINGS) as engine:
        check(outcome_of(engine, case), case["expect"])
        assert engine.dead_letters() == []


@pytest.fixture(scope="module")
def outcomes_on_kafka(broker, tmp_path_factory):
    """The cases mostly wait, so several run at once, each in a tenant of its own."""
    cluster, directory = Cluster(broker.address, f"cases{uuid4().hex[:6]}."), tmp_path_factory.mktemp("cases")

    def run_share(cases):
        outcomes = {}
        with KafkaEngine(directory, cluster, roles=(), **SETTINGS) as engine:
            for case in cases:
                engine.tenant = case["id"].replace("/", "-")
                try:
                    outcomes[case["id"]] = outcome_of(engine, case)
                except Exception as error:
                    outcomes[case["id"]] = {"error": repr(error)}
        return outcomes

    with KafkaEngine(directory, cluster, **SETTINGS), ThreadPoolExecutor(8) as pool:
        shares = pool.map(run_share, [CASES[start::8] for start in range(8)])
        return {name: outcome for share in shares for name, outcome in share.items()}


@pytest.mark.timeout(600)
@each_case
def test_on_kafka(case, outcomes_on_kafka):
    check(outcomes_on_kafka[case["id"]], case["expect"])
