"""Stored files, named by tenant and URI, in a local folder or in an S3 bucket."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from streams.storage.errors import MissingFile, StorageError
from streams.storage.uris import child_uri, path_of

Location = Path | str  # a folder, or s3://bucket/prefix
Key = Sequence[str]  # the tenant, then the names on the way to a file
Change = Callable[[bytes | None], bytes | None]  # None is no file

# No tenant starts with a dot, which keeps the root's own folders out of every URI's reach.
_TENANT = re.compile(r"[a-zA-Z0-9][\w.-]{0,99}", re.ASCII)


class StoredFile(NamedTuple):
    uri: str
    size: int
    modified: datetime


class Backend(Protocol):
    """`Files` says what each method does. Here an absent file is None."""

    def open(self, key: Key) -> BinaryIO | None: ...
    def read(self, key: Key) -> bytes | None: ...
    def create(self, key: Key) -> AbstractContextManager[BinaryIO]: ...
    def rewrite(self, key: Key, change: Change) -> None: ...
    def stat(self, key: Key) -> tuple[int, datetime] | None: ...
    def walk(self, key: Key) -> Iterable[tuple[str, int, datetime]]: ...
    def delete(self, key: Key) -> None: ...
    def delete_tree(self, key: Key) -> None: ...
    def address(self, key: Key) -> str: ...


class Files:
    """Safe to share between threads, and between processes that have the same location."""

    def __init__(self, location: Location) -> None:
        self._backend = _backend_at(location)

    def open(self, tenant: str, uri: str) -> BinaryIO:
        """The file is seekable, and may have no descriptor."""
        if (file := self._backend.open(_key(tenant, uri))) is None:
            raise MissingFile(uri)
        return file

    def read(self, tenant: str, uri: str) -> bytes | None:
        """All of a small file, or None if there is no such file."""
        return self._backend.read(_key(tenant, uri))

    def create(self, tenant: str, uri: str) -> AbstractContextManager[BinaryIO]:
        """Writes a file, which appears whole when the block ends, or not at all if the block raises."""
        if not path_of(uri):
            raise StorageError(f"{uri} names no file")
        return self._backend.create(_key(tenant, uri))

    def rewrite(self, tenant: str, uri: str, change: Change) -> None:
        """Replaces a small file by what `change` makes of it, with no other rewrite in between.

        `change` may be called several times, and the last call counts. It may not rewrite anything itself.
        """
        self._backend.rewrite(_key(tenant, uri), change)

    def stat(self, tenant: str, uri: str) -> StoredFile | None:
        """The file's size and date, or None if there is no such file."""
        found = self._backend.stat(_key(tenant, uri))
        return found and StoredFile(uri, *found)

    def size(self, tenant: str, uri: str) -> int:
        if (found := self.stat(tenant, uri)) is None:
            raise MissingFile(uri)
        return found.size

    def delete(self, tenant: str, uri: str) -> bool:
        """Deletes one file, and says whether it existed."""
        if self.stat(tenant, uri) is None:
            return False
        self._backend.delete(_key(tenant, uri))
        return True

    def delete_tree(self, tenant: str, uri: str) -> list[str]:
        """Deletes a folder, and returns the URIs of the files that it held."""
        deleted = self.list(tenant, uri)
        self._backend.delete_tree(_key(tenant, uri))
        return deleted

    def walk(self, tenant: str, uri: str) -> list[StoredFile]:
        """The files under a folder, at any depth, sorted by URI."""
        found = self._backend.walk(_key(tenant, uri))
        return sorted(StoredFile(child_uri(uri, path), size, modified) for path, size, modified in found)

    def list(self, tenant: str, uri: str) -> list[str]:
        return [file.uri for file in self.walk(tenant, uri)]

    def address(self, tenant: str, uri: str) -> str:
        """Where a person finds the file or folder: its path, or its s3:// URL."""
        return self._backend.address(_key(tenant, uri))


def parse_location(text: str) -> Location:
    """What a person wrote for the storage."""
    if "://" not in text:
        if Path(text).is_file():
            raise StorageError(f"{text} is a file, not a folder")
        return Path(text)
    from streams.storage.bucket import split_url

    split_url(text := text.strip())
    return text


def _backend_at(location: Location) -> Backend:
    if isinstance(location, Path):
        from streams.storage.folder import Folder

        return Folder(location)
    from streams.storage.bucket import Bucket

    return Bucket(location)


def _key(tenant: str, uri: str) -> Key:
    if not _TENANT.fullmatch(tenant):
        raise StorageError(f"{tenant!r} is not a tenant: use letters, digits, '.', '_' and '-'")
    return [tenant, *path_of(uri)]
