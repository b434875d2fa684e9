"""Moves files between the storage and a task's working directory, which no name can lead out of."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Literal

import msgspec

from streams.storage import namespace_file_uri
from streams.storage.uris import SCHEME, path_of
from streams.tasks import globs
from streams.tasks.context import Context, remove_tree
from streams.tasks.errors import TaskError

InputFiles = dict[str, str | None]


class NamespaceFiles(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    enabled: bool = True
    include: list[str] = []
    exclude: list[str] = []
    namespaces: list[str] | None = None
    if_exists: Literal["OVERWRITE", "FAIL", "WARN", "IGNORE"] = "OVERWRITE"
    folder_per_namespace: bool = False


def empty_working_dir(context: Context) -> None:
    remove_tree(folder := context.working_dir)
    folder.mkdir(mode=0o700)


def local_path(context: Context, name: str) -> Path:
    """Where a named file lies. Links are followed first, since an earlier script may have left some."""
    top = context.working_dir
    if "\0" in name or top not in (path := Path(os.path.realpath(top / name))).parents:
        raise TaskError(f"{name!r} is not a file inside the working directory; use a relative path")
    return path


def create_local(context: Context, name: str) -> IO[bytes]:
    path = local_path(context, name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("wb")
    except OSError as error:
        raise TaskError(f"cannot write {name!r} in the working directory: {error.strerror}") from None


def write_input_files(context: Context, files: InputFiles | None) -> None:
    """Each value is the file's text, or the URI of a stored file or a namespace file."""
    for name, content in (files or {}).items():
        if content is None:
            continue
        with create_local(context, name) as target:
            if content.startswith((SCHEME, "nsfile://", "file://")):
                with context.open(context.host.file_uri(content.strip(), None)) as source:
                    context.copy(source, target)
            else:
                target.write(content.encode())


def write_namespace_files(context: Context, wanted: NamespaceFiles | None) -> None:
    if wanted is None or not wanted.enabled:
        return
    for namespace in [context.identity.namespace] if wanted.namespaces is None else wanted.namespaces:
        found = find_namespace_files(context, namespace, wanted.include or ["**"], wanted.exclude)
        for name, uri in found.items():
            name = f"{namespace}/{name}" if wanted.folder_per_namespace else name
            _write_namespace_file(context, uri, name, wanted.if_exists)


def find_namespace_files(
    context: Context, namespace: str, include: Sequence[str], exclude: Sequence[str] = ()
) -> dict[str, str]:
    """The URIs of those that match, by their relative names."""
    included, excluded = globs.matcher(include, _at_any_depth), globs.matcher(exclude, _at_any_depth)
    folder = namespace_file_uri(namespace)
    depth = len(path_of(folder))
    uris = context.services.files.list(context.identity.tenant, folder)
    named = (("/".join(path_of(uri)[depth:]), uri) for uri in uris)
    return {name: uri for name, uri in named if included(f"/{name}") and not excluded(f"/{name}")}


def _write_namespace_file(context: Context, uri: str, name: str, if_exists: str) -> None:
    if if_exists == "OVERWRITE" or not local_path(context, name).exists():
        with context.open(uri) as source, create_local(context, name) as target:
            context.copy(source, target)
    elif if_exists == "FAIL":
        raise TaskError(f"the namespace file {name} is already in the working directory")
    elif if_exists == "WARN":
        context.log("WARN", f"the namespace file {name} is already in the working directory, and is skipped")


def _at_any_depth(pattern: str) -> str:
    return f"**/{pattern}" if re.match(r"\w", pattern) else "/" + pattern.removeprefix("/").removeprefix("./")


def find_files(top: Path, patterns: Sequence[str]) -> dict[str, Path]:
    """The regular files that match, by their relative names. Links are neither followed nor returned."""

    def inside_top(pattern: str) -> str:
        relative = pattern.removeprefix(f"{top}/").removeprefix("./").removeprefix("/")
        if ".." in relative.split("/"):
            raise TaskError(f"the file pattern {pattern!r} leads out of the working directory")
        return f"{globs.escape(str(top))}/{relative}"

    if not patterns or top.is_symlink():
        return {}
    matches = globs.matcher(patterns, inside_top)
    paths = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
    found = sorted(path for path in paths if matches(str(path)) and not path.is_symlink() and path.is_file())
    return {str(path.relative_to(top)): path for path in found}


def store_output_files(context: Context, files: Mapping[str, Path]) -> dict[str, str]:
    """Moves files to the storage, as Kestra does: a later task of the same directory no longer sees them."""
    uris = {}
    for name, path in files.items():
        shown = os.fsencode(name).decode(errors="replace")
        uris[shown] = context.uri(f"{os.urandom(8).hex()}-{_storable(Path(shown).name)}")
        with path.open("rb") as source, context.create(uris[shown]) as target:
            context.copy(source, target)
        path.unlink()
    return uris


def _storable(name: str) -> str:
    """A name that leaves room for a prefix, and whose URI needs no quoting in a shell."""
    return name.replace(" ", "+").encode()[-200:].decode(errors="ignore")
