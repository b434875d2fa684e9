"""Preconditions: requirements that executions meet. A trigger fires once enough are met within a window."""

from streams.engine.effects import Effect, Rows
from streams.engine.ids import derived_id
from streams.engine.questions.about_tasks import deep_merge
from streams.engine.records.flows import RequirementsMet, Window
from streams.engine.times import to_datetime, to_millis
from streams.engine.triggers import started
from streams.flow.model import Preconditions, Trigger
from streams.flow.triggers.windows import window_at


def meet(rows: Rows, trigger: Trigger, match: RequirementsMet) -> list[Effect]:
    windows = [(each, _note(rows, each, match)) for each in trigger.preconditions]
    if match.start is None or not all(
        window and len(window.met) >= (each.needed or len(each.requirements)) for each, window in windows
    ):
        return []
    outputs = None
    for each, window in windows:
        outputs = deep_merge(outputs, window.outputs) if window and window.outputs else outputs
        if each.reset_on_success:
            rows.delete(_key(match, each))
    if outputs and match.start.trigger:
        variables = match.start.trigger.variables
        variables["outputs"] = deep_merge(outputs, variables.get("outputs", outputs))
    return started(match.start, match.adopt)


def _note(rows: Rows, preconditions: Preconditions, match: RequirementsMet) -> Window | None:
    """Returns the window that is open at the match, having noted in it what the match has met."""
    key, met = _key(match, preconditions), match.met.get(preconditions.id, [])
    definition = definition_of(preconditions)
    window = rows.get(key, Window)
    if window is None or window.definition != definition or match.at >= window.end:
        start, end = map(to_millis, window_at(preconditions.window, to_datetime(match.at)))
        if not met or not start <= match.at < end:
            return None
        window = Window(definition=definition, start=start, end=end, outputs=match.outputs)
    elif match.at < window.start and preconditions.window.type != "SLIDING_WINDOW":
        return None  # The match belongs to the window before, and has come late.
    window.met = sorted({*window.met, *met})
    rows.put(key, window)
    return window


def definition_of(preconditions: Preconditions) -> str:
    """Stored windows hold this digest, so the text that it is made from must never change."""
    return derived_id(
        f"Preconditions(id={preconditions.id!r}, latches={preconditions.requirements!r}, "
        f"window={preconditions.window!r}, reset_on_success={preconditions.reset_on_success})"
    )


def _key(match: RequirementsMet, preconditions: Preconditions) -> str:
    return f"{match.flow}/window/{preconditions.id}"
