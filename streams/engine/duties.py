"""What follows from a state change. The executor only announces it; all the rest is sent from here."""

from collections.abc import Iterator
from datetime import datetime
from enum import Enum
from typing import NoReturn

from streams.engine.context import RuleContext
from streams.engine.effects import Count, Effect, Notice
from streams.engine.executions.claims import name_of
from streams.engine.executions.variables import Variables
from streams.engine.ids import derived_id
from streams.engine.questions import about_triggers
from streams.engine.questions.asking import RENDER_STEPS_MAX, Asked, core_host
from streams.engine.records.base import flow_key
from streams.engine.records.commands import ChildEnded, EvaluateTrigger, Purge
from streams.engine.records.events import StateChange
from streams.engine.records.flows import Revision, Unlock
from streams.engine.records.gates import ReleaseSlot
from streams.engine.records.rows import Execution, Gate, Stage
from streams.engine.records.states import Transition
from streams.engine.times import to_millis
from streams.engine.triggers import DEPTH_MAX, audiences, fire, match_argument
from streams.engine.views import log_line_of
from streams.flow.model import Flow, Kind, Task
from streams.flow.problems import FlowError
from streams.flow.vault import Vault, unquoted
from streams.pebble import Host, NeedsWorker

# A state change does not carry its flow.
NO_FLOW = Flow(id="", namespace="", source="", root=Task(id="", type="", kind=Kind.SEQUENTIAL))


class Urgency(bytes, Enum):
    NEVER = b"none"
    NOW = b"now"


def apply(context: RuleContext, change: StateChange) -> list[Effect]:
    if change.over:
        return of_ending(change)
    execution = change.execution
    key = flow_key(execution.tenant_id, execution.namespace, execution.flow_id)
    if change.old_state is None or change.depth > DEPTH_MAX or context.catalog.skips(key, execution.id):
        return []
    effects: list[Effect] = []
    head, steps = None, 0
    for listener in context.catalog.listeners(
        execution.tenant_id, execution.namespace, execution.flow_id, context.as_of
    ):
        if listener.flow == key or context.catalog.skips(listener.flow):
            continue
        head = head or _head_of(change)
        try:
            for command in _evaluations(context, change, listener):
                host = core_host(
                    command.at, f"{head.id}/{command.change}/{listener.flow}/{command.audience.trigger_id}"
                )
                # Past the budget, each of the rest is left to a step of its own in the executor.
                effects += _match(context, head, command, host) if steps < RENDER_STEPS_MAX else [command]
                steps += host.spent
        except Exception as error:  # One listener's trouble must not cost the others their turn.
            effects += _missed(head, change, listener, error)
    return effects


def urgency(context: RuleContext, change: StateChange) -> Urgency:
    """The executor puts this in a header of each state change, so that most need not even be decoded."""
    if change.over:
        return Urgency.NEVER if change.purges_itself and not change.duties else Urgency.NOW
    execution = change.execution
    listeners = context.catalog.listeners(
        execution.tenant_id, execution.namespace, execution.flow_id, context.as_of
    )
    return Urgency.NOW if listeners and change.old_state else Urgency.NEVER


def of_ending(change: StateChange) -> list[Effect]:
    """Frees the slots, tells the parent and unlocks the schedule. No flow can make that fail."""
    execution, effects = change.execution, list[Effect]()
    if duties := change.duties:
        key = flow_key(execution.tenant_id, execution.namespace, execution.flow_id)
        successor = duties.successor.key if duties.successor else None
        effects += (
            ReleaseSlot(
                flow=name_of(gate, key, duties.gate_names),
                gate=gate,
                execution_id=execution.id,
                epoch=change.epoch,
            )
            for gate in [Gate.FLOW] * duties.slot + duties.gates[::-1]  # A gate is free before its entry is.
        )
        if caller := duties.caller:
            effects.append(
                ChildEnded(
                    execution_id=caller.execution_id,
                    link=caller.link,
                    child=execution.id,
                    state=change.new_state,
                    outputs=execution.outputs,
                    handover=duties.handover,
                    successor=successor,
                )
            )
        if duties.locks:
            effects.append(
                Unlock(
                    flow=key,
                    trigger_id=duties.locks,
                    execution_id=execution.id,
                    state=change.new_state,
                    successor=successor,
                )
            )
        if duties.successor:
            effects.append(duties.successor)
    if not change.purges_itself:
        effects.append(Purge(execution_id=execution.id, epoch=change.epoch))
    return effects


def _evaluations(context: RuleContext, change: StateChange, listener: Revision) -> Iterator[EvaluateTrigger]:
    for audience in audiences(context, change, listener):
        yield EvaluateTrigger(
            execution_id=change.execution.id,
            audience=audience,
            state=change.new_state,
            change=change.number,
            at=change.at,
        )


def _missed(head: Execution, change: StateChange, listener: Revision, error: Exception) -> list[Effect]:
    name = listener.flow.partition(":")[2].replace(":", ".")
    cause = f"does not load: {error}" if isinstance(error, FlowError) else f"raised {type(error).__name__}"
    text = f"The flow {name} listens to this one, but {cause}"
    line = log_line_of(head, derived_id(change.number, listener.flow), 1, change.at, "WARN", text[:2000])
    return [line, Notice(f"{head.id}: {line.message}"), Count("triggers_missed")]


def _match(context: RuleContext, head: Execution, command: EvaluateTrigger, host: Host) -> list[Effect]:
    """A trigger that reads task runs, or the outside world, goes to the executor ahead of the purge."""
    vault = Vault(context.settings.cipher, head.tenant)
    try:
        asked = Asked(
            tenant=head.tenant,
            flow=NO_FLOW,
            task=NO_FLOW.root,
            argument=match_argument(context, head, command, None, _no_task_runs),
            variables=Variables(head, NO_FLOW, context.settings, vault),
            vault=vault,
            host=host,
            catalog=context.catalog,
            as_of=context.as_of,
        )
        return fire(context, head, command, asked.argument, about_triggers.match(asked))
    except NeedsWorker:
        return [command]


def _no_task_runs() -> NoReturn:
    raise NeedsWorker("task runs")


def _head_of(change: StateChange) -> Execution:
    view = change.execution
    created = Transition(
        state=view.state.histories[0].state, at=to_millis(datetime.fromisoformat(view.state.start_date))
    )
    return Execution(
        id=view.id,
        tenant=view.tenant_id,
        namespace=view.namespace,
        flow_id=view.flow_id,
        revision=view.flow_revision,
        history=[created, Transition(state=change.new_state, at=change.at)],
        stage=Stage.ACTIVE,
        clock=change.at,
        catalog=0,
        inputs=view.inputs,
        outputs=view.outputs,
        variables=view.variables,
        labels={label.key: unquoted(label.value) for label in view.labels},
        trigger=view.trigger,
        original_id=view.original_id,
        epoch=change.epoch,
        depth=change.depth,
        descent=change.descent,
    )
