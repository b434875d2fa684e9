"""The backup file: gzipped lines of JSON, a `Header` and then the records. It names no partition."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal

import msgspec

from streams.engine.records.reports import Identity
from streams.runtime.errors import SetupError
from streams.runtime.log import Headers

# Fields are added without raising this. It rises only when an older release must refuse the file.
FORMAT = 2  # Format 2 adds the topic `audit`.
LINE_BYTES_MAX = 2**23


class Header(msgspec.Struct, rename="camel", kw_only=True):
    headrace_backup: int = FORMAT
    at: int
    catalog_end: int
    identities: list[Identity] = []  # The executions cannot go on without the same storage and key.


class _Version(msgspec.Struct, rename="camel"):
    headrace_backup: int


class SavedRecord(msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True):
    """A record to be written, in the file's order."""

    topic: Literal[
        "catalog",
        "executor-changelog",
        "flow-changelog",
        "state-change-changelog",
        "execution-command",
        "flow-command",
        "execution-state-change",
        "audit",
    ]
    route: str = ""  # what chooses its partition
    key: bytes | None
    value: bytes | None
    headers: Headers = []
    offset: int = 0  # the offset in the catalog
    journaled: bool = False  # whether it is a row that history keeps


def write_file(path: Path, header: Header, entries: Iterable[SavedRecord]) -> None:
    """Writes a file that appears whole or not at all, and that only its owner can read."""
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as partial_file:
        unfinished = Path(partial_file.name)
        try:
            with gzip.GzipFile("", "wb", 1, partial_file) as file:
                for line in chain([header], entries):
                    file.write(msgspec.json.encode(line) + b"\n")
            partial_file.flush()
            os.fsync(partial_file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


def read_file(path: Path) -> Iterator[Header | SavedRecord]:
    """Yields the header, then the records. Damage may show only at the end, so read it all before acting."""
    try:
        with gzip.open(path) as file:
            lines = iter(partial(file.readline, LINE_BYTES_MAX), b"")
            first = next(lines, b"")
            if (version := msgspec.json.decode(first, type=_Version).headrace_backup) > FORMAT:
                raise SetupError(f"{path} has format {version}, and this release reads up to {FORMAT}.")
            yield msgspec.json.decode(first, type=Header)
            yield from map(msgspec.json.Decoder(SavedRecord).decode, lines)
    except (
        gzip.BadGzipFile,
        EOFError,
        zlib.error,
        msgspec.DecodeError,
        UnicodeError,
        RecursionError,
    ) as error:
        raise SetupError(f"{path} is not a whole backup: {error}") from None
