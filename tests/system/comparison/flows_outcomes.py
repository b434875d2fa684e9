"""What is compared of an execution, in a form that leaves out ids, times and the order of keys."""

import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from streams.engine.records.states import FINAL
from tests.support.engine import MINUTE, MemoryEngine

_CONCURRENT = ("Parallel", "Dag", ".Loop")  # Kestra keeps no order between the task runs of two passes.
_PASS = ".pass"
_UNREPEATABLE = ("executionId", "on")


class Run(NamedTuple):
    task: str
    values: tuple[str, ...]  # of the loops around it, outermost first
    state: str
    attempts: int
    outputs: str

    def __str__(self):
        values = "".join(f"[{value}]" for value in self.values)
        attempts = "" if self.attempts == 1 else f" x{self.attempts}"
        return f"{self.task}{values} {self.state}{attempts} {self.outputs}".strip()


class Outcome(NamedTuple):
    flow: str
    state: str
    outputs: str
    labels: str
    runs: tuple[Run, ...]

    @property
    def is_final(self):
        return self.state in FINAL


def run_here(flows, dialect):
    """The executions that the flows cause in Headrace."""
    with (
        tempfile.TemporaryDirectory() as directory,
        MemoryEngine(Path(directory), dialects={"": dialect}) as engine,
    ):
        engine.start(engine.deploy(*flows))
        engine.pass_time(MINUTE)
        return [engine.get(each) for each in engine.watcher.heads]


def outcomes(flows, executions):
    """Sorted, as are the task runs of a flow in which anything is concurrent."""
    is_ordered = {flow["id"]: not any(map(is_concurrent, tasks_of(flow))) for flow in flows}
    loops = {task["id"] for task in tasks_of(flows) if task["type"].endswith(".Loop")}
    return sorted(_outcome(each, is_ordered[each["flowId"]], loops) for each in _with_passes(executions))


def _with_passes(executions):
    """In Kestra a Loop's pass is an execution. This makes it a task run, as it is here."""
    by_id = {each["id"]: each | {"taskRunList": list(each.get("taskRunList") or ())} for each in executions}
    for each in executions:
        if loop := each.get("loopRun"):
            owner = by_id[each["parentId"]]
            while "loopRun" in owner:
                owner = by_id[owner["parentId"]]
            own = {
                "taskId": loop["taskId"] + _PASS,
                "parentTaskRunId": loop["taskRunId"],
                "iteration": loop["index"],
            }
            owner["taskRunList"].append(own | {"id": each["id"], "state": each["state"]})
            for run in each.get("taskRunList") or ():
                is_first_level = run.get("parentTaskRunId") in (None, loop["taskRunId"])
                owner["taskRunList"].append(run | ({"parentTaskRunId": each["id"]} if is_first_level else {}))
    return [each for each in by_id.values() if "loopRun" not in each]


def tasks_of(node):
    """Every task in a flow, a task or a list of either, outermost first."""
    if isinstance(node, dict):
        if "id" in node and str(node.get("type")).startswith("io."):
            yield node
        node = list(node.values())
    if isinstance(node, list):
        for each in node:
            yield from tasks_of(each)


def is_concurrent(task):
    return task["type"].endswith(_CONCURRENT) or task.get("concurrencyLimit", 1) != 1


def only_in(these, those):
    return list((Counter(these) - Counter(those)).elements())


def _outcome(execution, is_ordered, loops):
    by_id = {run["id"]: run for run in execution.get("taskRunList") or ()}
    has_passes = any(run["taskId"].endswith(_PASS) for run in by_id.values())

    def values(run):
        own = (run["value"],) if run.get("value") is not None else ()
        if has_passes:
            own = (str(run.get("iteration") or 0),) * run["taskId"].endswith(_PASS)
        parent = by_id.get(run.get("parentTaskRunId"))
        return (*values(parent), *own) if parent else own

    def described(run):
        is_pass, outputs = run["taskId"].endswith(_PASS), _text(run.get("outputs"))
        # Kestra records no attempt of a pass, or of a Loop that starts none.
        attempts = 1 if is_pass or run["taskId"] in loops else len(run.get("attempts") or ())
        return Run(run["taskId"], values(run), run["state"]["current"], attempts, "" if is_pass else outputs)

    runs = [described(run) for run in by_id.values()]
    # Kestra 2.0.0 can list a task run that was retried twice over.
    runs = [run for place, run in enumerate(runs) if run.attempts < 2 or run not in runs[:place]]
    labels = {each["key"]: each["value"] for each in execution["labels"] if "system." not in each["key"]}
    return Outcome(
        execution["flowId"],
        execution["state"]["current"],
        _text(execution.get("outputs")),
        _text(labels),
        tuple(runs if is_ordered else sorted(runs)),
    )


def _text(outputs):
    return json.dumps(_steady(outputs), sort_keys=True) if outputs else ""


def _steady(value):
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return _steady(json.loads(value))
        except ValueError:
            return value
    if isinstance(value, dict):
        return {key: "*" if key in _UNREPEATABLE else _steady(each) for key, each in value.items()}
    return [_steady(each) for each in value] if isinstance(value, list) else value
