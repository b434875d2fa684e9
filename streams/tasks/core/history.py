"""`log.Fetch`, `log.PurgeLogs`, `execution.Count` and `execution.PurgeExecutions`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

import msgspec

from streams.flow.model import State
from streams.tasks import Context, Inline, TaskError, Unrendered, task
from streams.tasks.core.scopes import Range
from streams.tasks.history import Level, Parts
from streams.tasks.plugin import Narrowing

_CORE = "io.kestra.plugin.core."
_BATCHES = {"batchSize": "the size of a batch is fixed"}


class CountedFlow(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    namespace: str
    flow_id: str


@task(_CORE + "execution.Count", aliases=["io.kestra.core.tasks.executions.Counts"])
def count_executions(
    context: Context,
    *,
    expression: Annotated[str, Unrendered],
    start_date: datetime,
    end_date: datetime | None = None,
    flows: Sequence[CountedFlow] = (),
    namespaces: Sequence[str] = (),
    states: Sequence[State] = (),
) -> dict[str, Any]:
    """Counts the executions of each flow and namespace, and outputs the counts that pass `expression`."""
    subjects = [*((each.namespace, each.flow_id) for each in flows), *((each, None) for each in namespaces)]
    if not subjects:
        raise TaskError("give `flows` or `namespaces`")
    results, total = [], 0
    for namespace, flow_id in dict.fromkeys(subjects):
        count = context.history.count(namespace, flow_id, states, start_date, end_date)
        if context.render(expression, {"count": count}).strip() == "true":
            results.append(
                {"namespace": namespace, **({"flowId": flow_id} if flow_id else {}), "count": count}
            )
            total += count
    return {"results": results, "total": total}


@task(_CORE + "log.Fetch", aliases=["io.kestra.core.tasks.log.Fetch"])
def fetch(
    context: Context,
    *,
    execution_id: str | None = None,
    namespace: str | None = None,
    flow_id: str | None = None,
    tasks_id: Sequence[str] = (),
    level: Level = "INFO",
) -> dict[str, Any]:
    """Stores the log of an execution, by default this one, as an Ion file."""
    from streams.pebble import to_ion

    execution_id = execution_id or context.identity.execution_id
    if execution_id != context.identity.execution_id or namespace or flow_id:
        found = context.history.execution(execution_id)
        if not found or namespace not in (None, found["namespace"]) or flow_id not in (None, found["flowId"]):
            where = " of that namespace and flow" if found else ""
            raise TaskError(f"there is no execution {execution_id}{where}")
    size = 0
    with context.create(uri := context.new_uri(".ion")) as file:
        for task_id in tasks_id or (None,):
            for line in context.history.logs(execution_id, level=level, task_id=task_id):
                file.write(f"{to_ion(line)}\n".encode())
                size += 1
    return {"uri": uri, "size": size}


@task(_CORE + "log.PurgeLogs", ignored=_BATCHES)
def purge_logs(
    context: Context,
    *,
    within: Annotated[Range, Inline],
    log_levels: Annotated[Sequence[Level], Narrowing] = (),
    execution_id: Annotated[str | None, Narrowing] = None,
    purge_execution_logs: bool = True,
    purge_non_execution_logs: bool = True,
) -> dict[str, int]:
    """Removes the log lines written by `endDate`. History has none but those of executions."""
    count = (
        context.history.purge_logs(within.scope(), log_levels, execution_id) if purge_execution_logs else 0
    )
    parts = {"executionLogsCount": count, "nonExecutionLogsCount": 0}
    return {"count": count} | (parts if context.identity.dialect == "2.0" else {})


@task(
    _CORE + "execution.PurgeExecutions",
    aliases=[_CORE + "storage.Purge", "io.kestra.core.tasks.storages.Purge"],
    ignored=_BATCHES,
)
def purge_executions(
    context: Context,
    *,
    within: Annotated[Range, Inline],
    states: Annotated[Sequence[State], Narrowing] = (),
    purge_execution: bool = True,
    purge_log: bool = True,
    purge_metric: bool = True,
    purge_storage: bool = True,
) -> dict[str, int]:
    """Removes the executions that had ended by `endDate`, with their logs, metrics and files."""
    parts = Parts(purge_execution, purge_log, purge_metric, purge_storage)
    purged = context.history.purge_executions(within.scope(), states, parts)
    return {
        "executionsCount": purged.executions,
        "logsCount": purged.lines,
        "metricsCount": purged.metrics,
        "storagesCount": purged.files,
    }
