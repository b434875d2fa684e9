"""Ion's two forms. A 1.3 flow's tasks write text, a 2.0 flow's write binary, and every task reads both."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from streams.pebble.formats.ion import BINARY_ION
from streams.tasks.base_context import BaseContext
from streams.tasks.errors import TaskError


def is_binary_ion(context: BaseContext, uri: str) -> bool:
    with context.open(uri) as file:
        return file.read(len(BINARY_ION)) == BINARY_ION


def ion_lines(context: BaseContext, file: BinaryIO, name: str) -> Iterator[str]:
    """Yields each row of binary Ion as one line of text."""
    from amazon.ion.exceptions import IonException
    from amazon.ion.simpleion import dumps, load

    try:
        for row in load(file, single_value=False, parse_eagerly=False):
            context.check_cancelled()
            yield dumps(row, binary=False, omit_version_marker=True)
    except (IonException, ValueError, RecursionError) as error:
        raise TaskError(f"{name} is damaged Ion: {str(error).strip()}") from None


def encode_row(context: BaseContext, row: Any) -> bytes:
    """Each binary row has its own table of names, so that files can be joined as they are."""
    from amazon.ion.simpleion import dumps

    if context.identity.dialect == "2.0":
        return bytes(dumps(row))
    return f"{dumps(row, binary=False, omit_version_marker=True)}\n".encode()
