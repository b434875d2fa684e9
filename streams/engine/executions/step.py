"""One command's turn with one execution: what the rules read, change and send."""

from collections import deque
from collections.abc import Callable
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeVar

from msgspec.structs import replace

from streams.engine.context import RuleContext
from streams.engine.effects import CancelTimer, Count, Effect, Refused, SetTimer
from streams.engine.executions.places import Place, Places, places_of
from streams.engine.executions.runs import Runs
from streams.engine.executions.work import Planned, Work
from streams.engine.ids import task_run_id
from streams.engine.records.base import Row
from streams.engine.records.commands import JobEnded, Wake
from streams.engine.records.events import LEVELS, ExecutionView, Reply, StateChange
from streams.engine.records.gates import ReleaseSlot
from streams.engine.records.mailboxes import StopAwaiting
from streams.engine.records.rows import Booking, Execution, Gate, PausedRun, PoolSlot, TaskRun
from streams.engine.records.states import FINAL, State, record
from streams.engine.views import execution_view, log_line_of
from streams.flow.model import Flow, Task
from streams.flow.vault import VALUE_BYTES_MAX, size_of

T = TypeVar("T")
R = TypeVar("R")

PAGE_ROWS = 200
BYTES_PER_BUDGET_UNIT = 500  # This many bytes cost one unit of the budget, so a step writes about a megabyte.
# A state change lists the task runs while they weigh less than this.
WEIGHT_MAX = 100_000
RUN_WEIGHT, MOVE_WEIGHT = 500, 120

_STATE_CHANGE = Count("state_changes")
_COUNTED = frozenset({State.FAILED, State.PAUSED, State.RETRYING})


class Step:
    planned: Planned  # The work that is being done.

    def __init__(self, context: RuleContext, head: Execution) -> None:
        self.context = context
        self.head = head
        self.rows = context.rows
        self.is_first_level = context.is_first_level  # Looking it up each time would cost 2% of a step.
        self.now = max(context.now, head.clock)
        self.effects: list[Effect] = []
        self.changed: dict[str, Row | None] = {}  # The rows that history must hear of.
        self.runs = Runs(context.rows, head, self.changed)
        self.agenda: deque[Planned] = deque()
        self.spent = 0
        self.was_indexed = head.is_indexed
        self.result: JobEnded | None = None  # The result of the job that this work booked last time.
        self.delivery = 1
        self.chained: JobEnded | None = None  # A result whose worker has gone on, to a task not yet reached.
        self.last_took = 0  # How long the task took whose result this step takes.
        self.is_news = True  # Whether history should hear of this step.
        self.is_gone = False  # Whether the head has been removed.
        self.trusts_flow = True  # A step that gives up must not load the flow, which may be the trouble.

    @cached_property
    def flow(self) -> Flow:
        head, context = self.head, self.context
        if (revision := context.catalog.revision(head.flow_key, head.revision, context.as_of)) is None:
            raise LookupError(f"the catalog has no revision {head.revision} of {head.flow_key}")
        return context.compile(revision)

    @cached_property
    def places(self) -> Places:
        return places_of(self.flow)

    def place(self, run: TaskRun) -> Place:
        return self.places[run.task_id]

    def task(self, run: TaskRun) -> Task:
        return self.places[run.task_id].task

    def charge(self, value: T) -> T:
        """Counts the size of what the step will write against its budget."""
        self.charge_bytes(size_of(value))
        return value

    def charge_bytes(self, size: int) -> None:
        if size >= BYTES_PER_BUDGET_UNIT and not self.is_first_level:
            self.spent += size // BYTES_PER_BUDGET_UNIT

    def later(self, work: Work, run: TaskRun | None = None) -> None:
        run = run or self.runs.root
        self.agenda.append(Planned(work, self.head.era, run.path, run.number))

    def next(self, work: Work, run: TaskRun | None = None) -> None:
        run = run or self.runs.root
        self.agenda.appendleft(Planned(work, self.head.era, run.path, run.number))

    def scan(self, prefix: str, kind: type[R]) -> tuple[list[tuple[str, R]], bool]:
        """Returns a page of rows, and whether it is the last. If it is not, this work is planned again."""
        return self._page(self.rows.scan(prefix, self.planned.cursor, PAGE_ROWS + 1, kind), itemgetter(0))

    def scan_keys(self, prefix: str) -> tuple[list[str], bool]:
        return self._page(self.rows.keys(prefix, self.planned.cursor, PAGE_ROWS + 1), str)

    def scan_descendants(self, run: TaskRun) -> tuple[list[TaskRun], bool]:
        """Returns a page of descendants, in which each comes after its parent."""
        page, is_last = self.scan(f"{self.runs.prefix}{run.path}/", TaskRun)
        return [each for _, each in page], is_last

    def _page(self, page: list[T], key_of: Callable[[T], str]) -> tuple[list[T], bool]:
        self.spent += len(page)
        if len(page) <= PAGE_ROWS:
            return page, True
        self.agenda.append(replace(self.planned, cursor=key_of(page.pop())))
        return page, False

    def keep(self, key: str, row: Row | None) -> None:
        """Writes a row that history keeps too."""
        self.rows.put(key, row)
        self.changed[key] = row

    def save(self, run: TaskRun) -> None:
        if run.path and self.changed.get(key := self.runs.prefix + run.path) is not run:
            self.keep(key, run)

    def add(self, run: TaskRun) -> None:
        self.head.weight += RUN_WEIGHT + len(run.value or "")
        self.spent += 1
        if run.history[-1].state in _COUNTED:
            self._count(run, 1)
        self.save(run)

    def remove(self, run: TaskRun) -> None:
        self.cancel_timer(run)
        self._cancel_deadline(run)
        self.release_slot(run)
        self._stop_awaiting(run)
        self._count(run, -1)
        self.keep(self.runs.prefix + run.path, None)

    def move(self, run: TaskRun, state: State, at: int | None = None) -> None:
        if (old := run.history[-1].state) is not state:
            if old in _COUNTED:
                self._count(run, -1)
            record(run.history, state, at or self.now)
            if state in _COUNTED:
                self._count(run, 1)
            self.head.weight += MOVE_WEIGHT
            if run.deadline and state in FINAL:
                self._cancel_deadline(run)
            if run.slot and state in FINAL:
                self.release_slot(run)
            if run.awaits:
                self._stop_awaiting(run)
        self.save(run)

    def release_slot(self, holder: TaskRun | Booking) -> None:
        slot, holder.slot = holder.slot, None
        self.pass_slot(slot, if_rate=False)

    def pass_slot(self, slot: PoolSlot | None, *, if_rate: bool = True) -> None:
        """Says that the task has really started, which is all that a pool with a rate waits to hear."""
        if slot:
            release = ReleaseSlot(flow=slot.pool, gate=Gate.POOL, execution_id=self.head.id, epoch=slot.epoch)
            release.task, release.if_rate = slot.task, if_rate
            self.effects.append(release)

    def set_outputs(self, run: TaskRun, outputs: Any) -> None:
        run.outputs = outputs
        if outputs and self.head.weight <= WEIGHT_MAX:
            self.head.weight += size_of(outputs)
        if self.place(run).in_loop and run.task_id not in self.head.looped:
            self.head.looped.append(run.task_id)
        self.save(run)

    def set_timer(self, run: TaskRun, delay: int) -> None:
        run.due = self.now + delay
        wake = Wake(execution_id=self.head.id, path=run.path, due=run.due)
        self.effects.append(SetTimer(run.due, task_run_id(self.head.id, run.number), wake))
        self.save(run)

    def cancel_timer(self, run: TaskRun) -> None:
        if run.due is not None:
            self.effects.append(CancelTimer(run.due, task_run_id(self.head.id, run.number)))
            run.due = None

    def deadline_name(self, run: TaskRun) -> str:
        return f"{task_run_id(self.head.id, run.number)}/deadline"

    def log(self, level: str, message: str, run: TaskRun | None = None) -> None:
        head = self.head
        run = run if run and run.path else None
        if run and LEVELS[level] < LEVELS[self.task(run).log_level]:
            return
        head.log_count += 1
        line = log_line_of(head, head.id, head.log_count, self.now, level, message)
        if run:
            line.task_id, line.task_run_id = run.task_id, task_run_id(head.id, run.number)
            line.attempt = max(0, run.attempt_count - 1)
        self.effects.append(line)
        self.charge_bytes(BYTES_PER_BUDGET_UNIT)  # A line's names and headers cost this, whatever its text.

    def change(self, state: State) -> ExecutionView | None:
        """Moves the execution itself, and tells the world."""
        if (old := self.head.state) is not state:
            record(self.head.history, state, self.now)
            return self.announce(old).execution
        return None

    def announce(self, old: State | None, view: ExecutionView | None = None) -> StateChange:
        head, context = self.head, self.context
        head.changes += 1
        if old and not head.is_listened_to:
            listeners = context.catalog.listeners(head.tenant, head.namespace, head.flow_id, context.as_of)
            head.is_listened_to = bool(listeners)
        change = StateChange(
            execution=view or self.view(),
            old_state=old,
            new_state=head.state,
            over=False,
            number=head.changes,
            epoch=head.epoch,
            at=self.now,
            truncated=self.is_truncated,
            depth=head.depth,
            descent=head.descent,
            trace=head.trace,
        )
        self.effects += change, _STATE_CHANGE
        return change

    def view(self) -> ExecutionView:
        runs = self.runs.all() if self.head.run_count and not self.is_truncated else ()
        has_variables = self.trusts_flow and len(self.flow.source) < VALUE_BYTES_MAX
        return execution_view(self.head, runs, self.flow.variables if has_variables else None)

    @property
    def is_truncated(self) -> bool:
        return self.head.weight > WEIGHT_MAX or self.head.distrusts_runs

    def reply(self, request: str | None, refusal: Refused | None = None) -> Reply | None:
        if request is None:
            return None
        head = self.head
        if refusal:
            reply = Reply(request=request, verdict=refusal.verdict, message=str(refusal))
        else:
            reply = Reply(
                request=request,
                verdict="done",
                execution=self.view(),
                truncated=self.is_truncated,
                over=head.is_over,
                sequence=head.sequence + self.is_news,
            )
        self.effects.append(reply)
        return reply

    def _cancel_deadline(self, run: TaskRun) -> None:
        if run.deadline:
            self.effects.append(CancelTimer(run.deadline, self.deadline_name(run)))
            run.deadline = None

    def _stop_awaiting(self, run: TaskRun) -> None:
        if wait := run.awaits:
            self.effects.append(StopAwaiting(flow=wait.mailbox, execution_id=self.head.id, claim=wait.claim))
            run.awaits = None

    def _count(self, run: TaskRun, change: int) -> None:
        head, state = self.head, run.state
        if state is State.FAILED:
            head.failed_runs += change
        elif state is State.RETRYING:
            head.retrying_runs += change
        elif state is State.PAUSED:
            head.paused_runs += change
            self.rows.put(f"{head.id}/p/{run.number:010d}", PausedRun(path=run.path) if change > 0 else None)
