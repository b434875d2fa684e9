"""The failure that decided how an execution ended. The API, the page, the CLI and alerts share it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from streams.engine.records.base import Part, flow_key
from streams.engine.records.events import ExecutionView, TaskRunView
from streams.engine.records.rows import Execution
from streams.engine.records.states import FINAL, State
from streams.flow.model import Flow, Kind
from streams.flow.problems import FlowError
from streams.history import Filter, History
from streams.installation import Installation

BATCHES_MAX = 1000  # how many of an execution's children are searched for a ForEachItem's batch


class Cause(Part, kw_only=True):
    """What decided one execution's state. It has no task if the engine ended it, as for an SLA."""

    namespace: str
    flow_id: str
    execution_id: str
    state: State
    task_id: str | None = None
    task_run_id: str | None = None
    values: list[str] = []  # noqa: RUF012  (the values of the enclosing loops, outermost first)
    error: str | None = None


def causes_of(
    installation: Installation,
    execution: ExecutionView,
    find: Callable[[str], ExecutionView | None],
    find_batch: Callable[[TaskRunView], str | None],
    top: str = "",
) -> list[Cause]:
    """Returns the execution's cause, then that of the subflow which it names, and so on to the root.

    `find` gets an execution by its id. `find_batch` is `first_batch`, on the caller's history.
    If the execution is a Loop's pass, `top` is the task that stands for it.
    """
    causes: list[Cause] = []
    current: ExecutionView | None = execution
    while current and current.state.current in FINAL - {State.SUCCESS}:
        flow = _flow_of(installation, current)
        path = _deciding_path(flow, current, "" if causes else top) if flow else []
        if current.reason and not (path and path[-1].error):
            return [*causes, _cause(current, (), current.reason)]
        if not (flow and path):
            break
        run = path[-1]
        causes.append(_cause(current, path, run.error))
        kind, outputs = flow.task(run.task_id).kind, run.outputs if isinstance(run.outputs, dict) else {}
        child_id = outputs.get("executionId") if kind is Kind.SUBFLOW else None
        child_id = find_batch(run) if kind is Kind.BATCH_SUBFLOWS else child_id
        current = find(child_id) if child_id else None
        if current and current.state.current not in _leading_to(run.state.current):
            break  # The child has been restarted since, or the task run ended for a reason of its own.
    return causes


def first_batch(history: History, tenant: str, run: TaskRunView) -> str | None:
    """The id of the first child of a ForEachItem to end as the task run did."""
    filters = [
        Filter("triggerExecutionId", "EQUALS", run.execution_id),
        Filter("state", "IN", [state.value for state in _leading_to(run.state.current)]),
    ]
    children = history.search(tenant, filters, "state.endDate:asc", 1, BATCHES_MAX, with_runs=False).results
    return first_batch_among((head for head, _ in children), run)


def first_batch_among(heads: Iterable[Execution], run: TaskRunView) -> str | None:
    """Does what `first_batch` does, among `heads`, which are in the order in which they ended."""
    for head in heads:
        variables = head.trigger.variables if head.trigger else None
        is_own = isinstance(variables, dict) and variables.get("taskRunId") == run.id
        if is_own and head.state in _leading_to(run.state.current):
            return head.id
    return None


def _deciding_path(flow: Flow, execution: ExecutionView, top: str) -> list[TaskRunView]:
    """Returns the task runs from the top down to the cause. Handlers and allowed failures are no cause."""
    families = defaultdict[str | None, list[TaskRunView]](list)
    for each in execution.task_run_list:
        families[each.parent_task_run_id].append(each)
    states = _leading_to(execution.state.current)

    def below(parent: TaskRunView | None) -> list[TaskRunView]:
        task = flow.task(parent.task_id if parent else top)
        main = {each.id for tasks in (task.tasks, *task.cases.values()) for each in tasks}
        paths = (
            [run] if run.error else [run, *below(run)]
            for run in families[parent.id if parent else None]
            if run.task_id in main and run.state.current in states
        )
        return min(paths, key=rank, default=[])

    def rank(path: list[TaskRunView]) -> tuple[bool, str]:
        """Prefers an explained path, then the first to end. A run that was cut short has no error."""
        is_explained = bool(path[-1].error) or flow.task(path[-1].task_id).kind is Kind.BATCH_SUBFLOWS
        return not is_explained, path[0].state.end_date or ""

    return below(None)


def _leading_to(state: State) -> set[State]:
    return {state, State.FAILED} if state is State.WARNING else {state}


def _cause(execution: ExecutionView, path: Sequence[TaskRunView], error: str | None) -> Cause:
    return Cause(
        namespace=execution.namespace,
        flow_id=execution.flow_id,
        execution_id=execution.id,
        state=(path[-1] if path else execution).state.current,
        task_id=path[-1].task_id if path else None,
        task_run_id=path[-1].id if path else None,
        values=[run.value for run in path if run.value is not None],
        error=error,
    )


def _flow_of(installation: Installation, execution: ExecutionView) -> Flow | None:
    catalog, number = installation.catalog, execution.flow_revision
    key = flow_key(execution.tenant_id, execution.namespace, execution.flow_id)
    revision = catalog.revision(key, number, catalog.offset)
    if revision := revision or catalog.revision(key, number, installation.mirror.current()):
        with suppress(FlowError):
            return catalog.compile(revision)
    return None
