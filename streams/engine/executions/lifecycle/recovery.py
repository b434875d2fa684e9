"""What a replica does for the CREATED and QUEUED executions of a partition that it has taken over.

Nothing of theirs was lost with the last owner. But a limit may have been raised since, and what they
need may have been damaged; one that can never start must not be left to wait.
"""

from msgspec import DecodeError
from msgspec.structs import replace

from streams.engine.effects import Count, Effect, Notice, Refused, Rows, SetTimer
from streams.engine.executions.jobs import ask
from streams.engine.executions.lifecycle import endings, gates
from streams.engine.executions.step import Step
from streams.engine.executions.work import Work
from streams.engine.questions import about_executions
from streams.engine.questions.asking import Failure
from streams.engine.records.commands import Recover, Sweep
from streams.engine.records.rows import UNSTARTED, Execution, Stage, TaskRun
from streams.engine.records.states import State
from streams.engine.records.unstarted import Unstarted
from streams.flow.loading.loader import FlowError
from streams.flow.vault import stored_in

INDEX = "!unstarted/"
SWEEP_EXECUTIONS = 200
RETRY_MS = 30_000
START_FAILURE = "start-failure"


def keep_index(step: Step) -> None:
    """Updates the index of unstarted executions. Most start in their first step, and never enter it.

    Nor does one that waits at a key's gate, a pool or a hold. A million may, and no takeover changes their
    terms.
    """
    head = step.head
    if head.is_indexed:
        origin = head.trigger and replace(head.trigger, variables=None)
        copy = replace(head, inputs=None, variables=None, pending=None, labels={}, trigger=origin)
        entry = step.rows.get(INDEX + head.id, Unstarted) if step.was_indexed else None
        step.rows.put(INDEX + head.id, Unstarted(head=copy, attempt=entry.attempt if entry else 0))
    elif step.was_indexed:
        step.rows.delete(INDEX + head.id)


def indexed_head(rows: Rows, execution_id: str) -> Execution | None:
    entry = rows.get(INDEX + execution_id, Unstarted)
    return entry.head if entry else None


def sweep(rows: Rows, after: Sweep | None) -> list[Effect]:
    """Sends one batch of recover commands. The next batch comes after all that has arrived meanwhile."""
    start, count = (f"{INDEX}{after.execution_id}\0", after.count) if after else ("", 0)
    keys = rows.keys(INDEX, start, SWEEP_EXECUTIONS)
    effects: list[Effect] = []
    for key in keys:
        try:
            entry = rows.get(key, Unstarted)
        except DecodeError:  # The entry is only a copy, and the execution's next step writes a new one.
            rows.delete(key)
        else:
            effects.append(
                Recover(execution_id=key.removeprefix(INDEX), attempt=1 + (entry.attempt if entry else 0))
            )
    count += len(effects)
    if len(keys) == SWEEP_EXECUTIONS:
        effects.append(Sweep(execution_id=keys[-1].removeprefix(INDEX), count=count))
    elif count:
        effects.append(Notice(f"Recovering {count:,} executions that were accepted and have not started"))
    return effects


def on_recover(step: Step, recover: Recover) -> None:
    head = step.head
    entry = step.rows.get(INDEX + head.id, Unstarted)
    if recover.parked_flow or entry is None or entry.attempt >= recover.attempt:
        raise Refused("conflict", "It has started, or another recover command has claimed it")
    entry.attempt = recover.attempt
    try:
        _ = step.flow
    except (LookupError, FlowError) as error:
        fail_to_start(step, str(error))
        return
    if stored_in(head.inputs):
        step.next(CheckInputs(recover.attempt))
    else:
        _take_up(step)


class CheckInputs(Work, tag="check_inputs"):
    """Makes sure that the inputs in storage can still be read."""

    attempt: int

    def do(self, step: Step, root: TaskRun) -> None:
        head = step.head
        if head.stage not in UNSTARTED:
            return
        try:
            damage = ask(step, root, about_executions.damaged_input, stored_in(head.inputs))
        except Failure:  # The storage did not answer, which says nothing about the input.
            again = Recover(execution_id=head.id, attempt=self.attempt + 1)
            step.effects.append(SetTimer(step.now + RETRY_MS, f"{head.id}/recover", again))
            return
        if damage:
            fail_to_start(step, damage)
        else:
            _take_up(step)


def fail_to_start(step: Step, cause: str) -> None:
    step.is_news = True
    step.effects.append(Count("start_failures"))
    endings.give_up(step, State.FAILED, f"{START_FAILURE}: {cause}")


def _take_up(step: Step) -> None:
    head = step.head
    if head.stage is Stage.AWAITING_SLOT:
        step.is_news = False
        gates.ask_again(step)
    elif head.stage is Stage.SCHEDULED and (head.schedule_date or 0) <= step.now:
        gates.seek_slot(step, recovered=True)
    else:
        step.is_news = False
