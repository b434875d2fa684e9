"""Stored files, on a local directory that holds a folder per tenant."""

import fcntl
import os
import re
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

from streams.storage.errors import MissingFile, StorageError
from streams.storage.uris import child_uri, path_of

_LOCK_COUNT = 64
# No tenant starts with a dot, which keeps the root's own folders out of every URI's reach.
_TENANT = re.compile(r"[a-zA-Z0-9][\w.-]{0,99}", re.ASCII)
_ABSENT = (FileNotFoundError, NotADirectoryError)


class StoredFile(NamedTuple):
    uri: str
    size: int
    modified: datetime


class Files:
    """Safe to share between threads, and between processes that see the same directory."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def open(self, tenant: str, uri: str) -> BinaryIO:
        try:
            return self._locate(tenant, uri).open("rb")
        except (*_ABSENT, IsADirectoryError):
            raise MissingFile(uri) from None

    @contextmanager
    def create(self, tenant: str, uri: str) -> Iterator[BinaryIO]:
        """Writes a file, which appears whole when the block ends, or not at all if the block raises."""
        target = self._locate(tenant, uri)
        if not path_of(uri):
            raise StorageError(f"{uri} names no file")
        partial = self._own_folder(".partial") / os.urandom(16).hex()
        try:
            with partial.open("xb") as file:
                yield file
                # A committed record will name this file, so its bytes must reach the disk first.
                file.flush()
                os.fsync(file.fileno())
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                partial.replace(target)
            except (FileExistsError, NotADirectoryError, IsADirectoryError):
                raise StorageError(f"cannot write {uri}: a file and a folder would share a name") from None
        finally:
            partial.unlink(missing_ok=True)

    def stat(self, tenant: str, uri: str) -> StoredFile | None:
        """The file's size and date, or None if there is no such file."""
        try:
            found = self._locate(tenant, uri).stat()
        except _ABSENT:
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        return StoredFile(uri, found.st_size, datetime.fromtimestamp(found.st_mtime, UTC))

    def size(self, tenant: str, uri: str) -> int:
        if (found := self.stat(tenant, uri)) is None:
            raise MissingFile(uri)
        return found.size

    def delete(self, tenant: str, uri: str) -> bool:
        """Deletes one file, and says whether it existed."""
        if self.stat(tenant, uri) is None:
            return False
        self._locate(tenant, uri).unlink(missing_ok=True)
        return True

    def delete_tree(self, tenant: str, uri: str) -> list[str]:
        """Deletes a folder, and returns the URIs of the files that it held."""
        deleted = self.list(tenant, uri)
        with suppress(*_ABSENT):
            shutil.rmtree(self._locate(tenant, uri))
        return deleted

    def list(self, tenant: str, uri: str) -> list[str]:
        """The sorted URIs of the files under a folder, at any depth."""
        top = self._locate(tenant, uri)
        return sorted(
            child_uri(uri, f"{folder.removeprefix(str(top))}/{name}")
            for folder, _, names in os.walk(top)
            for name in names
        )

    @contextmanager
    def locked(self, tenant: str, uri: str) -> Iterator[None]:
        """Keeps out others who lock this URI, so that it can be read and rewritten. Do not nest."""
        stripe = zlib.crc32(bytes(self._locate(tenant, uri).relative_to(self._root))) % _LOCK_COUNT
        with (self._own_folder(".locks") / str(stripe)).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _locate(self, tenant: str, uri: str) -> Path:
        if not _TENANT.fullmatch(tenant):
            raise StorageError(f"{tenant!r} is not a tenant: use letters, digits, '.', '_' and '-'")
        home = f"{self._root / tenant}/"
        path = os.path.realpath(home + "/".join(path_of(uri)))
        if not f"{path}/".startswith(home):
            raise StorageError(f"{uri} is a link that leads out of the tenant's storage")
        return Path(path)

    def _own_folder(self, name: str) -> Path:
        folder = self._root / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder
