"""Keeps a flow's use of the storage, and so of KV too, inside its fence."""

from streams.flow.fence import Fence, Fenced
from streams.storage import StorageError
from streams.storage.files import Use
from streams.storage.uris import ROOT, owner_of


def check_file(fence: Fence, uri: str, use: Use) -> None:
    namespace, part = owner_of(uri)
    # PurgeKV finds its namespaces from the top, and `kv()` looks in each parent before it gives up.
    if (use == "list" and uri == ROOT) or (use == "miss" and fence.is_below(namespace)):
        return
    try:
        if use == "write":
            fence.check_change(namespace)
        elif part in ("_kv", "_files"):
            fence.check_read(namespace, "kv" if part == "_kv" else "files")
        else:
            fence.check_use(namespace)
    except Fenced as error:
        raise StorageError(str(error)) from None
