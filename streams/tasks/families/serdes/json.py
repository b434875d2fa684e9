"""`io.kestra.plugin.serdes.json.*`: between JSON and Ion, a row at a time."""

import re
from collections.abc import Iterator
from datetime import datetime, tzinfo
from itertools import chain, islice
from typing import Any, TextIO

import msgspec

from streams import exact_json
from streams.tasks import Context, Refused, TaskError, task
from streams.tasks.files.lines import MAX_LINE_LENGTH
from streams.tasks.files.rows import json_of, read_rows, write_rows
from streams.tasks.files.text import bounded_lines, create_text, known_charset_and_zone, open_text

_PREFIX = "io.kestra.plugin.serdes.json."
_READ_AHEAD = 2**16
_END_OF_VALUE = re.compile(r"[\s,\]]")


@task(_PREFIX + "JsonToIon", aliases=[_PREFIX + "JsonReader"], rules=[known_charset_and_zone])
def json_to_ion(
    context: Context, *, from_: str, new_line: bool = True, charset: str = "UTF-8"
) -> dict[str, Any]:
    """Converts JSON lines, or with `newLine: false` one JSON array or object, to Ion."""
    with open_text(context, from_, charset) as text:
        return write_rows(context, _values_by_line(text) if new_line else _Document(text).rows())


@task(
    _PREFIX + "IonToJson",
    aliases=[_PREFIX + "JsonWriter"],
    rules=[known_charset_and_zone],
    ignored={"shouldKeepAnnotations": Refused("annotations are dropped")},
)
def ion_to_json(
    context: Context,
    *,
    from_: str,
    new_line: bool = True,
    charset: str = "UTF-8",
    time_zone_id: str | None = None,
) -> dict[str, Any]:
    """Converts Ion to JSON lines, or with `newLine: false` to one array. A lone row is then written bare."""
    values = read_rows(context, from_)
    if time_zone_id:
        from streams.pebble.dates.moments import zone_named

        zone = zone_named(time_zone_id)
        values = (_in_zone(row, zone) for row in values)
    rows, size = (json_of(row).decode() for row in values), 0
    with create_text(context, uri := context.new_uri(".jsonl" if new_line else ".json"), charset) as text:
        first = list(islice(rows, 2))
        is_array = not new_line and len(first) != 1
        text.write("[" if is_array else "")
        for row in chain(first, rows):
            text.write(f"{row}\n" if new_line else f",{row}" if size else row)
            size += 1
        text.write("]" if is_array else "")
    return {"uri": uri, "size": size}


def _in_zone(value: Any, zone: tzinfo) -> Any:
    if isinstance(value, dict):
        return {key: _in_zone(each, zone) for key, each in value.items()}
    if isinstance(value, list):
        return [_in_zone(each, zone) for each in value]
    return value.astimezone(zone) if isinstance(value, datetime) and value.tzinfo else value


def _values_by_line(text: TextIO) -> Iterator[Any]:
    for number, line in enumerate(bounded_lines(text), 1):
        if line.strip():
            try:
                yield exact_json.decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                raise TaskError(
                    f"line {number} is not a JSON value ({error}); "
                    "if the file is one JSON document, set `newLine: false`"
                ) from None


class _Document:
    """The items of a JSON array of any length, each decoded by the standard library."""

    def __init__(self, text: TextIO) -> None:
        import json

        self._text = text
        self._decode = json.JSONDecoder(parse_float=exact_json.fraction).raw_decode
        self._blanks = re.compile(r"\s*")
        self._buffer, self._at, self._lines_gone = "", 0, 0

    def rows(self) -> Iterator[Any]:
        if not self._take("["):
            yield self._value()
        elif not self._take("]"):
            yield self._value()
            while self._take(","):
                yield self._value()
            if not self._take("]"):
                raise self._fault("expected `,` or `]`", self._at)
        if self._next_character():
            raise self._fault("more follows the document; for JSON lines, set `newLine: true`", self._at)

    def _take(self, character: str) -> bool:
        found = self._next_character() == character
        self._at += found
        return found

    def _next_character(self) -> str:
        while True:
            self._at = self._blanks.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _value(self) -> Any:
        """Decodes a value. The buffer may stop anywhere, so it reads on until the value or the file ends."""
        self._next_character()
        while True:
            try:
                value, end = self._decode(self._buffer, self._at)
            except RecursionError:
                raise self._fault("it is nested too deeply", self._at) from None
            except ValueError as error:
                if not self._read_more():
                    reason, position = getattr(error, "msg", str(error)), getattr(error, "pos", self._at)
                    raise self._fault(reason, position) from None
            else:
                if _END_OF_VALUE.match(self._buffer, end) or not self._read_more():
                    self._at = end
                    return value

    def _read_more(self) -> bool:
        """Doubles the buffer, up to one row's limit, so that a large value is decoded only a few times."""
        unread = len(self._buffer) - self._at
        if more := unread <= MAX_LINE_LENGTH and self._text.read(max(_READ_AHEAD, unread)):
            self._lines_gone += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _fault(self, reason: str, position: int) -> TaskError:
        line = self._lines_gone + self._buffer.count("\n", 0, position) + 1
        if len(self._buffer) - self._at > MAX_LINE_LENGTH:
            reason += f"; or its row is over the limit of {MAX_LINE_LENGTH:,} characters"
        return TaskError(f"line {line} is not valid JSON: {reason}")
