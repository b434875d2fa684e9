"""`kestra:///` URIs, laid out as Kestra lays them out. A URI never names its tenant."""

import re
from urllib.parse import quote, unquote

from streams.storage.errors import StorageError

SCHEME = "kestra://"
ROOT = "kestra:///"
MAX_NAME_BYTES = 255

NAMESPACE = re.compile(r"[a-zA-Z0-9][\w-]*(\.[\w-]+)*", re.ASCII)
KV_FOLDER = "_kv"
PURGED_FOLDER = "_purged"
VALUES_FOLDER = "values"  # It holds an execution's values that are too large for a record.

_STORED_VALUE = re.compile(rf".*/executions/[^/]+/{VALUES_FOLDER}/[0-9a-f]{{64}}\.json")


def path_of(uri: str) -> list[str]:
    """Returns the decoded names on the way from the tenant's root to the file or folder."""
    if not uri.startswith(SCHEME):
        raise StorageError(f"expected a storage URI that starts with {ROOT}, got {uri!r}")
    return _names(unquote(uri.removeprefix(SCHEME), errors="surrogateescape"))


def child_uri(folder: str, path: str) -> str:
    """The URI of a relative path under a folder."""
    if not (names := _names(path)):
        return folder
    # An escape in `path` is part of a name, so it is escaped in turn and can never decode to `..`.
    return f"{folder.removesuffix('/')}/{quote('/'.join(names), safe='/+=', errors='surrogateescape')}"


def namespace_uri(namespace: str) -> str:
    if not NAMESPACE.fullmatch(namespace):
        raise StorageError(f"{namespace!r} is not a namespace: use letters, digits, _ and -, joined by dots")
    return ROOT + namespace.replace(".", "/")


def namespace_file_uri(namespace: str, path: str = "") -> str:
    """The URI of a namespace file or, with no path, of their folder."""
    return child_uri(f"{namespace_uri(namespace)}/_files", path)


def execution_uri(namespace: str, flow_id: str, execution_id: str) -> str:
    return child_uri(namespace_uri(namespace), f"{slug(flow_id)}/executions/{_name(execution_id)}")


def input_uri(namespace: str, flow_id: str, execution_id: str, input_id: str, file_name: str) -> str:
    """The URI of a file uploaded for a FILE input."""
    folder = execution_uri(namespace, flow_id, execution_id)
    return child_uri(folder, f"inputs/{_name(input_id)}/{_name(file_name)}")


def task_run_uri(
    namespace: str, flow_id: str, execution_id: str, task_id: str, task_run_id: str, path: str = ""
) -> str:
    """The URI of a task run's file or, with no path, of its folder."""
    folder = execution_uri(namespace, flow_id, execution_id)
    return child_uri(folder, f"tasks/{slug(task_id)}/{_name(task_run_id)}/{path}")


def cache_uri(namespace: str, flow_id: str, task_id: str, variant: str = "") -> str:
    """The URI of the archive that a task keeps from one execution to the next."""
    return child_uri(namespace_uri(namespace), f"{slug(flow_id)}/{slug(task_id)}/cache/{variant}/cache.zip")


def owner_of(uri: str) -> tuple[str, str | None]:
    """Returns the namespace of a file or folder, and the name that marks its kind, such as `_files`.

    The flow `b` of `a` shares its folder with the namespace `a.b`, so the start of a path does not tell.
    """
    path = path_of(uri)
    if path[:1] == [PURGED_FOLDER]:
        return "".join(path[1:2]), PURGED_FOLDER
    for place, name in enumerate(path):
        if name in ("_files", KV_FOLDER, "_offsets"):
            return ".".join(path[:place]), name
        if name == "executions" and place >= 2 and path[place + 1 : place + 2] != [name]:
            return ".".join(path[: place - 1]), name
    if caches := [place for place, name in enumerate(path) if name == "cache" and place >= 3]:
        return ".".join(path[: caches[-1] - 2]), "cache"
    return ".".join(path), None


def is_stored_value(uri: str) -> bool:
    return _STORED_VALUE.fullmatch("/".join(path_of(uri))) is not None


def is_execution_file(uri: str) -> bool:
    """Whether it is an input or an output of some execution."""
    path = path_of(uri)
    return "executions" in path[2:-2] and "_files" not in path and not _is_the_engines(uri)


def open_to_flows(uri: str) -> str:
    """Returns the URI, or raises if it names one of the engine's own files."""
    if _is_the_engines(uri):
        raise StorageError(f"{uri} holds a KV entry or a large value, and is not a file that a flow can use")
    return uri


def _is_the_engines(uri: str) -> bool:
    path = path_of(uri)
    return "_files" not in path and (path[-2:-1] == [KV_FOLDER] or is_stored_value(uri))


def slug(identifier: str) -> str:
    """A flow's or a task's id as it appears in paths."""
    return re.sub(r"[-_]+", "-", re.sub(r"[^\w-]", "", identifier, flags=re.ASCII)).strip("-").lower()


def _names(path: str) -> list[str]:
    names = [name for name in path.split("/") if name not in ("", ".")]
    if ".." in names or "\0" in path:
        raise StorageError(f"the path {path!r} is refused: it may not contain '..' or a NUL character")
    if any(len(name.encode(errors="surrogateescape")) > MAX_NAME_BYTES for name in names):
        raise StorageError(f"a name in the path {path!r} is over the limit of {MAX_NAME_BYTES} bytes")
    return names


def _name(name: str) -> str:
    if _names(name) != [name]:
        raise StorageError(f"{name!r} cannot be the name of a file or folder")
    return name
