"""Follows a run to its end, through retries, pauses and Ctrl-C."""

import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import click

from streams.cli.errors import BadUse
from streams.cli.run.events import EventWait, event_body, event_waits, need_an_event
from streams.cli.run.progress import Progress
from streams.cli.run.session import Session
from streams.engine.ids import task_run_id
from streams.engine.journal import decode_row
from streams.engine.records.base import flow_key
from streams.engine.records.commands import Describe, Kill, Resume
from streams.engine.records.events import ExecutionView, Reply, Wait
from streams.engine.records.mailboxes import SendEvent
from streams.engine.records.rows import Execution, TaskRun
from streams.engine.records.states import State
from streams.engine.times import iso_date
from streams.flow.model import Input
from streams.pebble import to_text
from streams.server.lifetime import Signals
from streams.terminal import harmless

TURN_SECONDS = 0.05
QUIET_SECONDS = 0.2  # After this long without a change, it asks what the run waits for.
ASK_AGAIN_SECONDS = 2
EXECUTIONS_ASKED_MAX = 20
LONG_PAUSE_SECONDS = 60


class Follower:
    def __init__(self, session: Session, progress: Progress, signals: Signals) -> None:
        self.gave_up = False
        self._session = session
        self._progress = progress
        self._signals = signals
        self._killed: set[str] = set()
        self._unserved: set[str | None] = set()  # task runs that had no worker when last asked
        self._said: set[str] = set()
        self._announced: set[tuple[str, str | None]] = set()  # the flows and tasks that wait for events
        self._steps: dict[str, int] = {}  # how far each execution had come when last asked
        self._ask_at = 0.0

    def follow(self, execution_id: str) -> str:
        """Returns the id of the last execution: this one, or one that has retried it."""
        session = self._session
        while True:
            self._show(session.wait(TURN_SECONDS))
            head = session.watcher.heads.get(execution_id)
            if head and head.is_over and head.successor:
                session.expect(execution_id := head.successor)
            elif head and head.is_over and not session.has_work():
                self._progress.show([], session.watcher.last_lines())
                return execution_id
            elif self._signals.count or self.gave_up:
                self._kill_all()
            elif time.monotonic() > self._ask_at:
                self._handle_waits(execution_id)
                self._ask_at = time.monotonic() + ASK_AGAIN_SECONDS

    def _show(self, changes: list[tuple[str, Execution | bytes]]) -> None:
        watcher = self._session.watcher
        rows: list[tuple[str, Execution | TaskRun]] = []
        for execution_id, change in changes if self._progress.shows_rows else ():
            row = decode_row(change) if isinstance(change, bytes) else change
            if isinstance(row, TaskRun) and row.error:
                row.error = watcher.reveal(row.error)
            rows.append((execution_id, row))
        if changes:
            self._ask_at = time.monotonic() + QUIET_SECONDS
        self._progress.show(rows, watcher.lines())

    def _kill_all(self) -> None:
        if not self._killed and not self.gave_up:
            self._progress.notice("Killing the execution. Press Ctrl-C again to leave at once.")
        self.gave_up = True
        heads = self._session.watcher.heads.values()
        if living := [head.id for head in heads if not head.is_over and head.id not in self._killed]:
            self._killed.update(living)
            self._session.client.send([Kill(execution_id=each) for each in living])

    def _handle_waits(self, execution_id: str) -> None:
        unserved: set[str | None] = set()
        replies = []
        for reply, execution in self._waiting(execution_id):
            replies.append(reply)
            pauses = [wait for wait in reply.waits if wait.kind == "person" and wait.task_id]
            if pauses and not any(wait.until for wait in pauses):
                # A resume ends the pause that began first.
                order = {run.id: place for place, run in enumerate(execution.task_run_list)}
                self._resume(execution, min(pauses, key=lambda wait: order.get(wait.task_run_id or "", 0)))
                return
            for wait in pauses:
                self._announce_long_pause(wait)
            running = {run.id for run in execution.task_run_list if run.state.current is State.RUNNING}
            for wait in reply.waits:
                if wait.kind == "worker" and wait.name and wait.task_run_id not in running:
                    unserved.add(wait.task_run_id)
                    self._announce_missing_worker(wait)
        self._unserved = unserved
        self._handle_events(replies, execution_id)

    def _handle_events(self, replies: list[Reply], execution_id: str) -> None:
        """A wait counts only from the second look, since its event may have been on its way at the first."""
        session, waits = self._session, event_waits(replies)
        steps = {reply.execution.id: reply.sequence for reply in replies if reply.execution}
        earlier, self._steps = self._steps, steps
        for each in waits:
            task = each.execution.flow_id, each.wait.task_id
            if task not in self._announced and earlier.get(each.execution.id) == steps[each.execution.id]:
                self._announced.add(task)
                self._progress.notice(f"{each}. {each.advice(in_memory=session.in_memory)}")
        is_still = steps == earlier and steps.keys() == set(session.possibly_stuck(execution_id))
        if not (waits and session.in_memory and is_still and need_an_event(replies)):
            return
        if sys.stdin.isatty():
            self._ask_for_event(waits[0])
        elif not any(each.wait.until for each in waits):
            self._progress.notice(
                "Nothing can send it, and there is no terminal at which to ask. Killing it."
            )
            self.gave_up = True

    def _ask_for_event(self, awaited: EventWait) -> None:
        session, (execution, wait) = self._session, awaited
        try:
            with self._progress.suspended(), self._signals.interrupting():
                question = harmless(f"The body of `{wait.name}` for `{awaited.key}`, as JSON")
                body = click.prompt(question, default="null", value_proc=_typed_body, err=True)
        except (click.Abort, KeyboardInterrupt):
            self.gave_up = True
            return
        for run in session.watcher.runs(execution.id):
            if run.awaits and task_run_id(execution.id, run.number) == wait.task_run_id:
                # The key that is shown may be sealed or cut short, so the mailbox's digest names it.
                name, key, digest = run.awaits.name, run.awaits.key, run.awaits.mailbox.rpartition("#")[2]
                event = SendEvent(
                    namespace=execution.namespace, name=name, event_key=key, digest=digest, body=body
                )
                session.client.ask(event)

    def _waiting(self, execution_id: str) -> Iterator[tuple[Reply, ExecutionView]]:
        queue = deque(self._session.possibly_stuck(execution_id))
        known = set(queue)
        for _ in range(EXECUTIONS_ASKED_MAX):
            if not queue:
                return
            reply = self._session.client.ask(Describe(execution_id=queue.popleft(), why=True))
            if reply.execution:
                yield reply, reply.execution
                children = [wait.name for wait in reply.waits if wait.kind == "child" and wait.name]
                queue += (each for each in children if each not in known)
                known.update(children)

    def _announce_long_pause(self, pause: Wait) -> None:
        if pause.until and pause.until > 1000 * (time.time() + LONG_PAUSE_SECONDS):
            self._say_once(
                f"`{pause.task_id}` is paused until {iso_date(pause.until)}. "
                "To resume it sooner, run the flow under `headrace dev`."
            )

    def _announce_missing_worker(self, wait: Wait) -> None:
        if wait.task_run_id in self._unserved:
            self._say_once(
                f"`{wait.task_id}` waits for a free worker of the group `{wait.name}`. "
                f"To add one: headrace serve worker --worker-group {wait.name}"
            )

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._progress.notice(text)

    def _resume(self, execution: ExecutionView, pause: Wait) -> None:
        paused = f"{execution.namespace}.{execution.flow_id} is paused at `{pause.task_id}`"
        if not sys.stdin.isatty():
            self._progress.notice(f"{paused}, and there is no terminal at which to resume it. Killing it.")
            self.gave_up = True
            return
        declared = self._resume_inputs(execution, pause.task_id or "")
        try:
            with self._progress.suspended(), self._signals.interrupting():
                click.confirm(f"{paused}. Resume it?", default=True, abort=True, err=True)
                while refusal := self._try_resume(execution, declared):
                    click.echo(harmless(refusal), err=True)
        except (click.Abort, KeyboardInterrupt):
            self.gave_up = True

    def _try_resume(self, execution: ExecutionView, declared: tuple[Input, ...]) -> str | None:
        """Asks for the inputs and resumes. Returns what is wrong with the answers, if anything."""
        session = self._session
        answers = {each.id: answer for each in declared if (answer := _prompt(each))}
        try:
            inputs = session.pack((execution.namespace, execution.flow_id, execution.id), declared, answers)
        except BadUse as error:
            return error.message
        reply = session.client.ask(Resume(execution_id=execution.id, inputs=inputs))
        return session.watcher.reveal(reply.message) if reply.verdict == "invalid" and declared else None

    def _resume_inputs(self, execution: ExecutionView, task_id: str) -> tuple[Input, ...]:
        installation = self._session.installation
        key = flow_key(execution.tenant_id, execution.namespace, execution.flow_id)
        revision = installation.catalog.revision(key, execution.flow_revision, installation.mirror.current())
        return installation.catalog.compile(revision).task(task_id).on_resume if revision else ()


def _typed_body(text: str) -> Any:
    try:
        return event_body(text)
    except BadUse as error:
        raise click.UsageError(error.message) from None  # The prompt then asks again.


def _prompt(declared: Input) -> str:
    """An empty answer leaves the input to its default."""
    is_secret = declared.type == "SECRET"
    hint = ", ".join(map(to_text, declared.properties.get("values", ()))) or declared.type
    default = "" if declared.defaults is None or is_secret else f" [{to_text(declared.defaults)}]"
    question = harmless(f"{declared.id} ({hint}){default}")
    return str(click.prompt(question, default="", show_default=False, hide_input=is_secret, err=True))
