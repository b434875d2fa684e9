"""Questions about an execution as a whole."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from streams.engine.ids import digest_of_key
from streams.engine.questions.about_events import purpose_of
from streams.engine.questions.about_tasks import deep_merge
from streams.engine.questions.about_triggers import all_hold, facts_of, failed_when, reads_event
from streams.engine.questions.asking import (
    KEY_CHARACTERS_SHOWN,
    USER_ERRORS,
    Asked,
    check_labels,
    condition_templates,
    input_templates,
    question,
)
from streams.engine.questions.inputs import checked_inputs
from streams.engine.records.base import flow_key
from streams.flow.inputs.resolving import type_output
from streams.flow.masking import MASK
from streams.flow.model import PRIORITY_MAX, Check, Input, Output
from streams.flow.properties import PropertyError, convert
from streams.flow.triggers.conditions import Facts, holds
from streams.flow.vault import Damaged, quoted
from streams.pebble import TemplateError, to_text

Answer = dict[str, Any]


def _admission_templates(asked: Asked) -> list[Any]:
    flow, start = asked.flow, asked.argument
    conditions = [condition_templates(each.conditions) for each in flow.triggers if each.id == start["gate"]]
    checks = [each.condition for each in flow.checks]
    return [
        input_templates(flow.inputs),
        start["templates"],
        start["labels"],
        checks,
        conditions,
        [[each.event, each.deduplication_key] for each in flow.triggers if each.id == start.get("purposeOf")],
        "{{ trigger }}",
    ]


@question(_admission_templates)
def admit(asked: Asked) -> Answer | None:
    """The inputs and labels of a new execution, or None if its trigger's conditions say no."""
    try:
        return _admitted(asked)
    except USER_ERRORS as error:
        if not asked.argument.get("eventOf"):
            raise
        return _failed_event(asked, error)


def _failed_event(asked: Asked, error: Exception) -> Answer:
    """Blames the event, and keeps the inputs and labels that can be made, for the flow's `errors`."""
    start = asked.argument
    text = _blaming_event(asked, start["eventOf"], error)
    answer: Answer = {"inputs": None, "labels": {}, "error": asked.line(text), "isHandled": True}
    with suppress(*USER_ERRORS):
        answer["inputs"] = _inputs(asked)
    for key, template in start["labels"].items():
        with suppress(*USER_ERRORS):
            answer["labels"] = check_labels(answer["labels"] | asked.labels({key: template}))
    return answer


def _blaming_event(asked: Asked, trigger_id: str, error: Exception) -> str:
    event = asked.vault.open(asked.variables.get("trigger")) or {}
    cause = f"cannot be read: {event['error']}" if "error" in event else f"does not fit the flow: {error}"
    return f"What the trigger `{trigger_id}` has received {cause}"


def _inputs(asked: Asked) -> Any:
    start, inputs = asked.argument, asked.argument["inputs"]
    if start["templates"]:
        inputs = {**asked.with_nulls().kept(start["templates"]), **(asked.vault.unwrapped(inputs) or {})}
    if start["inputsAre"] == "checked":
        return inputs
    return checked_inputs(asked, asked.flow.inputs, inputs, typed=start["inputsAre"] == "raw")


def _admitted(asked: Asked) -> Answer | None:
    start, flow = asked.argument, asked.flow
    if start["gate"]:
        planned = asked.vault.open(asked.variables["trigger"]).get("date")
        facts = Facts(
            asked.render, asked.host, datetime.fromisoformat(planned) if planned else asked.host.now()
        )
        [trigger] = (each for each in flow.triggers if each.id == start["gate"])
        conditions = (
            each for each in trigger.conditions if "eventOf" not in start or reads_event(each, {}, asked.host)
        )
        try:
            if not all(holds(condition, facts) for condition in conditions):
                return None
        except TemplateError as error:
            # In the dialect 2.0 that means no, unless an outside event would be dropped.
            if flow.dialect != "2.0" or trigger.kind == "outside":
                raise
            return {"declined": failed_when(asked, trigger, error)}
    answer: Answer = {}
    if (sender := flow.trigger(start.get("purposeOf"))) and "event" in (answer := purpose_of(asked, sender)):
        return answer
    inputs = _inputs(asked)
    answer |= {"inputs": inputs, "labels": asked.labels(start["labels"]) if start["labels"] else {}}
    if start["checks"]:
        broken = [each for each in flow.checks if not _passes(asked.seeing(inputs=inputs or {}), each)]
        if blocking := [each.message for each in broken if each.behavior == "BLOCK_EXECUTION"]:
            raise PropertyError(f"Blocked by the flow's checks: {'; '.join(blocking)}")
        if failing := [each.message for each in broken if each.behavior == "FAIL_EXECUTION"]:
            answer["error"] = f"Failed by the flow's checks: {'; '.join(failing)}"
    return answer


@question(
    lambda asked: [*asked.flow.keys.values(), asked.flow.priority, asked.argument and "{{ trigger.error }}"]
)
def keys(asked: Asked) -> Answer:
    """The argument is the outside trigger whose event is to be blamed for an error, if there is one."""
    try:
        return _keys(asked)
    except USER_ERRORS as error:
        if not asked.argument:
            raise
        raise PropertyError(_blaming_event(asked, asked.argument, error)) from None


def _keys(asked: Asked) -> Answer:
    """The execution's priority, and the key for each word: as a digest, and as it may be shown."""
    digests, shown = {}, {}
    for word, template in asked.flow.keys.items():
        with asked.apart(), _naming(f"The key of `{word}`"):
            text = "" if template is None else to_text(asked.render(template))
            digests[word] = digest_of_key(text)
            if template is not None:
                shown[word] = MASK if asked.vault.secrets else quoted(text[:KEY_CHARACTERS_SHOWN])
    with _naming("`priority`"):
        priority = convert(asked.render(asked.flow.priority), int | None) or 0
        if abs(priority) > PRIORITY_MAX:
            raise PropertyError(f"it must be from -{PRIORITY_MAX} to {PRIORITY_MAX}")
    return {"digests": digests, "shown": shown, "priority": priority}


@contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except USER_ERRORS as error:
        raise PropertyError(f"{subject} cannot be rendered: {error}") from None


def _other_inputs(asked: Asked) -> tuple[Input, ...]:
    flow = flow_key(asked.tenant, asked.flow.namespace, asked.flow.id)
    revision = asked.catalog.revision(flow, asked.argument[0], asked.as_of)
    return asked.catalog.compile(revision, asked.as_of).inputs if revision else ()


@question(lambda asked: input_templates(_other_inputs(asked)))
def migrated_inputs(asked: Asked) -> Any:
    """The argument is another revision's number, and the inputs that are to gain its defaults."""
    declared, given = _other_inputs(asked), asked.vault.unwrapped(asked.argument[1]) or {}
    checked = asked.vault.unwrapped(checked_inputs(asked, declared, given))
    return asked.vault.fit(deep_merge(checked, given))


@question(lambda asked: [])
def damaged_input(asked: Asked) -> str | None:
    """What is wrong with the first of these stored values that can never be read."""
    try:
        for reference in asked.argument:
            asked.vault.load(reference)
    except Damaged as error:
        return str(error)
    return None


def _passes(asked: Asked, check: Check) -> bool:
    return to_text(asked.render(check.condition)).strip() == "true"


@question(lambda asked: input_templates(asked.flow.task(asked.argument["task"]).on_resume))
def resume_inputs(asked: Asked) -> Any:
    return checked_inputs(asked, asked.flow.task(asked.argument["task"]).on_resume, asked.argument["inputs"])


@question(lambda asked: [[each.value for each in asked.flow.outputs], asked.argument])
def results(asked: Asked) -> Any:
    """The flow's outputs or, if it declares none, those that its caller asks for in the argument."""
    if not asked.flow.outputs:
        return asked.vault.fit(asked.kept(asked.argument))
    return asked.vault.fit(declared_outputs(asked, asked.flow.outputs, "flow"))


def declared_outputs(asked: Asked, declared: tuple[Output, ...], owner: str) -> dict[str, Any]:
    outputs = {}
    for output in declared:
        try:
            with asked.apart():
                if (value := _output(asked, output)) is not None:
                    outputs[output.id] = value
        except USER_ERRORS as error:
            if output.required:
                raise PropertyError(f"Cannot make the {owner}'s output `{output.id}`: {error}") from None
    return outputs


def _output(asked: Asked, output: Output) -> Any:
    value = type_output(output, asked.with_nulls().render(output.value))
    if value is None:
        return None
    return asked.vault.encrypt_input(value) if output.type == "SECRET" else asked.vault.seal(value)


@question(lambda asked: [condition_templates(each.conditions) for each in asked.flow.listeners])
def listeners(asked: Asked) -> list[int]:
    facts = facts_of(asked, asked.argument)
    return [place for place, each in enumerate(asked.flow.listeners) if all_hold(each.conditions, facts)]


@question(lambda asked: [each.assertion for each in asked.flow.sla])
def violated_sla(asked: Asked) -> int | None:
    for place, sla in enumerate(asked.flow.sla):
        try:
            if sla.assertion is not None and not asked.test(sla.assertion):
                return place
        except USER_ERRORS:
            continue  # An assertion may name an output that does not exist yet.
    return None
