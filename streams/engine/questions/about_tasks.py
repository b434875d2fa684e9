"""Questions about one task run."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Literal

from streams.engine.questions.asking import Asked, question
from streams.engine.records.events import LEVELS
from streams.engine.times import iso_date, iso_duration, to_millis
from streams.flow.grammar.tasks import APPROVAL
from streams.flow.model import Kind
from streams.flow.properties import PropertyError, convert, loop_values, parse_duration
from streams.flow.vault import VALUE_BYTES_MAX, quoted, size_of
from streams.pebble import to_text

LINES_MAX = 1000
APPROVALS_MAX, NAMES_BYTES_MAX = 100, 20_000
Level = Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR"]
Answer = dict[str, Any]


@question(lambda asked: asked.task.run_if)
def should_run(asked: Asked) -> bool:
    return asked.test(asked.task.run_if)


@question(lambda asked: asked.task.worker_group)
def worker_group(asked: Asked) -> str:
    if group := to_text(asked.render(asked.task.worker_group)).strip():
        asked.fence.check_worker_group(group)
    return group


@question(lambda asked: asked.task.timeout)
def timeout(asked: Asked) -> int | None:
    return _timeout(asked)


@question(lambda asked: asked.argument["when"])
def should_retry(asked: Asked) -> bool:
    outputs = asked.vault.open(asked.argument["outputs"]) or {}
    error = {
        "message": asked.vault.open(asked.argument["message"]),
        "code": outputs.get("code", outputs.get("exitCode")),
    }
    return asked.seeing(error=quoted(error) | {"outputs": asked.argument["outputs"]}).test(
        asked.argument["when"]
    )


@question()
def branch(asked: Asked) -> Answer:
    """Chooses the branch of an If or a Switch. `case` is None for the task's own `tasks`."""
    task = asked.task
    if task.kind is Kind.IF:
        holds = asked.test(task.properties["condition"])
        return {"case": None if holds else "else", "outputs": {"evaluationResult": holds}}
    value = to_text(asked.render(task.properties["value"]))
    outputs = {"value": asked.vault.seal(value), "defaults": value not in task.cases}
    if value not in task.cases and not task.tasks:
        error = asked.line(f"No case matches `{value}`, and there are no `defaults`")
        return {"error": error, "outputs": asked.vault.fit(outputs)}
    return {"case": value if value in task.cases else None, "outputs": asked.vault.fit(outputs)}


@question()
def width(asked: Asked) -> int:
    """How many children may run at once."""
    return max(0, int(asked.get("concurrent", int, 0)))


@question()
def fan_out(asked: Asked) -> Answer:
    """The width, and the state that a child's failure gives to those that are running."""
    way = asked.get("onChildFailure", Literal["CONTINUE", "CANCEL", "FAIL"], "CONTINUE")
    return {"limit": width.answer(asked), "interrupts": {"CANCEL": "CANCELLED", "FAIL": "FAILED"}.get(way)}


@question()
def loop(asked: Asked) -> Answer:
    limit = asked.get("concurrencyLimit", int, 1 if asked.task.kind is Kind.FOR_EACH else 0)
    with asked.apart():
        values = fitting_values(asked, loop_values(asked.render(asked.task.properties["values"])))
    return {"values": values, "limit": max(0, limit)}


def fitting_values(asked: Asked, texts: Iterable[str]) -> list[str]:
    """Seals a loop's values, and stores those that a row could not hold."""
    return [
        asked.vault.store(each)
        if len(each) > VALUE_BYTES_MAX // 6 and size_of(each) > VALUE_BYTES_MAX
        else each
        for each in map(asked.vault.seal, texts)
    ]


@question()
def loop_until(asked: Asked) -> Answer:
    longest = asked.get("maxDuration", timedelta)
    return {
        "holds": asked.test(asked.task.properties["condition"]),
        "interval": to_millis(asked.get("interval", timedelta, timedelta(minutes=1))),
        "maxIterations": asked.get("maxIterations", int),
        "maxDuration": None if longest is None else to_millis(longest),
        "fails": asked.get("failOnMaxReached", bool, False),
    }


@question(lambda asked: [asked.task.properties, asked.task.timeout])
def pause(asked: Asked) -> Answer:
    """Says how long a pause lasts, the state that it has if nobody resumes it, and who may."""
    if not asked.task.properties.keys() & APPROVAL:
        return _pause_length(asked, "RESUME")
    named = asked.task.properties.get("assignment", {})
    approval: Answer = {kind: convert(asked.render(names), list[str]) for kind, names in named.items()}
    names = [name for each in approval.values() for name in each]
    if any(map(asked.vault.holds_secret, names)) or size_of(names) > NAMES_BYTES_MAX:
        raise PropertyError(f"`assignment` may hold no secret, and take {NAMES_BYTES_MAX:,} bytes at most")
    if "assignment" in asked.task.properties and not any(names):
        raise PropertyError("`assignment` names nobody")
    approval["needed"] = needed = asked.get("approvals", int, 1)
    most = len(set(names)) if names and not approval.get("groups") else APPROVALS_MAX
    if not 1 <= needed <= most:
        raise PropertyError(f"`approvals` must be from 1 to {most}")
    return _pause_length(asked, "FAIL") | {"approval": approval}  # Silence approves nothing.


def _pause_length(asked: Asked, default_behavior: str) -> Answer:
    if (duration := asked.get("pauseDuration", timedelta)) is not None:
        behavior = asked.get("behavior", Literal["RESUME", "WARN", "FAIL", "CANCEL"], default_behavior)
        state = {"RESUME": "SUCCESS", "WARN": "WARNING", "FAIL": "FAILED", "CANCEL": "CANCELLED"}[behavior]
        return {"duration": to_millis(duration), "state": state}
    # As in Kestra, an allowed timeout still runs the pause's own tasks; an allowed FAIL does not.
    return {"duration": _timeout(asked), "state": "WARNING" if asked.task.allow_failure else "FAILED"}


@question(lambda asked: [asked.task.properties, asked.task.timeout])
def perform(asked: Asked) -> Answer:
    """Does a task that has no effect outside its execution.

    The answer may have `lines` or a `logFile`, `outputs`, an `error`, a time to `sleep`, or for the
    execution new `labels`, `variables` or a `state`.
    """
    answer = _PERFORMERS[asked.task.kind](asked)
    if asked.task.log_to_file and (lines := answer.pop("lines", None)):
        date, least = iso_date(to_millis(asked.host.now())), LEVELS[asked.task.log_level]
        shown = (
            f"{date} {level} {asked.vault.reveal(text)}\n" for level, text in lines if LEVELS[level] >= least
        )
        answer["logFile"] = asked.vault.store_log("".join(shown))
    return answer


def _timeout(asked: Asked) -> int | None:
    return None if asked.task.timeout is None else to_millis(parse_duration(asked.render(asked.task.timeout)))


def _log(asked: Asked) -> Answer:
    level = asked.get("level", Level, "INFO")
    message = asked.render(asked.task.properties.get("message", ""))
    texts = message[:LINES_MAX] if isinstance(message, list) else [message]
    return {"lines": [[level, asked.line(to_text(text))] for text in texts]}


def _return(asked: Asked) -> Answer:
    if (template := asked.task.properties.get("format")) is None:
        return {}
    text = to_text(asked.render(template))
    return {
        "lines": [["DEBUG", asked.line(text)]],
        "outputs": asked.vault.fit({"value": asked.vault.seal(text)}),
    }


def _output_values(asked: Asked) -> Answer:
    return {"outputs": {"values": asked.vault.fit(asked.kept_map(asked.task.properties.get("values")))}}


def _fail(asked: Asked) -> Answer:
    if "condition" in asked.task.properties and not asked.test(asked.task.properties["condition"]):
        return {}
    return {"error": asked.line(asked.get("errorMessage", str, "Task failure"))}


def _assert(asked: Asked) -> Answer:
    conditions = asked.task.properties["conditions"]
    if not isinstance(conditions, list):
        conditions = convert(asked.render(conditions), list[str])
    if not (failed := [each for each in conditions if not asked.test(each)]):
        return {}
    summary = f"{len(failed)} assertion{'s' * (len(failed) > 1)} failed!"
    return {
        "lines": [["ERROR", asked.line(f"Assertion `{each}` failed!")] for each in failed[:LINES_MAX]],
        "error": asked.line(f"{summary}\n{asked.get('errorMessage', str, '')}".strip()),
    }


def _sleep(asked: Asked) -> Answer:
    if (duration := asked.get("duration", timedelta)) is None:
        raise PropertyError("`duration` is empty")
    sleep, timeout = to_millis(duration), _timeout(asked)
    answer = {"lines": [["INFO", f"Waiting for {iso_duration(sleep)}"]], "sleep": sleep}
    if timeout is not None and timeout < sleep:
        return answer | {"sleep": timeout, "error": f"Timeout after {iso_duration(timeout)}"}
    return answer


def _labels(asked: Asked) -> Answer:
    labels = asked.labels(asked.task.properties["labels"])
    for key, value in labels.items():
        if key.startswith("system."):
            raise PropertyError(f"`{key}` is a system label, which only the engine can set")
        if not value:
            raise PropertyError(f"the label `{key}` has an empty value")
    return {"labels": labels}


def _set_variables(asked: Asked) -> Answer:
    current, new = asked.vault.unwrapped(asked.argument), asked.kept_map(asked.task.properties["variables"])
    if not asked.get("overwrite", bool, True) and (taken := [key for key in new if key in current]):
        raise PropertyError(f"`overwrite` is false, and these variables exist: {', '.join(taken)}")
    return {"variables": asked.vault.fit(deep_merge(current, new))}


def _unset_variables(asked: Asked) -> Answer:
    variables, forgiving = asked.vault.unwrapped(asked.argument), asked.get("ignoreMissing", bool, False)
    for name in asked.get("variables", list[str], []):
        try:
            variables = _without(variables, name.split("."))
        except KeyError:
            if not forgiving:
                raise PropertyError(f"there is no variable `{name}`, and `ignoreMissing` is false") from None
    return {"variables": asked.vault.fit(variables)}


def _exit(asked: Asked) -> Answer:
    states = Literal["SUCCESS", "WARNING", "KILLED", "FAILED", "CANCELLED", "CANCELED"]
    return {"state": asked.get("state", states, "SUCCESS").replace("CANCELED", "CANCELLED")}


def deep_merge(old: Any, new: Any) -> Any:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{key: deep_merge(old.get(key), each) for key, each in new.items()}}


def _without(values: Any, path: list[str]) -> dict[str, Any]:
    if not isinstance(values, Mapping) or path[0] not in values:
        raise KeyError(path[0])
    if path[1:]:
        return {**values, path[0]: _without(values[path[0]], path[1:])}
    return {key: each for key, each in values.items() if key != path[0]}


_PERFORMERS: Mapping[Kind, Callable[[Asked], Answer]] = {
    Kind.LOG: _log,
    Kind.RETURN: _return,
    Kind.OUTPUT_VALUES: _output_values,
    Kind.FAIL: _fail,
    Kind.ASSERT: _assert,
    Kind.SLEEP: _sleep,
    Kind.LABELS: _labels,
    Kind.SET_VARIABLES: _set_variables,
    Kind.UNSET_VARIABLES: _unset_variables,
    Kind.EXIT: _exit,
}
