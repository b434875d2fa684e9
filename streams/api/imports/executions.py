"""Turns the executions that Kestra has ended into records for history.

No executor sees them and no state change is announced, so they run nothing and fire no trigger.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta

from streams import exact_json
from streams.api.errors import ApiError
from streams.engine.ids import task_run_id
from streams.engine.journal import REVIVE_BYTES
from streams.engine.records.base import Part
from streams.engine.records.commands import ExecutionId
from streams.engine.records.events import Journal, Label
from streams.engine.records.jobs import Name
from streams.engine.records.rows import Attempt, Execution, Origin, Stage, TaskRun
from streams.engine.records.states import FINAL, HISTORY_MAX, State, Transition
from streams.engine.times import to_millis
from streams.engine.views import log_line_of
from streams.flow.vault import quoted
from streams.installation import Installation
from streams.runtime.log import Record

IMPORTED_LABEL = "system.importedFrom"
LINE_CHARACTERS_MAX = 20_000

Moment = Annotated[datetime, Meta(tz=True)]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Values = dict[str, Any] | None


class KestraChange(Part, kw_only=True):
    state: str
    date: Moment


class KestraState(Part, kw_only=True):
    histories: list[KestraChange]


class KestraAttempt(Part, kw_only=True):
    state: KestraState
    worker_id: str | None = None


class KestraRun(Part, kw_only=True):
    id: str
    task_id: str
    state: KestraState
    parent_task_run_id: str | None = None
    value: str | None = None
    iteration: Count | None = None
    outputs: Values = None
    attempts: list[KestraAttempt] | None = None


class KestraLine(Part, kw_only=True):
    timestamp: Moment
    level: str
    message: str | None = None
    task_id: str | None = None
    task_run_id: str | None = None
    attempt_number: Count | None = None


class KestraTrigger(Part, kw_only=True):
    id: str
    type: str
    variables: Values = None


class KestraExecution(Part, kw_only=True):
    """An execution as Kestra 1.3 gives it, with its log beside it."""

    id: ExecutionId
    flow_id: Name
    flow_revision: Count
    state: KestraState
    task_run_list: list[KestraRun] | None = None
    inputs: Values = None
    outputs: Values = None
    variables: Values = None
    labels: list[Label] | None = None
    trigger: KestraTrigger | None = None
    parent_id: ExecutionId | None = None
    original_id: ExecutionId | None = None
    logs: list[KestraLine] = []  # noqa: RUF012


def records_of(
    installation: Installation, tenant: str, namespace: str, given: list[KestraExecution]
) -> Iterator[Record]:
    """Each head comes after the rest of its execution, so one that history has is whole."""
    codec, rows_by_partition = installation.codec, dict[int, dict[str, bytes]]()
    for execution in given:
        head, runs = _rows_of(installation, tenant, namespace, execution)
        ids = {name: task_run_id(head.id, run.number) for name, run in runs.items()}
        for number, each in enumerate(execution.logs):
            run_id, message = ids.get(each.task_run_id or ""), (each.message or "")[:LINE_CHARACTERS_MAX]
            line = log_line_of(
                head, run_id or head.id, number, to_millis(each.timestamp), each.level, quoted(message)
            )
            line.task_id, line.task_run_id, line.attempt = each.task_id, run_id, each.attempt_number or 0
            yield codec.encode(line, [])
        rows = rows_by_partition.setdefault(codec.partition("execution-journal", head.id), {})
        rows |= {f"{head.id}/r{run.path}": exact_json.encode(run) for run in runs.values()}
        rows[head.id] = exact_json.encode(head)
    for partition, rows in rows_by_partition.items():
        for piece in _pieces(rows):
            record = codec.encode(Journal(partition=partition, rows=piece), [])
            record.partition = partition
            yield record


def _rows_of(
    installation: Installation, tenant: str, namespace: str, given: KestraExecution
) -> tuple[Execution, dict[str, TaskRun]]:
    """Returns the head, and the task runs by Kestra's ids."""
    vault = installation.vault(tenant, (namespace, given.flow_id, given.id))

    def packed(values: Values) -> Any:
        return vault.fit(quoted(values))

    history, trigger = _history(given.id, given.state), given.trigger
    if history[-1].state not in FINAL:
        raise ApiError(422, f"The execution {given.id} has not ended")
    origin = (
        Origin(id=trigger.id, type=trigger.type, variables=packed(trigger.variables)) if trigger else None
    )
    numbers = {run.id: number for number, run in enumerate(given.task_run_list or (), 1)}
    runs = {
        run.id: TaskRun(
            path=f"/{numbers[run.id]}",
            number=numbers[run.id],
            task_id=run.task_id,
            history=_history(given.id, run.state),
            parent_number=numbers.get(run.parent_task_run_id or "", 0),
            attempts=[
                Attempt(history=_history(given.id, each.state), worker=each.worker_id)
                for each in (run.attempts or [])[-HISTORY_MAX:]
            ],
            attempt_count=len(run.attempts or ()),
            value=quoted(run.value),
            iteration=run.iteration,
            outputs=packed(run.outputs),
        )
        for run in given.task_run_list or ()
    }
    head = Execution(
        id=given.id,
        tenant=tenant,
        namespace=namespace,
        flow_id=given.flow_id,
        revision=given.flow_revision,
        history=history,
        stage=Stage.OVER,
        clock=history[-1].at,
        catalog=0,
        sequence=1,
        inputs=packed(given.inputs),
        outputs=packed(given.outputs),
        variables=packed(given.variables),
        labels={each.key: each.value for each in given.labels or ()} | {IMPORTED_LABEL: "kestra"},
        trigger=origin,
        parent_id=given.parent_id,
        original_id=given.original_id,
        run_count=len(runs),
    )
    return head, runs


def _history(execution_id: str, state: KestraState) -> list[Transition]:
    """Leaves out the states that only Kestra has, such as BREAKPOINT, and the middle of a long history."""
    known = [each for each in state.histories if each.state in State.__members__]
    if not known or min(each.date.year for each in known) <= 1970:
        raise ApiError(422, f"The execution {execution_id} has a part with no state, or a date before 1971")
    del known[HISTORY_MAX // 2 : -HISTORY_MAX // 2]
    return [Transition(state=State(each.state), at=to_millis(each.date)) for each in known]


def _pieces(rows: dict[str, bytes]) -> Iterator[dict[str, bytes | None]]:
    piece, size = dict[str, bytes | None](), 0
    for key, row in rows.items():
        if piece and size + len(key) + len(row) > REVIVE_BYTES // 2:
            yield piece
            piece, size = {}, 0
        piece[key], size = row, size + len(key) + len(row)
    yield piece
