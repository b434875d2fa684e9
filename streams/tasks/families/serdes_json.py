"""`io.kestra.plugin.serdes.json.*`: between JSON and Ion, a row at a time."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TextIO

import msgspec

from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.families.rows import json_of, read_rows, write_rows
from streams.tasks.families.text_files import bounded_lines, create_text, open_text
from streams.tasks.lines import MAX_LINE_LENGTH
from streams.tasks.registry import task

_PREFIX = "io.kestra.plugin.serdes.json."
_READ_AHEAD = 2**16


@task(_PREFIX + "JsonToIon", aliases=[_PREFIX + "JsonReader"])
def json_to_ion(
    context: Context, *, from_: str, new_line: bool = True, charset: str = "UTF-8"
) -> dict[str, Any]:
    """Converts JSON lines, or with `newLine: false` one JSON array or object, to Ion."""
    with open_text(context, from_, charset) as text:
        return write_rows(context, _values_by_line(text) if new_line else _Document(text).rows())


@task(
    _PREFIX + "IonToJson",
    aliases=[_PREFIX + "JsonWriter"],
    ignored={"timeZoneId": "a timestamp keeps its own offset", "shouldKeepAnnotations": "they are dropped"},
)
def ion_to_json(
    context: Context, *, from_: str, new_line: bool = True, charset: str = "UTF-8"
) -> dict[str, Any]:
    """Converts Ion to JSON lines, or with `newLine: false` to one array. A lone row is then written bare."""
    rows, size = (json_of(row).decode() for row in read_rows(context, from_)), 0
    with create_text(context, uri := context.new_uri(".jsonl" if new_line else ".json"), charset) as text:
        first = list(islice(rows, 2))
        is_array = not new_line and len(first) != 1
        text.write("[" if is_array else "")
        for row in chain(first, rows):
            text.write(f"{row}\n" if new_line else f",{row}" if size else row)
            size += 1
        text.write("]" if is_array else "")
    return {"uri": uri, "size": size}


def _values_by_line(text: TextIO) -> Iterator[Any]:
    for number, line in enumerate(bounded_lines(text), 1):
        if line.strip():
            try:
                yield msgspec.json.decode(line)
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
        self._decode = json.JSONDecoder().raw_decode
        self._blanks = re.compile(r"\s*")
        self._held, self._at, self._lines_gone = "", 0, 0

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
            self._at = self._blanks.match(self._held, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._held) or not self._read_more():
                return self._held[self._at : self._at + 1]

    def _value(self) -> Any:
        self._next_character()
        while True:
            try:
                value, end = self._decode(self._held, self._at)
            except RecursionError:
                raise self._fault("it is nested too deeply", self._at) from None
            except ValueError as error:
                position, reason = getattr(error, "pos", self._at), getattr(error, "msg", str(error))
                may_be_cut = reason.startswith("Unterminated") or len(self._held) - position < len(
                    "-Infinity"
                )
                if not (may_be_cut and self._read_more()):
                    raise self._fault(reason, position) from None
            else:
                # A number close to the end, as in `1.` or `1e+`, may go on in what is still unread.
                if len(self._held) - end > len("e+") or not self._read_more():
                    self._at = end
                    return value

    def _read_more(self) -> bool:
        """Doubles what is held, so that a large value is decoded only a few times."""
        if (unread := len(self._held) - self._at) > MAX_LINE_LENGTH:
            raise TaskError(f"a JSON value is over the limit of {MAX_LINE_LENGTH:,} characters for one row")
        if more := self._text.read(max(_READ_AHEAD, unread)):
            self._lines_gone += self._held.count("\n", 0, self._at)
            self._held, self._at = self._held[self._at :] + more, 0
        return bool(more)

    def _fault(self, reason: str, position: int) -> TaskError:
        line = self._lines_gone + self._held.count("\n", 0, position) + 1
        return TaskError(f"line {line} is not valid JSON: {reason}")
