"""Whether a state change fires a flow trigger, and with what."""

from collections.abc import Collection, Mapping
from typing import Any

from streams.engine.executions.variables import describe_flow
from streams.engine.questions.asking import USER_ERRORS, Asked, condition_templates, question
from streams.engine.times import to_datetime
from streams.flow.model import Condition, Flow, Trigger
from streams.flow.triggers.conditions import ExecutionFacts, Facts, holds
from streams.pebble import Host, NeedsWorker, references


def facts_of(asked: Asked, upstream: Mapping[str, Any]) -> Facts:
    """`upstream` is what `engine.triggers.upstream_of` makes."""

    def retried_states() -> Collection[str]:
        if upstream["retried"] is None:
            raise NeedsWorker("task runs")
        return list(upstream["retried"])

    variables = upstream["trigger"]
    execution = ExecutionFacts(
        namespace=variables["namespace"],
        flow_id=variables["flowId"],
        state=variables["state"],
        labels=upstream["labels"],
        has_outputs=lambda: "outputs" in variables,
        retried_states=retried_states,
    )
    return Facts(asked.render, asked.host, to_datetime(upstream["at"]), execution)


def all_hold(conditions: tuple[Condition, ...], facts: Facts, errors: list[Exception] | None = None) -> bool:
    """A condition that cannot be evaluated does not hold, and its error is added to `errors`."""
    try:
        return all(holds(condition, facts) for condition in conditions)
    except USER_ERRORS as error:
        if errors is not None:
            errors.append(error)
        return False


def failed_when(asked: Asked, trigger: Trigger, error: Exception) -> str:
    return asked.line(f"The trigger `{trigger.id}` did not fire, since its `when` fails: {error}")


def reads_event(condition: Condition, variables: Mapping[str, Any], host: Host) -> bool:
    """Such a condition of an outside trigger chooses among events. Any other says when to poll."""
    paths = references(condition_templates((condition,)), variables, host)
    return any(path[:1] in ((), ("trigger",)) for path in paths)


def _listener(asked: Asked) -> tuple[Flow, Trigger]:
    audience = asked.argument["audience"]
    revision = asked.catalog.revision(audience["flowKey"], audience["revision"], asked.as_of)
    if revision is None:
        raise LookupError(f"the catalog has no {audience['flowKey']} at revision {audience['revision']}")
    flow = asked.catalog.compile(revision, asked.as_of)
    return flow, next(each for each in flow.triggers if each.id == audience["triggerId"])


def _templates(asked: Asked) -> list[Any]:
    _, trigger = _listener(asked)
    requirements = [
        requirement for each in trigger.preconditions for requirement in each.requirements.values()
    ]
    conditions = [condition_templates(each) for each in (trigger.conditions, *requirements)]
    return [conditions, trigger.inputs, trigger.labels, "{{ execution }}"]


@question(_templates, author=lambda asked: _listener(asked)[0])
def match(asked: Asked) -> dict[str, Any] | None:
    """Returns None, or only a `warning`, if this state change does not fire the trigger."""
    audience, (flow, trigger) = asked.argument["audience"], _listener(asked)
    fence = asked.catalog.fence(audience["flowKey"], audience["revision"], asked.as_of)
    with asked.for_another(flow, fence) as for_listener:
        return _match(for_listener, flow, trigger)


def _match(asked: Asked, flow: Flow, trigger: Trigger) -> dict[str, Any] | None:
    upstream = asked.argument["upstream"]
    told = upstream["trigger"]
    ended = {"endDate": told["endDate"]} if "endDate" in told else {}
    # A 2.0 trigger's `when` sees the upstream execution as that sees itself.
    as_upstream = asked.seeing(
        flow={
            "id": told["flowId"],
            "namespace": told["namespace"],
            "revision": told["flowRevision"],
            "tenantId": asked.tenant,
        },
        execution={**asked.variables["execution"], "state": told["state"], **ended},
    )
    asked = as_upstream.seeing(
        flow=describe_flow(asked.tenant, flow, asked.argument["audience"]["revision"]),
        trigger=told,
        **({"vars": flow.variables} if flow.variables else {}),
    )
    facts, errors = facts_of(as_upstream if flow.dialect == "2.0" else asked, upstream), list[Exception]()
    fires = all_hold(trigger.conditions, facts, errors)
    requirements = {
        each.id: [name for name, needed in each.requirements.items() if all_hold(needed, facts, errors)]
        for each in (trigger.preconditions if fires or errors else ())
    }
    warning = {"warning": failed_when(asked, trigger, errors[0])} if errors and flow.dialect == "2.0" else {}
    if not fires:  # Its `when` is also tried on executions on which it does not depend.
        return warning if warning and (not requirements or any(requirements.values())) else None
    # With preconditions, `trigger.outputs` is complete only once the window is.
    later = {
        name: each
        for name, each in trigger.inputs.items()
        if requirements and _reads_only_trigger(asked, each)
    }
    answer = {"latches": requirements, "templates": later, **warning}
    try:
        now = {name: each for name, each in trigger.inputs.items() if name not in later}
        return answer | {"inputs": asked.vault.fit(asked.kept(now)), "labels": asked.labels(trigger.labels)}
    except USER_ERRORS as error:
        return answer | {"error": asked.line(f"The trigger `{trigger.id}` of {flow.id} cannot fire: {error}")}


def _reads_only_trigger(asked: Asked, template: Any) -> bool:
    return {path[:1] for path in references(template, {}, asked.host)} == {("trigger",)}
