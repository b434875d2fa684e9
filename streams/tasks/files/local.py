"""Moves files between the storage and a task's working directory, which no name can lead out of."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Literal

import msgspec

from streams.storage import namespace_file_uri
from streams.storage.uris import path_of
from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.files import globs
from streams.tasks.files.folders import remove_tree
from streams.tasks.files.uri_or_text import names_a_file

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
        (file := open_local(context, path, "ab")).truncate(0)
        return file
    except OSError as error:
        raise TaskError(f"cannot write {name!r} in the working directory: {error.strerror}") from None


def write_input_files(context: Context, files: InputFiles | None) -> None:
    """Writes each file from its value: text, or the URI of a stored file or a namespace file."""
    for name, content in (files or {}).items():
        if content is None:
            continue
        with create_local(context, name) as target:
            if names_a_file(context, content):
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
    """The URIs of the namespace files that match, by their relative names."""
    included, excluded = namespace_matcher(include), namespace_matcher(exclude)
    folder = namespace_file_uri(namespace)
    depth = len(path_of(folder))
    uris = context.services.files.list(context.identity.tenant, folder)
    named = (("/".join(path_of(uri)[depth:]), uri) for uri in uris)
    return {name: uri for name, uri in named if included(name) and not excluded(name)}


def namespace_matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Makes a test for the relative names of namespace files."""
    matches = globs.matcher(patterns, _at_any_depth)
    return lambda name: matches(f"/{name}")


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


def entry_matcher(top: Path, patterns: Sequence[str]) -> Callable[[str], bool]:
    """Makes a test for the absolute paths in a folder."""

    def inside_top(pattern: str) -> str:
        relative = pattern.removeprefix(f"{top}/").removeprefix("./").removeprefix("/")
        if ".." in relative.split("/"):
            raise TaskError(f"the file pattern {pattern!r} leads out of the working directory")
        return f"{globs.escape(str(top))}/{relative}"

    return globs.matcher(patterns, inside_top)


def find_entries(top: Path, patterns: Sequence[str]) -> dict[str, Path]:
    """The files, links and empty folders that match, by their relative names. No link is followed."""
    if not patterns:
        return {}
    if top.is_symlink():
        raise TaskError(f"the folder {top.name} was replaced by a link")
    matches, found = entry_matcher(top, patterns), []
    for folder, folders, files in os.walk(top):
        links = (name for name in folders if Path(folder, name).is_symlink())
        found += [Path(folder, name) for name in (*files, *links) if matches(f"{folder}/{name}")]
        if not (folders or files) and folder != str(top) and (matches(folder) or matches(f"{folder}/")):
            found.append(Path(folder))
    return {str(path.relative_to(top)): path for path in sorted(found)}


def find_outputs(context: Context, patterns: Sequence[str], top: Path | None = None) -> dict[str, Path]:
    """The files that match, and the links to a file of the task's own."""
    found = {}
    for name, path in find_entries(top or context.working_dir, patterns).items():
        if _is_in_task_folders(context, os.path.realpath(path)) and path.is_file():
            found[name] = path
        elif path.is_symlink():
            reason = f"{_shown(name)} is not stored: it is a link, and not to a file in the working directory"
            if name in patterns:
                raise TaskError(reason)
            context.log("WARN", reason)
    return found


def store_output_files(context: Context, files: Mapping[str, Path]) -> dict[str, str]:
    """Moves files to the storage, as Kestra does: a later task of the same directory no longer sees them."""
    uris = {}
    for name, path in files.items():
        if (shown := _shown(name)) in uris:
            raise TaskError(f"two output files are both named {shown}, since their names are not UTF-8")
        uris[shown] = context.uri(f"{os.urandom(8).hex()}-{storable(Path(shown).name)}")
        store_file(context, open_local(context, path), uris[shown])
    for path in files.values():
        path.unlink(missing_ok=True)
    return uris


def store_file(context: Context, source: IO[bytes], uri: str) -> None:
    """Copies an open file to the storage, and closes it."""
    with source, context.create(uri) as target:
        context.copy(source, target)


def open_local(context: Context, path: Path, mode: Literal["rb", "ab"] = "rb") -> IO[bytes]:
    """Asks Linux what it has opened, since a script's daemon could put a link in the way at any time."""
    file = path.open(mode)
    opened = Path(f"/proc/self/fd/{file.fileno()}")
    if opened.is_symlink() and not _is_in_task_folders(context, opened.readlink()):
        file.close()
        raise TaskError(f"{path.name} leads out of the working directory")
    return file


def _is_in_task_folders(context: Context, real_path: Path | str) -> bool:
    return any(Path(real_path).is_relative_to(folder) for folder in context.folders)


def _shown(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def storable(name: str) -> str:
    """A name that leaves room for a prefix, and whose URI needs no quoting in a shell."""
    return name.replace(" ", "+").encode()[-200:].decode(errors="ignore")
