"""Flow triggers: who listens to a state change, and what a match starts."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from streams import exact_json
from streams.engine import rings
from streams.engine.catalog import interest_key
from streams.engine.context import RuleContext
from streams.engine.effects import Count, Effect
from streams.engine.executions.variables import nest
from streams.engine.ids import derived_id
from streams.engine.records.commands import Adopt, Audience, EvaluateTrigger, Start
from streams.engine.records.events import StateChange
from streams.engine.records.flows import RequirementsMet, Revision
from streams.engine.records.rows import CORRELATION_ID, Execution, Origin
from streams.engine.records.states import FINAL, State
from streams.engine.times import iso_date
from streams.engine.views import log_line_of
from streams.flow.model import Flow
from streams.flow.triggers.interests import interests
from streams.flow.vault import quoted

# How many flows may call or trigger each other in a chain. The next one fails, and triggers nothing.
DEPTH_MAX = 100


def interests_of(tenant: str, flow: Flow) -> list[str]:
    live = [each for each in flow.triggers if each.kind == "flow" and not each.disabled and not flow.disabled]
    return sorted({interest_key(tenant, kind, text) for each in live for kind, text in interests(each)})


def audiences(context: RuleContext, change: StateChange, listener: Revision) -> Iterator[Audience]:
    """Yields the listener's triggers that this change may fire. Raises FlowError if it does not load."""
    if not context.catalog.fence_for(listener.flow, listener.reach, context.as_of).may_use(
        change.execution.namespace
    ):
        return
    for trigger in context.compile(listener).triggers:
        is_off = trigger.disabled or context.catalog.is_switched_off(listener.flow, trigger.id, context.as_of)
        if trigger.kind == "flow" and not is_off and change.new_state in trigger.states:
            yield Audience(flow_key=listener.flow, revision=listener.revision, trigger_id=trigger.id)


def upstream_of(head: Execution, state: State, at: int, retried: Sequence[State] | None) -> dict[str, Any]:
    """What conditions may know of an execution. `retried` is None where its task runs are out of sight."""
    variables = {
        "executionId": head.id,
        "executionLabels": quoted(nest(head.labels)),
        "namespace": head.namespace,
        "flowId": head.flow_id,
        "flowRevision": head.revision,
        "state": state.value,
    }
    if head.outputs:
        variables["outputs"] = head.outputs
    return {"trigger": variables, "labels": head.labels, "at": at, "retried": retried}


def match_argument(
    context: RuleContext,
    head: Execution,
    change: EvaluateTrigger,
    retried: Sequence[State] | None,
    runs: Callable[[], Sequence[tuple[str, State]]],
) -> dict[str, Any]:
    """`runs` gives the task and the state of each task run, oldest first. It may raise NeedsWorker."""
    upstream = upstream_of(head, change.state, change.at, retried)
    listener = context.catalog.revision(change.audience.flow_key, change.audience.revision, context.as_of)
    if listener and listener.dialect == "2.0":
        told = upstream["trigger"]
        told["startDate"] = iso_date(head.history[0].at)
        if change.state in FINAL or change.state is State.PAUSED:
            told["endDate"] = iso_date(change.at)
        # Looking through the task runs has no bound, so it is done only for a flow that asks.
        if "lastTaskId" in listener.source or "firstFailedTaskId" in listener.source:
            for task_id, state in runs():
                told["lastTaskId"] = task_id
                if state is State.FAILED:
                    told.setdefault("firstFailedTaskId", task_id)
    return {"audience": exact_json.to_builtins(change.audience), "upstream": upstream}


def fire(
    context: RuleContext, head: Execution, change: EvaluateTrigger, argument: Any, match: Any
) -> list[Effect]:
    """The effects of the answer to the question `match`."""
    audience = change.audience
    revision = context.catalog.revision(audience.flow_key, audience.revision, context.as_of)
    if match is None or revision is None:
        return []
    flow = context.compile(revision)
    child = derived_id(head.id, change.change, audience.flow_key, audience.trigger_id)
    _, namespace, flow_id = revision.flow.split(":")
    effects: list[Effect] = []
    if "warning" in match:  # It is for the listener's author, so it goes to that flow's logs.
        unborn = replace(head, id=child, namespace=namespace, flow_id=flow_id)
        effects.append(log_line_of(unborn, derived_id(child, "when"), 1, change.at, "WARN", match["warning"]))
    if "latches" not in match:
        return effects
    start = None
    if "error" in match:
        effects.append(log_line_of(head, child, 1, change.at, "WARN", match["error"]))
    if "error" not in match or flow.dialect == "2.0":
        [trigger] = (each for each in flow.triggers if each.id == audience.trigger_id)
        start = Start(
            execution_id=child,
            tenant=head.tenant,
            actor=revision.actor,
            namespace=namespace,
            flow_id=flow_id,
            revision=revision.revision,
            failure=match.get("error"),
            inputs=match.get("inputs"),
            inputs_are="untyped",
            input_templates=match["templates"],
            labels=match.get("labels", {}) | {CORRELATION_ID: head.labels.get(CORRELATION_ID, head.id)},
            trigger=Origin(id=trigger.id, type=trigger.type, variables=argument["upstream"]["trigger"]),
            depth=head.depth + 1,
            descent=rings.descent_below(context, head),
        )
    adopt = Adopt(execution_id=head.id, child=child, change=change.change)
    if match["latches"]:
        is_keyed = head.outputs and flow.dialect == "2.0"
        met = RequirementsMet(
            flow=audience.flow_key,
            revision=audience.revision,
            trigger_id=audience.trigger_id,
            met=match["latches"],
            at=change.at,
            outputs={head.namespace: {head.flow_id: head.outputs}} if is_keyed else head.outputs,
            start=start,
            adopt=adopt,
        )
        return [*effects, met]
    return [*effects, *started(start, adopt)] if start else effects


def started(start: Start, adopt: Adopt) -> list[Effect]:
    return [start, adopt, Count("triggers_fired")]
