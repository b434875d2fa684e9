"""From a Start to the gates: its revision, inputs, deduplication key and schedule date."""

from typing import Any

from msgspec import UNSET, UnsetType, field

from streams.engine.context import RuleContext
from streams.engine.effects import Refused, SetTimer
from streams.engine.executions import claims
from streams.engine.executions.actions.replays import passed_on
from streams.engine.executions.actions.restarts import ReopenFailed
from streams.engine.executions.cleanup.purge import PurgeJobs
from streams.engine.executions.jobs import ask
from streams.engine.executions.lifecycle import deadlines, endings, gates, purposes
from streams.engine.executions.stages import enter
from streams.engine.executions.step import Step
from streams.engine.executions.work import Work
from streams.engine.questions import about_executions
from streams.engine.questions.asking import Failure, label_objection
from streams.engine.records.base import flow_key
from streams.engine.records.commands import ChildEnded, Copy, SkipApplied, Start, Wake
from streams.engine.records.events import Reply
from streams.engine.records.flows import Unlock
from streams.engine.records.mailboxes import KeyVerdict, claim_of, rendered_event
from streams.engine.records.rows import (
    CORRELATION_ID,
    DEDUPLICATION_KEY,
    Execution,
    PlaceState,
    Stage,
    TaskRun,
)
from streams.engine.records.states import State, Transition
from streams.engine.triggers import DEPTH_MAX
from streams.flow.loading.loader import FlowError
from streams.flow.vault import size_of

CONDITIONS_NOT_MET = "The trigger's conditions do not hold"


def new_execution(context: RuleContext, start: Start) -> Execution:
    execution_id = start.execution_id or ""
    return Execution(
        id=execution_id,
        tenant=start.tenant,
        namespace=start.namespace,
        flow_id=start.flow_id,
        revision=start.revision or 0,
        history=start.seed.history if start.seed else [Transition(state=State.CREATED, at=context.now)],
        stage=Stage.ADMITTING,
        clock=context.now,
        catalog=context.as_of,
        trigger=start.trigger,
        caller=start.caller,
        locks=start.locks,
        actor=start.actor,
        trace=start.trace,
        repeatable=start.repeatable,
        depth=start.depth,
        descent=start.descent,
        start_date=start.seed.start_date if start.seed else None,
        parent_id=start.parent_id,
        original_id=start.original_id,
        original_created=start.original_created,
        attempt_number=start.attempt_number,
        schedule_date=start.schedule_date,
        priority=start.priority or 0,
        given_priority=start.priority,
        inherited=start.holding,
        place=PlaceState.TAKEN if start.has_place else None,
    )


def on_start(step: Step, start: Start) -> None:
    head = step.head
    try:
        _choose_revision(step, start)
    except Refused as refusal:
        _turn_away(step, start.request, refusal)
        return
    own = {key: value for key, value in step.flow.labels.items() if not key.startswith("system.")}
    head.labels = own | start.labels
    head.labels.setdefault(CORRELATION_ID, head.id)
    admit = Admit(
        request=start.request,
        inputs=start.inputs,
        inputs_are=start.inputs_are,
        templates=start.input_templates,
        labels=start.label_templates,
        trigger_id=start.trigger.id if start.gated and start.trigger else None,
        checks=start.trigger is None and start.inputs_are == "raw",
    )
    if not start.parent_id:
        admit.event_of = gates.outside_trigger(step) or UNSET
    if start.trigger and not start.parent_id and purposes.has_purpose(step, start.trigger, start.gated):
        admit.purpose_of = start.trigger.id
    if start.deduplication_key is not None:
        admit.deduplication = purposes.given_key(start)
    if seed := start.seed:  # A replay is admitted only once the task runs of its source have come.
        enter(head, Stage.COPYING)
        admit.reopens = seed.path is None
        head.pending, head.run_count, head.variables = admit.argument(), seed.run_count, seed.variables
    else:
        step.next(admit)


def on_copy(step: Step, copy: Copy) -> None:
    head = step.head
    if head.stage is not Stage.COPYING:
        raise Refused("conflict", "It is not being copied")
    for run in copy.runs:
        if step.runs.find(run.path):  # The replay was asked for twice.
            continue
        step.add(run)
        head.weight += size_of(run)
        if run.outputs is not None:
            step.set_outputs(run, run.outputs)
    for key, page in copy.values.items():
        step.keep(head.id + key, page)
    if copy.last:
        enter(head, Stage.ADMITTING)
        step.next(Admit.from_argument(head.pending))
        head.pending = None


def is_skipped(step: Step, offset: int | None = None) -> bool:
    head, context = step.head, step.context
    if (stops := context.catalog.stops(head, offset)) and not step.is_first_level:
        step.effects.append(SkipApplied(execution_id=head.id, offset=offset))
    return stops


class Admit(Work, tag="admit"):
    """Checks the inputs. Only then does anybody hear of the execution."""

    request: str | None
    inputs: Any
    inputs_are: str
    templates: Any
    labels: Any
    trigger_id: str | None = field(name="gate")  # The trigger whose conditions must hold.
    checks: bool  # The flow's `checks` apply.
    reopens: bool | UnsetType = UNSET  # It is a replay that goes on from the failures of its source.
    event_of: str | UnsetType = UNSET  # The outside trigger whose event it runs for.
    purpose_of: str | UnsetType = UNSET  # The trigger whose `event` or `deduplicationKey` is to be rendered.
    deduplication: Any = UNSET  # The key that its start gave.

    def do(self, step: Step, root: TaskRun) -> None:
        head = step.head
        try:
            answer = ask(step, root, about_executions.admit, self.argument())
        except Failure as failure:
            _turn_away(step, self.request, Refused("invalid", str(failure)))
            return
        if answer and "declined" in answer:
            step.log("WARN", answer["declined"])
        if answer is None or "declined" in answer:
            _turn_away_quietly(step, self.request, Refused("conflict", CONDITIONS_NOT_MET))
            return
        if event := answer.get("event"):
            step.effects.append(sent := rendered_event(head.tenant, event))
            sent.event_id = sent.event_id or (head.id if head.repeatable else None)
            _turn_away_quietly(step, self.request, Refused("done", "It has sent its event"))
            return
        head.inputs = answer.pop("inputs")
        head.labels |= answer.pop("labels")
        if key := answer.pop("deduplication", self.deduplication):
            head.labels[DEDUPLICATION_KEY] = key["key"]
            head.pending = {"request": self.request, "answer": answer}
            step.effects.append(claim_of(head.flow_key, head.id, key))
        else:
            _accept(step, self.request, answer, reopens=bool(self.reopens))


def on_key_verdict(step: Step, verdict: KeyVerdict) -> None:
    head, pending = step.head, step.head.pending
    if head.stage is not Stage.ADMITTING or not pending:
        raise Refused("conflict", "It has been ended meanwhile")
    head.pending = None
    if verdict.holder == head.id:
        _accept(step, pending["request"], pending["answer"])
        return
    if request := pending["request"]:
        message = f"The execution {verdict.holder} has this deduplication key"
        step.effects.append(
            Reply(request=request, verdict="conflict", message=message, execution_id=verdict.holder)
        )
    _turn_away_quietly(step, None, Refused("conflict", ""))


def _accept(step: Step, request: str | None, answer: dict[str, Any], *, reopens: bool = False) -> None:
    head = step.head
    enter(head, Stage.SCHEDULED)
    step.announce(None)
    step.reply(request)
    deadlines.start(step)
    if "isHandled" in answer:
        gates.fail_event(step, answer["error"])
    elif "error" in answer:
        endings.explain(step, answer["error"])
        endings.stop(step, State.FAILED)
    elif reopens:
        enter(head, Stage.REOPENING)
        step.next(ReopenFailed())
        if head.caller and head.parent_id:
            step.effects.append(passed_on(head.caller, head.parent_id, head.id))
    elif head.schedule_date is not None and head.schedule_date > step.now:
        wake = Wake(execution_id=head.id, path="", due=head.schedule_date)
        step.effects += SetTimer(head.schedule_date, head.id, wake), *claims.leave_place(head)
    else:
        gates.seek_slot(step)


def _choose_revision(step: Step, start: Start) -> None:
    head, context = step.head, step.context
    key, named = flow_key(start.tenant, start.namespace, start.flow_id), f"{start.namespace}.{start.flow_id}"
    latest = context.catalog.latest(key, context.as_of)
    revision = (
        latest if start.revision is None else context.catalog.revision(key, start.revision, context.as_of)
    )
    # What a trigger, a Subflow or a retry has decided on runs even if the flow was withdrawn since.
    is_asked_for = start.trigger is None and start.parent_id is None
    if revision is None or revision.deleted or (is_asked_for and latest is None):
        raise Refused(
            "missing", f"There is no flow {named}" + (f" at revision {start.revision}" * bool(start.revision))
        )
    head.revision = revision.revision
    try:
        newest = (
            step.flow if not (latest and is_asked_for) or step.is_first_level else context.compile(latest)
        )
        if (step.flow.disabled or newest.disabled) and is_asked_for:
            raise Refused("conflict", f"The flow {named} is disabled")
    except FlowError as error:
        raise Refused("invalid", f"The flow {named} cannot be loaded: {error}") from None
    if is_skipped(step):
        raise Refused("conflict", f"The flow {named} is on the skip list")
    if start.depth > DEPTH_MAX:
        raise Refused(
            "invalid", f"Flows have called or triggered each other {DEPTH_MAX} deep. Is there a ring?"
        )
    if start.failure:
        raise Refused("invalid", start.failure)
    if start.labels and (objection := label_objection(start.labels)):
        raise Refused("invalid", objection)


def _turn_away(step: Step, request: str | None, refusal: Refused) -> None:
    """Whoever waits for a reply is told no. Otherwise the start was accepted, so it must be seen to end."""
    if request:
        _turn_away_quietly(step, request, refusal)
    else:
        endings.give_up(step, State.FAILED, str(refusal))


def _turn_away_quietly(step: Step, request: str | None, refusal: Refused) -> None:
    step.reply(request, refusal)
    step.is_news = False
    step.effects += claims.leave_place(step.head)
    if locks := step.head.locks:
        step.effects.append(Unlock(flow=step.head.flow_key, trigger_id=locks, execution_id=step.head.id))
    if source := step.head.parent_id:  # The source must not point to an execution that never was.
        step.effects.append(ChildEnded(execution_id=source, link="", child=step.head.id, state=None))
    enter(step.head, Stage.PURGING)
    step.next(PurgeJobs())
