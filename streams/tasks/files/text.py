"""Stored files as text, in the charset that a task names."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from streams.flow.problems import Finding, did_you_mean
from streams.pebble import is_template
from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.files.lines import MAX_LINE_LENGTH

_USUAL_CHARSETS = ("UTF-8", "UTF-16", "ISO-8859-1", "US-ASCII", "windows-1252")


def known_charset_and_zone(properties: dict[str, Any]) -> Iterator[Finding]:
    """Finds a `charset` or a `timeZoneId` that does not exist, for `validate`."""
    from streams.pebble.dates.moments import zone_named

    for name, look_up, usual in (("charset", _codec, _USUAL_CHARSETS), ("timeZoneId", zone_named, ())):
        if (written := str(properties.get(name, ""))) and not is_template(written):
            try:
                look_up(written)
            except (TaskError, ValueError) as error:
                yield Finding((name,), str(error), did_you_mean(written, usual))


@contextmanager
def open_text(context: Context, uri: str, charset: str) -> Iterator[TextIO]:
    """Opens a stored file as text, without its byte order mark and with its line ends as they are."""
    codec = _codec(charset)
    with context.open(uri) as file:
        try:
            yield io.TextIOWrapper(file, "utf-8-sig" if codec == "utf-8" else codec, newline="")
        except UnicodeError as error:
            raise TaskError(
                f"{uri} is not {charset} text ({getattr(error, 'reason', error)}); "
                "set `charset`, for example to windows-1252 or UTF-16"
            ) from None


def bounded_lines(text: TextIO) -> Iterator[str]:
    """Yields lines with their line ends, and refuses one that is over the limit."""
    while line := text.readline(MAX_LINE_LENGTH + 1):
        if len(line) > MAX_LINE_LENGTH:
            raise TaskError(f"a line is over the limit of {MAX_LINE_LENGTH:,} characters")
        yield line


@contextmanager
def create_text(context: Context, uri: str, charset: str) -> Iterator[TextIO]:
    codec = _codec(charset)
    with context.create(uri) as file:
        text = io.TextIOWrapper(file, codec, newline="")
        try:
            yield text
        except UnicodeEncodeError as error:
            raise TaskError(f"{charset} cannot hold {error.object[error.start]!r}; use UTF-8") from None
        finally:
            text.detach()


def _codec(charset: str) -> str:
    try:
        "a".encode(charset)  # This refuses codecs that are not for text, such as zlib.
    except (LookupError, ValueError):
        raise TaskError(f"{charset!r} is not a known charset") from None
    return codecs.lookup(charset).name
