"""Rows, in the form of Kestra's API."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

from streams.engine.ids import task_run_id
from streams.engine.records import events
from streams.engine.records.rows import Execution, TaskRun
from streams.engine.records.states import FINAL, State, Transition
from streams.engine.times import iso_date, iso_duration
from streams.flow.vault import quoted

_AT_REST = FINAL | {State.PAUSED}


def execution_view(
    head: Execution, runs: Iterable[TaskRun] = (), flow_variables: Mapping[str, Any] | None = None
) -> events.ExecutionView:
    return events.ExecutionView(
        id=head.id,
        tenant_id=head.tenant,
        namespace=head.namespace,
        flow_id=head.flow_id,
        flow_revision=head.revision,
        state=state_view(head.history),
        labels=[events.Label(key=key, value=quoted(value)) for key, value in head.labels.items()],
        original_id=head.original_id or head.id,
        metadata=events.Metadata(
            attempt_number=head.attempt_number,
            original_created_date=iso_date(head.original_created or head.history[0].at),
        ),
        deleted=False,
        task_run_list=[task_run_view(head, run) for run in sorted(runs, key=attrgetter("number"))],
        inputs=head.inputs or None,
        outputs=head.outputs or None,
        variables=(flow_variables or None) if head.variables is None else head.variables,
        trigger=head.trigger,
        parent_id=head.parent_id,
        schedule_date=None if head.schedule_date is None else iso_date(head.schedule_date),
        reason=head.reason,
        actor=head.actor,
        priority=head.priority,
        keys=head.keys,
        superseded_by=head.superseded_by,
    )


def task_run_view(head: Execution, run: TaskRun) -> events.TaskRunView:
    return events.TaskRunView(
        id=task_run_id(head.id, run.number),
        execution_id=head.id,
        namespace=head.namespace,
        flow_id=head.flow_id,
        task_id=run.task_id,
        state=state_view(run.history),
        outputs=run.outputs,
        parent_task_run_id=task_run_id(head.id, run.parent_number) if run.parent_number else None,
        value=run.value,
        iteration=run.iteration,
        attempts=[
            events.AttemptView(state=state_view(each.history), worker_id=each.worker, log_file=each.log_file)
            for each in run.attempts
        ],
        deliveries=run.deliveries,
        redeliveries=[
            events.RedeliveryView(
                date=iso_date(each.at), worker_id=each.worker, cause=each.cause, attaches=each.attaches
            )
            for each in run.redeliveries
        ],
        approval=run.approval,
        error=run.error,
    )


def log_line_of(
    head: Execution, source: str, number: int, at: int, level: str, message: str
) -> events.LogLine:
    return events.LogLine(
        tenant=head.tenant,
        namespace=head.namespace,
        flow_id=head.flow_id,
        execution_id=head.id,
        source=source,
        line=number,
        at=at,
        level=level,
        message=message,
    )


@lru_cache(maxsize=1024)  # A step moves many task runs at one time.
def _history_view(state: State, at: int) -> events.HistoryView:
    return events.HistoryView(state=state, date=iso_date(at))


def state_view(history: list[Transition]) -> events.StateView:
    first, last = history[0], history[-1]
    view = events.StateView(
        current=last.state,
        histories=[_history_view(entry.state, entry.at) for entry in history],
        start_date=iso_date(first.at),
    )
    if last.state in _AT_REST:
        view.end_date = iso_date(last.at)
        view.duration = iso_duration(last.at - first.at)
    return view
