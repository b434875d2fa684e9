"""Functions that need nothing but the variables and the host's clock and seed."""

from collections.abc import Iterator, Mapping
from typing import Any

from streams.pebble.errors import TemplateError
from streams.pebble.filters.dates import DATE_STEPS, FORMAT_PARAMETERS, formatted
from streams.pebble.formats.ion import parse_ion
from streams.pebble.java.numbers import is_number, is_whole, truncate
from streams.pebble.operators import OPERATORS
from streams.pebble.printing import parse_json
from streams.pebble.renderer import Renderer, Visible
from streams.pebble.signatures import (
    FUNCTIONS,
    anything,
    boolean,
    items,
    mapping,
    optional,
    text,
    text_or_null,
    truncated,
    whole,
)
from streams.pebble.values import List, in_hash_order

ERROR_LOGS = "#errorLogs"

_BASE62 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_KSUID_EPOCH = 1_400_000_000
_MAX_NANO_ID = 1000
_ID_STEPS = 20


@FUNCTIONS.add("range", start=anything, end=anything, increment=optional(truncated, 1))
def _range(renderer: Renderer, start: Any, end: Any, step: int) -> list[Any]:
    letters = all(isinstance(bound, str) and len(bound) == 1 for bound in (start, end))
    if not letters and not (is_number(start) and is_number(end)):
        raise ValueError("the bounds must be two numbers or two single characters")
    if step == 0:
        raise ValueError("the increment must not be 0")
    first, last = (ord(start), ord(end)) if letters else (truncate(start), truncate(end))
    count = max(0, (last - first) // step + 1)
    renderer.spend_on_items(count)
    numbers = range(first, first + count * step, step)
    return [chr(code) for code in numbers if not 0xD800 <= code <= 0xDFFF] if letters else list(numbers)


@FUNCTIONS.add("now", **FORMAT_PARAMETERS)
def _now(renderer: Renderer, pattern: str, zone: str, _: str | None, locale: str) -> str:
    from streams.pebble.dates.moments import Moment

    renderer.spend(DATE_STEPS)
    now = renderer.host.now()
    return formatted(Moment(now.replace(microsecond=0), now.microsecond * 1000), pattern, zone, locale)


@FUNCTIONS.add("fromJson json", json=text_or_null)
def _from_json(renderer: Renderer, source: str | None) -> Any:
    return None if source is None else parse_json(renderer, source)


@FUNCTIONS.add("fromIon", ion=text_or_null, allRows=optional(boolean, False))
def _from_ion(renderer: Renderer, source: str | None, all_rows: bool) -> Any:
    if source is None:
        return None
    rows = parse_ion(renderer, source)
    return list(rows) if all_rows else next(rows, None)


@FUNCTIONS.add("yaml", yaml=text)
def _from_yaml(renderer: Renderer, source: str) -> Any:
    from streams.pebble.formats.yaml_text import parse_yaml

    return parse_yaml(renderer, source)


def _extreme(renderer: Renderer, symbol: str, candidates: tuple[Any, ...]) -> Any:
    best = None
    for candidate in candidates:
        if best is None or OPERATORS[symbol](renderer, candidate, best):
            best = candidate
    return best


FUNCTIONS.add("max", variadic=True)(lambda renderer, *candidates: _extreme(renderer, ">", candidates))
FUNCTIONS.add("min", variadic=True)(lambda renderer, *candidates: _extreme(renderer, "<", candidates))


@FUNCTIONS.add("block", name=text)
def _block(renderer: Renderer, name: str) -> str:
    block = renderer.template.blocks.get(name)
    return renderer.run(block) if block else ""


@FUNCTIONS.add("printContext fetchContext")
def _context(renderer: Renderer) -> dict[str, Any]:
    return in_hash_order(renderer, Visible(renderer.scopes, renderer.variables))


@FUNCTIONS.add("errorLogs")
def _error_logs(renderer: Renderer) -> Any:
    return renderer.read(ERROR_LOGS) or []


def loop_values(renderer: Renderer) -> list[Any]:
    """The value of each loop around the current task run, outermost first."""
    parents = renderer.read("parents")
    parents = parents if isinstance(parents, List) else ()
    renderer.spend(len(parents))
    runs = [parent.get("taskrun") for parent in reversed(parents) if isinstance(parent, Mapping)]
    return [
        *(run.get("value") for run in runs if isinstance(run, Mapping)),
        renderer.read("taskrun", "value"),
    ]


@FUNCTIONS.add("currentEachOutput", outputs=mapping)
def _current_each_output(renderer: Renderer, outputs: Any) -> Any:
    for value in loop_values(renderer):
        outputs = outputs.get(value) if isinstance(outputs, Mapping) and isinstance(value, str) else None
    return outputs


@FUNCTIONS.add("loopOutputs", outputs=items, name=text)
def _loop_outputs(renderer: Renderer, passes: Any, name: str) -> list[Any]:
    renderer.spend_on_items(len(passes))
    outputs = [each.get("outputs") if isinstance(each, Mapping) else None for each in passes]
    if (
        name != "uri"
        and outputs
        and all(isinstance(each, Mapping) and list(each) == ["uri"] for each in outputs)
    ):
        raise TemplateError(
            "These passes have stored their outputs in files. Give the Loop `fetchType: FETCH`"
        )
    return [each.get(name) if isinstance(each, Mapping) else None for each in outputs]


@FUNCTIONS.add("env", name=text_or_null, default=optional(anything))
def _env(renderer: Renderer, name: str | None, default: Any) -> Any:
    value = renderer.read("envs", name or "")
    return default if value in (None, "") else value


@FUNCTIONS.add("tasksWithState", state=text)
def _tasks_with_state(renderer: Renderer, state: str) -> list[dict[str, Any]]:
    state = state.upper()
    return [
        {"state": state} | ({} if value is None else {"value": value}) | {"taskId": task}
        for task, value, found in _task_states(renderer)
        if isinstance(found, str) and found.upper() == state
    ]


def _task_states(renderer: Renderer) -> Iterator[tuple[str, str | None, Any]]:
    tasks = renderer.read("tasks")
    for task, details in tasks.items() if isinstance(tasks, Mapping) else ():
        renderer.spend(1)
        for key, detail in details.items() if isinstance(details, Mapping) else ():
            renderer.spend(4)
            if isinstance(detail, Mapping):
                yield task, key, detail.get("state")
            elif key == "state":
                yield task, None, detail


def _random(renderer: Renderer, bits: int) -> int:
    renderer.spend(_ID_STEPS)
    return int.from_bytes(renderer.host.random_bytes(-(-bits // 8))) % (1 << bits)


def _in_base(number: int, alphabet: str, length: int) -> str:
    digits = []
    for _ in range(length):
        number, digit = divmod(number, len(alphabet))
        digits.append(alphabet[digit])
    return "".join(reversed(digits))


@FUNCTIONS.add("uuid")
def _uuid(renderer: Renderer) -> str:
    """A UUID of version 7: the time in milliseconds, then random bits."""
    milliseconds = int(renderer.host.now().timestamp() * 1000)
    digits = f"{milliseconds:012x}7{_random(renderer, 12):03x}{2 << 62 | _random(renderer, 62):016x}"
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


@FUNCTIONS.add("id")
def _id(renderer: Renderer) -> str:
    return _in_base(_random(renderer, 128), _BASE62, 22)


@FUNCTIONS.add("ksuid")
def _ksuid(renderer: Renderer) -> str:
    seconds = (int(renderer.host.now().timestamp()) - _KSUID_EPOCH) % 2**32
    return _in_base(seconds << 128 | _random(renderer, 128), _BASE62, 27)


@FUNCTIONS.add("nanoId", length=optional(anything), alphabet=optional(anything))
def _nano_id(renderer: Renderer, length: Any, alphabet: Any) -> str:
    length = length if is_whole(length) else 21
    alphabet = alphabet if isinstance(alphabet, str) else _BASE62 + "-_"
    if not (least := int(renderer.host.dialect == "2.0")) <= length <= _MAX_NANO_ID:
        raise ValueError(f"the length must be from {least} to {_MAX_NANO_ID}")
    if length and not alphabet:
        raise ValueError("the alphabet is empty")
    renderer.spend(2 * length)
    return _in_base(_random(renderer, length * len(alphabet).bit_length() + 64), alphabet, length)


@FUNCTIONS.add("randomInt", lower=whole, upper=whole)
def _random_int(renderer: Renderer, lower: int, upper: int) -> int:
    if upper < lower:
        raise ValueError("upper is less than lower")
    return lower + _random(renderer, 128) % max(upper - lower, 1)
