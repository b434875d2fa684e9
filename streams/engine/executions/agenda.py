"""Doing a step's work within its budget, and leaving the rest for the next."""

from collections.abc import Callable, Mapping

from streams.engine.executions import upcalls
from streams.engine.executions.cleanup import purge
from streams.engine.executions.jobs import Deferred
from streams.engine.executions.lifecycle import endings, slas
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import (
    attempts,
    blocks,
    directories,
    loops,
    pauses,
    starting,
    task_runs,
    timeouts,
)
from streams.engine.executions.work import Planned, Work, restored
from streams.engine.questions.asking import Failure
from streams.engine.records.commands import Continue, JobEnded
from streams.engine.records.rows import Agenda, Pages, TaskRun
from streams.engine.records.states import State

# The budget counts pieces of work, rows touched and templates rendered. This much takes some 20 ms.
STEP_BUDGET = 2000
READS_PER_BUDGET_UNIT = 8
PAGE_WORK = 500

_RULES: Mapping[type[Work], Callable[[Step, TaskRun], None]] = {
    upcalls.Begin: starting.begin,
    upcalls.Launch: starting.launch,
    upcalls.Revisit: starting.revisit,
    upcalls.Ended: blocks.child_ended,
    upcalls.JudgePass: loops.judge_pass,
    upcalls.CloseLoop: loops.close_loop,
    upcalls.Interrupt: timeouts.interrupt,
    upcalls.CloseDirectory: directories.close_directory,
    upcalls.CheckSla: slas.check_sla,
    upcalls.Conclude: endings.conclude,
}


def do(step: Step, planned: Planned, result: JobEnded | None = None, delivery: int = 1) -> None:
    step.spent += 1
    work = planned.work
    if planned.era != step.head.era and not work.is_lasting:
        return
    if work.creates_runs and step.head.is_given_up:
        return
    run = step.runs.find(planned.path)
    if run is None or run.number != planned.number or (run.is_final and not work.is_for_ended_runs):
        return
    if work.creates_runs and step.head.state is State.PAUSED and not step.chained:
        task_runs.put_off(step, planned)
        return
    step.planned, step.result, step.delivery = planned, result, delivery
    try:
        if type(work).do is Work.do:
            _do_upcall(step, run, work)
        else:
            work.do(step, run)
    except Deferred:
        pass
    except Failure as failure:
        if not run.path:
            raise
        attempts.fail(step, run, str(failure))


def _do_upcall(step: Step, run: TaskRun, work: Work) -> None:
    match work:
        case upcalls.Ended() if run.aside_for:
            attempts.end_aside(step, run)
        case upcalls.TestLoop():
            pauses.test_loop(step, run, is_second=work.is_second)
        case upcalls.RemoveDirectory():
            directories.remove_directory(step, run, work.path)
        case _:
            _RULES[type(work)](step, run)


def work_through(step: Step) -> None:
    agenda, head = step.agenda, step.head
    while step.spent + step.runs.reads // READS_PER_BUDGET_UNIT < STEP_BUDGET:
        if not agenda and head.purge_waits:
            purge.purge_if_idle(step)
        if not agenda:
            break
        do(step, agenda.popleft())
    left = [each.saved() for each in agenda]
    for start in range(0, len(left), PAGE_WORK):
        head.agenda = pages = head.agenda or Pages()
        step.rows.put(f"{head.id}/a/{pages.next}", Agenda(work=left[start : start + PAGE_WORK]))
        pages.next += 1
    is_unfinished = head.agenda or (head.purge_waits and not head.open_jobs)
    if is_unfinished and not head.continuing and not step.is_gone:
        head.continuing = True
        step.effects.append(Continue(execution_id=head.id))


def on_continue(step: Step, _command: Continue) -> None:
    head = step.head
    head.continuing = False
    if pages := head.agenda:
        key = f"{head.id}/a/{pages.first}"
        page = step.rows.get(key, Agenda)
        step.agenda += map(restored, page.work if page else ())
        step.rows.delete(key)
        pages.first += 1
        head.agenda = pages if pages.first < pages.next else None
