"""Secrets, from `SECRET_*` variables or a mounted directory."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path

from streams.storage.errors import StorageError

_PREFIX = "SECRET_"
_FILE_NAME = re.compile(r"\w[\w.-]{0,254}", re.ASCII)


class Secrets:
    def __init__(self, environ: Mapping[str, str], directory: Path | None = None) -> None:
        if directory is not None and not directory.is_dir():
            raise StorageError(f"the secrets directory {directory} does not exist")
        self._variables = {name.upper(): value for name, value in environ.items() if name.startswith(_PREFIX)}
        self._directory = directory

    def get(self, key: str) -> str:
        """The secret's text. Keys ignore case, and a variable wins over a file."""
        variable = _PREFIX + key.upper()
        if variable in self._variables:
            return _decode(variable, self._variables[variable])
        if file := self._file_of(key):
            return _read(file)
        elsewhere = f", or put its text in {self._directory}/{key}" if self._directory else ""
        raise StorageError(f"cannot find the secret {key!r}: set {variable} to its base64{elsewhere}")

    def _file_of(self, key: str) -> Path | None:
        """Looked up on every use, so that a rotated secret needs no restart."""
        if self._directory is None or not _FILE_NAME.fullmatch(key):
            return None
        matches = (path for path in self._directory.iterdir() if path.name.upper() == key.upper())
        return min(filter(Path.is_file, matches), key=lambda path: (path.name != key, path), default=None)


def _decode(variable: str, encoded: str) -> str:
    # The `base64` command wraps its lines, and Kestra takes a value without its padding.
    digits = "".join(encoded.split()).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True).decode()
    except ValueError:
        raise StorageError(
            f"{variable} is not the base64 of UTF-8 text; make it with `printf %s VALUE | base64`"
        ) from None


def _read(file: Path) -> str:
    try:
        text = file.read_bytes().decode()
    except UnicodeDecodeError:
        raise StorageError(f"the secret in {file} is not UTF-8 text") from None
    # An editor ends a password with a newline that is no part of it, while a PEM key needs its last one.
    line = text.removesuffix("\n").removesuffix("\r")
    return text if "\n" in line else line
