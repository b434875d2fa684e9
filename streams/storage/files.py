"""Stored files, named by tenant and URI, in a local folder or in an S3 bucket."""

import json
import re
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TypeVar

from streams.storage import kestra_files
from streams.storage.backend import Backend, Change, Key
from streams.storage.bucket import Bucket, split_url
from streams.storage.errors import MissingFile, StorageError, WrongStorage
from streams.storage.folder import Folder
from streams.storage.uris import child_uri, path_of

T = TypeVar("T")
Location = Path | str  # a folder, or s3://bucket/prefix
Use = Literal["read", "write", "list", "miss"]  # A miss is a read that has found nothing.

ACCESS_FOLDER = "headrace.access"  # It stands in a tenant's place, and no flow's tenant has a dot.

# No tenant starts with `.` or `_`, which keeps the root's own files out of every URI's reach.
_TENANT = re.compile(r"[a-zA-Z0-9][\w.-]{0,99}", re.ASCII)
_IDENTITY = ["_identity"]
_ACCEPTED = ["_accepted.json"]  # the paths that look like Kestra's, and are not
_CROWDED = ("executions", "cache")  # These hold very many files, and no namespace files.


class StoredFile(NamedTuple):
    uri: str
    size: int
    modified: datetime


class Files:
    """Safe to share between threads, and between processes that have the same location."""

    def __init__(self, location: Location) -> None:
        self._backend: Backend = Folder(location) if isinstance(location, Path) else Bucket(location)
        self.place = self._backend.place
        self._expected: tuple[str, str] | None = None
        self._trusted_until = 0.0
        self._is_wrong = False
        self._guard: Callable[[str, Use], None] = lambda _uri, _use: None

    def guarded(self, guard: Callable[[str, Use], None]) -> "Files":
        """Returns the same storage, with a guard that is shown each use of a URI and may raise."""
        view = copy(self)
        view._guard = guard
        return view

    def unguarded(self) -> "Files":
        return self.guarded(lambda _uri, _use: None)

    def identify(self) -> str:
        """Gives the storage an identity unless it has one, and returns the one that it has."""
        self._backend.rewrite(_IDENTITY, lambda old: old or secrets.token_hex(16).encode())
        return self._identity()

    def expect(self, identity: str, place: str) -> None:
        """Every call fails from now on while the storage has another identity. `place` is for the message."""
        self._expected = identity, place

    def check(self) -> None:
        expected = self._expected
        self._is_wrong = is_wrong = expected is not None and self._identity() != expected[0]
        if expected and is_wrong:
            self._trusted_until = 0.0
            raise WrongStorage(
                f"The storage {self.place} is missing, or is not the installation's, which was first at "
                f"{expected[1]}. Mount it, and give every replica the same --storage. To change to "
                "this one, run `headrace adopt storage`."
            )
        self._trusted_until = time.monotonic() + self._backend.trusted_seconds

    def recheck(self) -> None:
        """A bucket that is down would keep the caller for minutes, so it is asked only if it was wrong."""
        if self._is_wrong or not self._backend.trusted_seconds:
            self.check()

    def require_atomic_rewrites(self) -> None:
        """Call it after `identify`, since it tries the identity's file."""
        if not self._backend.has_atomic_rewrites(_IDENTITY, self._identity().encode()):
            raise StorageError(
                f"The service of {self.place} ignores If-Match or If-None-Match, so one of two writes to a "
                "key could be lost. Use a service with conditional writes, or a folder."
            )

    def refuse_kestra_files(self) -> None:
        """A bucket is slow to search, so it is searched only until it has an identity."""
        if self._backend.trusted_seconds and self._identity():
            return
        if found := self._kestra_files() - _paths_in(self._backend.read(_ACCEPTED)):
            raise kestra_files.refusal(self.place, found)

    def accept_kestra_files(self) -> None:
        if found := self._kestra_files():
            self._accept(found)

    def open(self, tenant: str, uri: str) -> BinaryIO:
        """The file is seekable, and may have no descriptor."""
        self._check_if_due()
        if (file := self._backend.open(self._allowed(tenant, uri, "read"))) is None:
            self.check()
            raise MissingFile(uri)
        return file

    def read(self, tenant: str, uri: str) -> bytes | None:
        """Returns all of a small file, or None if there is no such file."""
        found = self._backend.read(_key(tenant, uri))
        self._guard(uri, "miss" if found is None else "read")
        return self._checked(found)

    @contextmanager
    def create(self, tenant: str, uri: str) -> Iterator[BinaryIO]:
        """Writes a file, which appears whole when the block ends, or not at all if the block raises."""
        if not path_of(uri):
            raise StorageError(f"{uri} names no file")
        key = self._allowed(tenant, uri, "write")
        self._check_if_due()
        if kestra_files.looks_like_version(path := "/".join(key)):
            self._accept({path})
        with self._backend.create(key) as file:
            yield file
            self._check_if_due()

    def rewrite(self, tenant: str, uri: str, change: Change) -> None:
        """Replaces a small file by what `change` makes of it, with no other rewrite in between.

        `change` may be called several times, and the last call counts. It may not rewrite anything itself.
        """
        self._check_if_due()
        self._backend.rewrite(self._allowed(tenant, uri, "write"), lambda old: change(self._checked(old)))

    def stat(self, tenant: str, uri: str) -> StoredFile | None:
        """Returns the file's size and date, or None if there is no such file."""
        found = self._checked(self._backend.stat(self._allowed(tenant, uri, "read")))
        return found and StoredFile(uri, *found)

    def size(self, tenant: str, uri: str) -> int:
        if (found := self.stat(tenant, uri)) is None:
            raise MissingFile(uri)
        return found.size

    def delete(self, tenant: str, uri: str) -> bool:
        """Deletes one file, and says whether it existed."""
        if self.stat(tenant, uri) is None:
            return False
        self._backend.delete(self._allowed(tenant, uri, "write"))
        return True

    def delete_tree(self, tenant: str, uri: str) -> list[str]:
        """Deletes a folder, and returns the URIs of the files that it held."""
        deleted = self.list(tenant, uri)
        self._backend.delete_tree(self._allowed(tenant, uri, "write"))
        return deleted

    def walk(self, tenant: str, uri: str) -> list[StoredFile]:
        """Returns the files under a folder, at any depth, sorted by URI."""
        found = self._checked([*self._backend.walk(self._allowed(tenant, uri, "read"))])
        return sorted(StoredFile(child_uri(uri, path), size, modified) for path, size, modified in found)

    def list(self, tenant: str, uri: str) -> list[str]:
        return [file.uri for file in self.walk(tenant, uri)]

    def paths(self, tenant: str, uri: str) -> Sequence[str]:
        """Returns the relative paths of a folder's files, unsorted. It is much quicker than `walk`."""
        return self._checked([path for path, _, _ in self._backend.walk(self._allowed(tenant, uri, "list"))])

    def folders(self, tenant: str, uri: str) -> Sequence[str]:
        """Returns the names of a folder's subfolders."""
        self._check_if_due()
        return self._backend.children(self._allowed(tenant, uri, "list"))[0]

    def address(self, tenant: str, uri: str) -> str:
        """Returns where a person finds the file or folder: its path, or its s3:// URL."""
        return self._backend.address(_key(tenant, uri))

    def _allowed(self, tenant: str, uri: str, use: Use) -> Key:
        self._guard(uri, use)
        return _key(tenant, uri)

    def _identity(self) -> str:
        return (self._backend.read(_IDENTITY) or b"").decode(errors="replace").strip()

    def _checked(self, found: T) -> T:
        """Checks the identity after finding nothing, since a wrong storage would look empty."""
        if found:
            self._check_if_due()
        else:
            self.check()
        return found

    def _check_if_due(self) -> None:
        if time.monotonic() >= self._trusted_until:
            self.check()

    def _kestra_files(self) -> set[str]:
        return kestra_files.passed_over(set(self._paths_of_namespaces([])))

    def _paths_of_namespaces(self, key: Key) -> Iterator[str]:
        folders, files = self._backend.children(key)
        yield from ("/".join([*key, name]) for name in files)
        for name in folders:
            if name not in _CROWDED or "_files" in key:
                yield from self._paths_of_namespaces([*key, name])

    def _accept(self, paths: set[str]) -> None:
        self._backend.rewrite(_ACCEPTED, lambda old: json.dumps(sorted(_paths_in(old) | paths)).encode())


def _paths_in(listed: bytes | None) -> set[str]:
    return set(json.loads(listed or b"[]"))


def parse_location(text: str) -> Location:
    """Parses the value of `--storage`."""
    if "://" not in text:
        if Path(text).is_file():
            raise StorageError(f"{text} is a file, not a folder")
        return Path(text)
    split_url(text := text.strip())
    return text


def _key(tenant: str, uri: str) -> Key:
    if not _TENANT.fullmatch(tenant):
        raise StorageError(f"{tenant!r} is not a tenant: use letters, digits, '.', '_' and '-'")
    return [tenant, *path_of(uri)]
