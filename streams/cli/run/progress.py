"""What a run shows while it goes on: nothing but notices, or plain lines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import click

from streams.cli.printing import event_line, span, task_name
from streams.engine.ids import task_run_id
from streams.engine.records.events import LogLine
from streams.engine.records.rows import Execution, Stage, TaskRun
from streams.engine.records.states import FINAL, State
from streams.engine.times import iso_date
from streams.flow.vault import masked_if_sealed
from streams.terminal import harmless

Rows = Sequence[tuple[str, Execution | TaskRun]]  # each with its execution's id


class Progress:
    shows_rows = False

    def show(self, rows: Rows, lines: Sequence[LogLine]) -> None:
        """Is called on every turn, even with nothing new."""

    def notice(self, text: str) -> None:
        click.echo(harmless(text), err=True)

    def suspended(self) -> AbstractContextManager[object]:
        """Frees the terminal for a prompt."""
        return nullcontext()

    def close(self) -> None:
        pass


class PlainLines(Progress):
    """Prints each line of the log, and a line for each new state."""

    shows_rows = True

    def __init__(self, flow_id: str) -> None:
        self._flow_id = flow_id  # The tasks of any other flow are shown with that flow's id.
        self._flows: dict[str, str] = {}  # the flow's id for each execution that is not over
        self._shown: dict[tuple[str, int], State] = {}  # An execution's own state has the number 0.

    def show(self, rows: Rows, lines: Sequence[LogLine]) -> None:
        if text := "\n".join(self._merged(rows, lines)):
            click.echo(text)

    def _merged(self, rows: Rows, lines: Sequence[LogLine]) -> Iterator[str]:
        """One step can do many tasks in one millisecond, so a line goes before its task run's state."""
        heads = [row for _, row in rows if isinstance(row, Execution)]
        self._flows.update((head.id, head.flow_id) for head in heads)
        changed = {task_run_id(owner, row.number) for owner, row in rows if isinstance(row, TaskRun)}
        logged = defaultdict[str | None, list[str]](list)
        for line in lines:
            subject = self._subject(line.flow_id, line.task_id)
            text = event_line(line.at, line.level, subject, line.message)
            logged[line.task_run_id if line.task_run_id in changed else None].append(text)
        yield from logged.pop(None, ())
        for owner, row in rows:
            if isinstance(row, TaskRun):
                yield from logged.pop(task_run_id(owner, row.number), ())
                yield from self._task_run(owner, row)
            else:
                yield from self._head(row)
        for head in heads:
            if head.is_over:
                self._flows.pop(head.id, None)

    def _task_run(self, owner: str, run: TaskRun) -> Iterator[str]:
        is_new = self._is_new_state((owner, run.number), run.state, run.is_final)
        if is_new and run.state not in (State.CREATED, State.SUBMITTED):
            subject = self._subject(
                self._flows.get(owner), task_name(run.task_id, masked_if_sealed(run.value))
            )
            yield event_line(run.history[-1].at, run.state, subject, run.error if run.is_final else None)

    def _head(self, head: Execution) -> Iterator[str]:
        if head.state in FINAL and not head.is_over:
            return  # Its last line follows `afterExecution`.
        if self._is_new_state((head.id, 0), head.state, head.is_over):
            subject = f"{head.namespace}.{head.flow_id} {head.id}"
            if head.is_over:
                subject += f" in {span(head.history[-1].at - head.history[0].at)}"
            yield event_line(head.history[-1].at, head.state, subject, note_on(head))

    def _is_new_state(self, key: tuple[str, int], state: State, has_ended: bool) -> bool:
        is_new = self._shown.pop(key, None) is not state
        if not has_ended:
            self._shown[key] = state
        return is_new

    def _subject(self, flow_id: str | None, task: str | None) -> str:
        if task is None:
            return flow_id or ""
        return task if flow_id in (None, self._flow_id) else f"{flow_id}/{task}"


def note_on(head: Execution) -> str | None:
    if head.stage is Stage.SCHEDULED and head.schedule_date:
        return f"starts at {iso_date(head.schedule_date)[:19]}Z"
    return head.reason
