"""Stored text files, a line at a time."""

import io
from collections.abc import Iterator

from streams.tasks.base_context import BaseContext
from streams.tasks.errors import TaskError
from streams.tasks.files.ion import ion_lines, is_binary_ion

MAX_LINE_LENGTH = 16 * 2**20


def read_lines(context: BaseContext, uri: str, charset: str = "utf-8") -> Iterator[str]:
    """Lines with no BOM, LF, CRLF or CR. Bytes that are not text survive the trip through `encode_line`.

    The lines of binary Ion are its rows, as text.
    """
    if is_binary_ion(context, uri):
        with context.open(uri) as file:
            yield from ion_lines(context, file, uri)
        return
    with context.open(uri) as file, io.TextIOWrapper(file, charset, "surrogateescape") as text:
        line = text.readline(MAX_LINE_LENGTH + 2).removeprefix("\ufeff")
        while line:
            context.check_cancelled()
            line = line.removesuffix("\n")
            if len(line) > MAX_LINE_LENGTH:
                raise TaskError(f"a line of {uri} is over the limit of {MAX_LINE_LENGTH:,} characters")
            yield line
            line = text.readline(MAX_LINE_LENGTH + 1)


def encode_line(line: str, separator: str = "\n", charset: str = "utf-8") -> bytes:
    return (line + separator).encode(charset, "surrogateescape")


def extension_of(uri: str) -> str:
    _, dot, extension = uri.rpartition("/")[2].rpartition(".")
    return dot + extension if dot and extension.isalnum() else ".tmp"
