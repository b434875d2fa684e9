"""The storage as a local directory, which holds a folder per tenant."""

import fcntl
import os
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from streams.storage.errors import StorageError
from streams.storage.files import Change, Key
from streams.storage.uris import ROOT, child_uri

_LOCK_COUNT = 64
_ABSENT = (FileNotFoundError, NotADirectoryError)


class Folder:
    def __init__(self, root: Path) -> None:
        self._given = root
        self._root = root.resolve()

    def open(self, key: Key) -> BinaryIO | None:
        try:
            return self._locate(key).open("rb")
        except (*_ABSENT, IsADirectoryError):
            return None

    def read(self, key: Key) -> bytes | None:
        if (file := self.open(key)) is None:
            return None
        with file:
            return file.read()

    @contextmanager
    def create(self, key: Key) -> Iterator[BinaryIO]:
        target = self._locate(key)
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
                raise StorageError(
                    f"cannot write {_uri(key)}: a file and a folder would share a name"
                ) from None
        finally:
            partial.unlink(missing_ok=True)

    def rewrite(self, key: Key, change: Change) -> None:
        stripe = zlib.crc32(bytes(self._locate(key).relative_to(self._root))) % _LOCK_COUNT
        with (self._own_folder(".locks") / str(stripe)).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (new := change(old := self.read(key))) == old:
                return
            if new is None:
                self.delete(key)
            else:
                with self.create(key) as file:
                    file.write(new)

    def stat(self, key: Key) -> tuple[int, datetime] | None:
        return _measure(self._locate(key))

    def walk(self, key: Key) -> Iterator[tuple[str, int, datetime]]:
        top = str(self._locate(key))
        for folder, _, names in os.walk(top):
            for name in names:
                if found := _measure(Path(folder, name)):
                    yield f"{folder.removeprefix(top)}/{name}", *found

    def delete(self, key: Key) -> None:
        self._locate(key).unlink(missing_ok=True)

    def delete_tree(self, key: Key) -> None:
        with suppress(*_ABSENT):
            shutil.rmtree(self._locate(key))

    def address(self, key: Key) -> str:
        return str(self._given.joinpath(*key))

    def _locate(self, key: Key) -> Path:
        home = f"{self._root / key[0]}/"
        path = os.path.realpath(home + "/".join(key[1:]))
        if not f"{path}/".startswith(home):
            raise StorageError(f"{_uri(key)} is a link that leads out of the tenant's storage")
        return Path(path)

    def _own_folder(self, name: str) -> Path:
        folder = self._root / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def _measure(path: Path) -> tuple[int, datetime] | None:
    try:
        found = path.stat()
    except _ABSENT:
        return None
    return (
        (found.st_size, datetime.fromtimestamp(found.st_mtime, UTC)) if stat.S_ISREG(found.st_mode) else None
    )


def _uri(key: Key) -> str:
    return child_uri(ROOT, "/".join(key[1:]))
