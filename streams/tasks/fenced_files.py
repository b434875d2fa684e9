"""Keeps a flow's use of the storage, and so of KV too, inside its fence."""

from collections.abc import Iterator
from contextlib import contextmanager

from streams.flow.fence import Fence, Fenced
from streams.storage import StorageError
from streams.storage.file_authors import file_authors, note_file_author
from streams.storage.files import Files, Use
from streams.storage.uris import ROOT, owner_of


def check_file(unfenced: Files, tenant: str, fence: Fence, uri: str, use: Use) -> None:
    namespace, part = owner_of(uri)
    # PurgeKV finds its namespaces from the top, and `kv()` looks in each parent before it gives up.
    if (use == "list" and uri == ROOT) or (use == "miss" and fence.is_below(namespace)):
        return
    with _as_storage_error():
        if use == "write":
            fence.check_change(namespace)
            if part == "_files":
                note_file_author(unfenced, tenant, namespace, fence.own)
        elif part in ("_kv", "_files"):
            fence.check_read(namespace, "kv" if part == "_kv" else "files")
        else:
            fence.check_use(namespace)


def check_authors(unfenced: Files, tenant: str, fence: Fence, uri: str) -> None:
    """Call it once the file is open, since an author is noted before the change."""
    namespace, part = owner_of(uri)
    with _as_storage_error():
        for reach in file_authors(unfenced, tenant, namespace) if part == "_files" else ():
            fence.check_file_author(namespace, reach)


@contextmanager
def _as_storage_error() -> Iterator[None]:
    try:
        yield
    except Fenced as error:
        raise StorageError(str(error)) from None
