"""The options that say where in a topic to begin."""

import re
from collections.abc import Sequence

from streams.cli.options.common import TIME, Parsed, bundle, option
from streams.ops.log_replay.reading import StartPoint


def _parse_offset(value: str) -> tuple[int | None, int]:
    if not (match := re.fullmatch(r"(?:([0-9]{1,9}):)?([0-9]{1,18})", value.strip())):
        raise ValueError(f"{value!r} is not OFFSET or PARTITION:OFFSET")
    return int(match[1]) if match[1] else None, int(match[2])


def _start_point(since: int | None, from_offset: Sequence[tuple[int | None, int]]) -> StartPoint:
    return StartPoint(since or 0, dict(from_offset))


_OFFSET = Parsed("[partition:]offset", _parse_offset)

start_point_options = bundle(
    "start_point",
    _start_point,
    option("--since", type=TIME, show_default="the oldest record", help="A date, or an age such as 7d."),
    option("--from-offset", type=_OFFSET, multiple=True, help="In one partition, or in all. Repeatable."),
)
