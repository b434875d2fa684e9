"""The three retry policies."""

from collections.abc import Iterator
from itertools import pairwise

from streams.flow.grammar.shapes import (
    CONDITION,
    DURATION,
    FLAG,
    POSITIVE,
    TEXT,
    Field,
    Node,
    Shape,
    Value,
    by_name,
    choice,
    required,
)
from streams.flow.problems import Finding
from streams.flow.properties import parse_duration


def _policy(name: str, description: str, rising: list[tuple[str, ...]], **fields: Field) -> Shape:
    def durations_rise(retry: Node) -> Iterator[Finding]:
        for keys in rising:
            for short, long in pairwise(key for key in keys if key in retry):
                if parse_duration(retry[short]) >= parse_duration(retry[long]):
                    yield Finding((short,), f"`{short}` must be less than `{long}`", "change one of them")

    shared = {
        "type": required(TEXT),
        "maxAttempts": Field(POSITIVE, "The most attempts, the first included."),
        "maxDuration": Field(DURATION, "No retry starts later than this after the first attempt."),
        "warningOnRetry": Field(FLAG, "Ends a success after a retry as WARNING.", default=False),
        "behavior": Field(choice("RETRY_FAILED_TASK", "CREATE_NEW_EXECUTION"), default="RETRY_FAILED_TASK"),
        "when": Field(CONDITION, "Retries only if this holds for `error.message`, `.code` and `.outputs`."),
    }
    return Shape(
        name,
        shared | fields,
        description,
        old_spellings={"maxAttempt": "maxAttempts"},
        rules=(durations_rise,),
    )


RETRIES = by_name(
    _policy(
        "constant",
        "Waits the same time before each retry.",
        [("interval", "maxDuration")],
        interval=required(DURATION),
    ),
    _policy(
        "exponential",
        "Waits longer before each retry.",
        [("interval", "maxDuration"), ("interval", "maxInterval")],
        interval=required(DURATION),
        maxInterval=required(DURATION),
        delayFactor=Field(Value(float), default=2),
    ),
    _policy(
        "random",
        "Waits a random time before each retry.",
        [("minInterval", "maxInterval", "maxDuration")],
        minInterval=required(DURATION),
        maxInterval=required(DURATION),
    ),
)
