"""Checks what is named on a command line: flows, executions, tenants and inputs."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from re import fullmatch
from typing import BinaryIO
from urllib.parse import quote

import msgspec

from streams.cli.errors import BadUse
from streams.cli.options.common import option
from streams.engine.records.base import MAIN_TENANT
from streams.engine.records.commands import ExecutionId
from streams.engine.records.jobs import NAME_PATTERN
from streams.flow.inputs.names import unknown_input


def checked_name(name: str) -> str:
    if not fullmatch(NAME_PATTERN, name):
        raise BadUse(f"{name!r} is not a name: use up to 150 letters, digits, '.', '_' and '-'.")
    return name


def checked_execution_id(text: str) -> str:
    try:
        return str(msgspec.convert(text, ExecutionId))
    except msgspec.ValidationError:
        raise BadUse(f"{text!r} is not the id of an execution.") from None


def key_in_path(key: str) -> str:
    """Dots are escaped too, since a client would resolve `..`."""
    if not key:
        raise BadUse("The key is empty.")
    return quote(key, safe="", errors="surrogateescape").replace(".", "%2E")


def flow_name(words: Sequence[str]) -> tuple[str, str]:
    """Returns the namespace and the id. An id with a dot in it needs the form with two words."""
    parts = words[0].rsplit(".", 1) if len(words) == 1 else words
    if len(parts) != 2:
        raise BadUse(f"{' '.join(words)!r} does not name a flow. Write NAMESPACE.FLOW or NAMESPACE FLOW.")
    return checked_name(parts[0]), checked_name(parts[1])


def check_input_names(declared: Collection[str], given: Mapping[str, str]) -> None:
    if message := unknown_input(declared, given):
        raise BadUse(f"{message}.")


def open_input_file(input_id: str, path: Path) -> BinaryIO:
    try:
        return path.expanduser().open("rb")
    except OSError as error:
        raise BadUse(
            f"The input `{input_id}` is a FILE, and {path} cannot be read: {error.strerror}"
        ) from None


tenant_option = option(
    "--tenant", default=MAIN_TENANT, callback=lambda _context, _parameter, name: checked_name(name)
)
