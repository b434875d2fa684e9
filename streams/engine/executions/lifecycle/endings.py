"""Every way in which an execution ends goes through `finish`, which announces that it is over.

the last task ends ─► conclude ─┐
kill, Exit, SLA ────► stop ─────┴─► final state ─► listeners, afterExecution ─► finish
a fault of the engine's ─► give_up ─► final state ─────────────────────────────► finish
"""

from streams.engine import rings
from streams.engine.effects import CancelTimer
from streams.engine.executions import claims
from streams.engine.executions.actions.replays import replay_start
from streams.engine.executions.cleanup import purge
from streams.engine.executions.jobs import ask, cancel_last_of_flow
from streams.engine.executions.lifecycle import deadlines, holding
from streams.engine.executions.stages import enter
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import blocks, task_runs
from streams.engine.executions.work import Work
from streams.engine.questions import about_executions
from streams.engine.questions.asking import Failure
from streams.engine.records.commands import Kill
from streams.engine.records.events import Duties, ExecutionView
from streams.engine.records.flows import CloseRing
from streams.engine.records.rows import Gate, Handover, Link, Stage, TaskRun, link_key
from streams.engine.records.states import FINAL, State
from streams.engine.triggers import upstream_of


def conclude(step: Step, root: TaskRun) -> None:
    head = step.head
    if head.stage is Stage.AFTER:
        finish(step)
        return
    state, results = head.block.worst, _results(step, root, head.block.worst)
    if step.flow.outputs and results:
        head.outputs = results.outputs or None
        if results.error:
            state = State.FAILED
            explain(step, results.error)
    head.handover = None if head.outputs or not head.caller else results
    _become_final(step, state)


class HandOver(Work, tag="hand_over"):
    """An execution that left early has no outputs, but as in Kestra its caller still gets them."""

    state: State

    def do(self, step: Step, root: TaskRun) -> None:
        step.head.handover = _results(step, root, self.state)
        _become_final(step, self.state)


def stop(step: Step, state: State, *, forcibly: bool = False, others: State | None = None) -> None:
    """Ends the execution now. Unfinished task runs get `others`; `forcibly` also stops their jobs."""
    if step.head.is_over:  # An `onPause` task can outlive it.
        return
    _interrupt(step)
    step.next(Stop(state, others or state, forcibly))


def stop_at(step: Step, run: TaskRun, state: State) -> None:
    """Gives the state to the run, its ancestors and the execution."""
    for each in (run, *step.runs.ancestors(run)):
        task_runs.close(step, each, state, stop_job=False)
    if state is State.KILLED:
        kill(step, cascade=True)
    else:
        stop(step, state, others=State.CANCELLED)


def kill(step: Step, *, cascade: bool) -> None:
    head = step.head
    if cascade:
        spread_kill(step)
    if head.is_over:
        return
    head.successor = None
    if head.stage in (Stage.COPYING, Stage.ADMITTING):
        step.announce(None)
    if head.state is State.PAUSED:
        step.change(State.RESTARTED)
    if head.state not in FINAL:
        step.change(State.KILLING)
    stop(step, State.KILLED, forcibly=True)


def spread_kill(step: Step) -> None:
    step.head.cascaded = step.head.changes
    step.later(Cascade())


class Stop(Work, tag="stop"):
    """Closes the unfinished task runs, and then gives the execution its final state."""

    state: State
    others: State
    forcibly: bool

    def do(self, step: Step, root: TaskRun) -> None:
        if self.forcibly:
            cancel_last_of_flow(step)
        runs, is_last = step.scan_descendants(root)
        for run in runs:
            task_runs.close(step, run, self.others, stop_job=self.forcibly)
        if not is_last or step.head.is_over:
            return
        if step.head.state in FINAL:
            finish(step)
        elif step.head.caller and step.head.run_count and not self.forcibly:
            step.next(HandOver(self.state))
        else:
            _become_final(step, self.state)


class Cascade(Work, tag="cascade"):
    """Kills the executions that this one has started."""

    is_lasting = True

    def do(self, step: Step, _root: TaskRun) -> None:
        links, _ = step.scan(link_key(step.head.id), Link)
        if links and not (step.head.depth or step.planned.cursor or step.is_first_level):
            step.effects.append(CloseRing(flow=rings.key_of(step.head)))
        step.effects += (Kill(execution_id=link.child, tenant=step.head.tenant) for _, link in links)
        if step.head.successor and not step.planned.cursor:
            step.effects.append(Kill(execution_id=step.head.successor, tenant=step.head.tenant))


class ChooseListeners(Work, tag="choose_listeners"):
    def do(self, step: Step, root: TaskRun) -> None:
        head = step.head
        try:
            upstream = upstream_of(head, head.state, step.now, head.attempt_states)
            head.listeners = ask(step, root, about_executions.listeners, upstream)
        except Failure:
            head.listeners = []
        if not blocks.run_after(step):
            finish(step)


def give_up(step: Step, state: State, reason: str) -> None:
    """Ends the execution without reading its flow or its task runs, since either may be the trouble."""
    head = step.head
    step.trusts_flow, head.successor = False, None
    if head.run_count:
        spread_kill(step)
        head.distrusts_runs = True
    if head.stage in (Stage.COPYING, Stage.ADMITTING):
        step.announce(None)
    _interrupt(step)
    deadlines.cancel(step)
    explain(step, reason)
    if head.state not in FINAL:
        step.change(state)
    finish(step)
    if head.run_count or head.open_jobs:
        step.later(Stop(state, others=state, forcibly=True))


def finish(step: Step, view: ExecutionView | None = None) -> None:
    """Announces that the execution is over. A `view` that is still current saves making another."""
    head = step.head
    enter(head, Stage.OVER)
    holding.stop_waiting(step)
    while head.lingering and step.trusts_flow:
        if (run := step.runs.find(head.lingering.pop())) and run.due and run.is_final:
            step.cancel_timer(run)
            step.save(run)
    change = step.announce(head.state, view)
    change.over = True
    purge.plan(step, change)
    head.gates = [gate for gate in head.gates if gate is not Gate.RING]
    if head.place or head.noted_wait:
        step.effects += *claims.leave_place(head), *claims.stop_waiting(head)
    if head.asked_for_slot or head.gates or head.caller or head.locks or head.successor:
        change.duties = Duties(
            slot=head.asked_for_slot,
            gates=head.gates,
            gate_names={gate: name for gate, name in (head.gate_names or {}).items() if gate in head.gates}
            or None,
            caller=head.caller,
            handover=head.handover,
            locks=head.locks,
        )
        if head.successor:
            change.duties.successor = start = replay_start(step, head.successor)
            start.schedule_date, start.caller, start.locks = head.successor_date, head.caller, head.locks
            start.holding = head.inherited
    head.asked_for_slot, head.gates, head.locks = False, [], None
    head.gate_names, head.inherited = None, []


def explain(step: Step, reason: str) -> None:
    step.head.reason = reason
    step.log("ERROR", reason)


def _results(step: Step, root: TaskRun, state: State) -> Handover | None:
    """Makes the outputs. After a task has failed, an error in them is dropped, lest it hide that cause."""
    wanted = step.head.caller and step.head.caller.outputs
    if not (step.flow.outputs or wanted):
        return None
    try:
        return Handover(outputs=ask(step, root, about_executions.results, wanted))
    except Failure as failure:
        follows = state is State.FAILED and not step.is_first_level
        return None if follows else Handover(error=str(failure))


def _become_final(step: Step, state: State) -> None:
    deadlines.cancel(step)
    enter(step.head, Stage.AFTER)
    step.head.paused_by_hand = False
    view = step.change(state)
    if step.flow.listeners:
        step.next(ChooseListeners())
    elif not blocks.run_after(step):
        finish(step, view)


def _interrupt(step: Step) -> None:
    head = step.head
    if head.stage is Stage.SCHEDULED and head.schedule_date is not None:
        step.effects.append(CancelTimer(head.schedule_date, head.id))
    enter(head, Stage.STOPPING)
    head.era += 1
    holding.stop_waiting(step)
    head.paused_by_hand = False
