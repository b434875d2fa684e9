"""What a Flow trigger waits for, in the words of the dialect 2.0."""

from collections.abc import Iterator
from datetime import UTC, datetime, time

from streams import pebble
from streams.flow.grammar.conditions import LENGTH
from streams.flow.grammar.shapes import (
    CONDITION,
    DURATION,
    POSITIVE,
    STATES,
    TEXT,
    ZONE,
    Field,
    ListOf,
    MapOf,
    Node,
    Shape,
    Value,
    choice,
    warning,
)
from streams.flow.problems import Finding
from streams.flow.properties import parse_duration

# By type of window: its keys, each with the name that it has in a `timeWindow`.
WINDOW_TYPES = {
    "DAILY_TIME_DEADLINE": {"deadline": "deadline"},
    "DAILY_TIME_WINDOW": {"from": "startTime", "to": "endTime"},
    "SLIDING_WINDOW": {"lookback": "window"},
    "DURATION_WINDOW": {"every": "window", "offset": "windowAdvance"},
}
UPSTREAM = {
    "namespace": Field(TEXT),
    "flowId": Field(TEXT),
    "states": Field(STATES),
    "labels": Field(MapOf(TEXT)),
}
# Kestra's migration guide has these names, which do not exist.
_MEANT = {"state": "execution.state", "namespace": "flow.namespace", "flowId": "flow.id"}


def window_types(window: Node) -> list[str]:
    return [name for name, keys in WINDOW_TYPES.items() if window.keys() & keys]


def _window_is_sound(window: Node) -> Iterator[Finding]:
    if len(window_types(window)) > 1:
        way_out = "keep one of `deadline`, `from` with `to`, `lookback`, and `every` with `offset`"
        yield Finding((), "this window is of more than one kind", way_out)
    if ("from" in window) != ("to" in window):
        yield Finding((), "a window needs both `from` and `to`, or neither", "add the other", "missing")
    for key in ("every", "lookback"):
        if key in window and not parse_duration(window[key]):
            yield Finding((key,), "a window cannot be empty", "give it a length, such as PT1H")


def names_exist(node: Node) -> Iterator[Finding]:
    paths = pebble.references(node.get("when"), {}, pebble.Host(datetime.fromtimestamp(0, UTC), ""))
    for name in sorted(_MEANT.keys() & {path[0] for path in paths if path}):
        yield warning(("when",), f"there is no `{name}` here, so this never holds", f"write `{_MEANT[name]}`")


def minimum_fits(trigger: Node) -> Iterator[Finding]:
    is_counted = trigger.get("mode") == "AT_LEAST"
    if is_counted and "minSatisfied" not in trigger:
        yield Finding((), "the mode AT_LEAST needs `minSatisfied`", "add it", "missing")
    if trigger.get("minSatisfied", 0) > len(trigger.get("dependsOn", ())):
        yield Finding(("minSatisfied",), "`minSatisfied` is more than the entries of `dependsOn`", "lower it")
    elif "minSatisfied" in trigger and not is_counted:
        yield warning(("minSatisfied",), "`minSatisfied` has no effect in this mode", "set `mode: AT_LEAST`")
    if "window" in trigger and not trigger.get("dependsOn"):
        yield warning(("window",), "`window` has no effect without `dependsOn`")


_WINDOW = Shape(
    "a window",
    dict.fromkeys(("deadline", "from", "to"), Field(Value(time)))
    | {
        "every": LENGTH["window"],
        "offset": LENGTH["windowAdvance"],
        "lookback": Field(DURATION),
        "timezone": Field(ZONE, default="UTC"),
    },
    rules=(_window_is_sound,),
)
_ENTRY = Shape("an entry of `dependsOn`", UPSTREAM | {"when": Field(CONDITION)}, rules=(names_exist,))

DEPENDS_ON = {
    "dependsOn": Field(ListOf(_ENTRY), "The executions to wait for."),
    "mode": Field(choice("ALL", "ANY", "AT_LEAST"), "How many entries must be met.", default="ALL"),
    "minSatisfied": Field(POSITIVE, "The number for the mode AT_LEAST."),
    "window": Field(_WINDOW, "When they must be met. By default, on one day."),
}
