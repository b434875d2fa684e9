"""Keeps a flow's use of the storage, and so of KV too, inside its fence."""

from streams.flow.fence import Fence, Fenced
from streams.storage import StorageError
from streams.storage.file_authors import author_of
from streams.storage.files import Files, Use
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


def check_author(files: Files, tenant: str, fence: Fence, uri: str) -> None:
    """A namespace file is code, so a flow lends it its fence. Others' files were opened by an admin."""
    reach = author_of(files, tenant, uri)
    if reach is not None and fence.owns(owner_of(uri)[0]) and not fence.keeps_within(reach):
        raise StorageError(
            f"{uri} was last written by an author of only {', '.join(reach)}, and this flow reaches further. "
            "An author of the tenant can write it again, or an admin can give the flow's namespace an entry "
            "under `fences` in the configuration"
        )
