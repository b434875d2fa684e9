"""The API's executions, as text for people."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from streams.cli.printing import one_line, span, task_name
from streams.pebble import to_text

Json = dict[str, Any]

TASK_RUNS_SHOWN = 200


def millis_of(date: str) -> float:
    return datetime.fromisoformat(date).timestamp() * 1000


def flow_of(found: Json) -> str:
    return f"{found['namespace']}.{found['flowId']}"


def row_of(execution: Json) -> list[str]:
    state = execution["state"]
    return [
        execution["id"],
        flow_of(execution),
        state["current"],
        local_date(state["startDate"]),
        _took(state),
    ]


def purpose_of(execution: Json) -> str:
    """Returns the tick that a scheduled execution is for, or the pass of the loop that started a child."""
    trigger = execution.get("trigger", {})
    variables = trigger.get("variables") if isinstance(trigger.get("variables"), dict) else {}
    if "Schedule" in trigger.get("type", ""):
        return str(variables.get("date", ""))
    return one_line(str(variables.get("taskRunValue", variables.get("taskRunIteration", ""))), 40)


def describe_causes(causes: list[Json]) -> Iterator[str]:
    """Yields the root cause first, and then each caller up to the execution itself."""
    for place, cause in enumerate(reversed(causes)):
        task = task_name(cause.get("taskId", "the execution"), ", ".join(cause.get("values", ())) or None)
        where = f"{flow_of(cause)} {cause['executionId']}"
        if place:
            yield f"  called by {task} of {where}"
        else:
            error = f": {one_line(cause['error'], 1000)}" if "error" in cause else ""
            yield f"cause: {task} of {where} ended {cause['state']}{error}"


def describe(execution: Json, causes: list[Json]) -> Iterator[str]:
    execution_id, flow, state, started, took = row_of(execution)
    yield f"{state} {flow} {execution_id}" + (f" in {took}" if took else "")
    yield f"started {started}, revision {execution['flowRevision']}"
    yield from describe_causes(causes)
    if not causes and (reason := execution.get("reason")):
        yield f"reason: {reason}"
    if successor := execution.get("supersededBy"):
        yield f"superseded by: {successor}"
    if priority := execution.get("priority"):
        yield f"priority: {priority}"
    for word, key in execution.get("keys", {}).items():
        yield f"key of {word}: {one_line(key, 200)}"
    for label in execution.get("labels", ()):
        if not label["key"].startswith("system."):
            yield f"label {label['key']}: {one_line(label['value'], 200)}"
    for kind in ("input", "output"):
        for name, value in (execution.get(f"{kind}s") or {}).items():
            yield f"{kind} {name}: {one_line(to_text(value), 200)}"
    runs = execution.get("taskRunList", [])
    children = defaultdict[str | None, list[Json]](list)
    for run in runs[:TASK_RUNS_SHOWN]:  # A parent always comes before its children.
        children[run.get("parentTaskRunId")].append(run)
    yield from _task_runs(children, None, "  ")
    if len(runs) > TASK_RUNS_SHOWN:
        yield f"  … and {len(runs) - TASK_RUNS_SHOWN:,} more task runs, which --json has"


def _task_runs(
    children: defaultdict[str | None, list[Json]], parent: str | None, indent: str
) -> Iterator[str]:
    for run in children[parent]:
        name, state = task_name(run["taskId"], run.get("value")), run["state"]
        words = [name, state["current"], _took(state), one_line(run.get("error", ""), 200)]
        yield indent + "  ".join(filter(None, words))
        yield from _task_runs(children, run["id"], f"{indent}  ")


def _took(state: Json) -> str:
    return span(millis_of(state["endDate"]) - millis_of(state["startDate"])) if "endDate" in state else ""


def local_date(date: str) -> str:
    return f"{datetime.fromisoformat(date).astimezone():%Y-%m-%d %H:%M:%S}"
