"""Kestra's export of flows, with its storage folder if there is one.

Only Kestra's database says that a file or a key has been deleted, so the storage gives those too.
"""

import re
from base64 import b64decode
from collections import defaultdict
from functools import cached_property
from os import walk
from pathlib import Path
from shutil import copyfileobj
from typing import BinaryIO
from zipfile import BadZipFile, ZipFile

from streams.cli.errors import BadUse
from streams.cli.importing.sources import Json, Versions
from streams.cli.options.names import checked_name
from streams.cli.remote.server import Refusal
from streams.engine.ids import derived_id
from streams.flow.limits import MAX_SOURCE_SIZE, Budget
from streams.flow.loading.document import read_documents
from streams.flow.problems import FlowError
from streams.pebble import TemplateError, from_ion
from streams.terminal import harmless

_VERSIONED = re.compile(r"(.+?)(?:\.v([2-9]|[1-9]\d+))?", re.DOTALL)
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"', re.DOTALL)
_NOT_FINITE = re.compile(r"(?:^|[\s:,\[])(nan|[+-]inf)\s*(?:$|[,\]}])")
# Ion has timestamps without quotes, and Kestra takes any text of this shape for a duration.
_TIMES = {
    "DATE": r"\d{4}-\d\d-\d\d",
    "DATETIME": r"\d{4}-\d\d-\d\dT\S+",
    "DURATION": r'"?P(?=[\dT])(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+S)?)?"?',
}


class Export:
    dialect = None  # An export does not say, so the server chooses.

    def __init__(self, archive: Path, storage: Path | None, tenant: str) -> None:
        self._archive = archive
        self._root = storage and storage / tenant
        self._key_files: dict[str, Path] = {}  # those of the namespace that was last listed
        self._files: dict[str, Path] = {}
        if self._root and not self._root.is_dir():
            raise BadUse(f"{storage} has no folder for the tenant {tenant}. Is it Kestra's storage?")

    @property
    def with_flows(self) -> set[str]:
        return set(self._sources)

    def namespaces(self) -> set[str]:
        found, root = self.with_flows, self._root
        for folder, inner, _ in walk(root, onerror=_raise) if root else ():
            if root and {"_files", "_kv"} & set(inner):
                found.add(".".join(Path(folder).relative_to(root).parts))
            inner[:] = [each for each in inner if not each.startswith("_")]
        return found

    def flows(self, namespace: str) -> Versions:
        return {name: derived_id(source) for name, source in self._sources.get(namespace, {}).items()}

    def revisions(self, namespace: str, flow_id: str) -> list[Json]:
        return [{"source": self._sources[namespace][flow_id]}]

    def keys(self, namespace: str) -> Versions | None:
        newest = self._newest(namespace, "_kv").items()
        self._key_files = {
            name[1:].removesuffix(".ion"): file
            for name, file in newest
            if name.endswith(".ion") and not name.startswith("/._")
        }
        return _versions(self._key_files) if self._root else None

    def key(self, namespace: str, name: str) -> Json:
        file = self._key_files[name]
        beside = Path(f"{file}.metadata")
        try:
            text = file.read_text("utf-8")
            value, details = from_ion(text), beside.exists() and from_ion(beside.read_text("utf-8"))
            if text.startswith("{{"):  # These are bytes, such as a trigger's state. Kestra's API gives text.
                value = b64decode(value).decode()
        except UnicodeError:
            raise Refusal(f"{file} holds bytes that are not text. Keep those in a namespace file") from None
        except (TemplateError, ValueError) as error:
            raise Refusal(f"{file} cannot be read: {error}") from None
        if found := _NOT_FINITE.search(_QUOTED.sub("", text)):
            raise Refusal(f"{file} holds the number {found[1]}, which JSON does not have")
        if value is None and "null" not in text:
            raise Refusal(f"{file} is empty")
        return {
            "type": next((kind for kind, shape in _TIMES.items() if re.fullmatch(shape, text)), None),
            "value": value,
            "description": (details or {}).get("description"),
            "expires": (details or {}).get("expirationDate"),
        }

    def files(self, namespace: str) -> Versions | None:
        self._files = self._newest(namespace, "_files")
        return _versions(self._files) if self._root else None

    def read_file(self, namespace: str, path: str, into: BinaryIO) -> None:
        with self._files[path].open("rb") as content:
            copyfileobj(content, into)

    def _newest(self, namespace: str, kind: str) -> dict[str, Path]:
        """Returns the last version of each file in one of a namespace's folders, by its path there."""
        top = self._root and self._root.joinpath(*namespace.split("."), kind)
        numbered = []
        for folder, inner, names in walk(top, onerror=_raise) if top and top.is_dir() else ():
            # Kestra keeps a file's details beside it, and so does macOS.
            details = {it for each in (*names, *inner) for it in (f"{each}.metadata", f"._{each}")}
            for name in set(names) - details:
                if top and (found := _VERSIONED.fullmatch(name)):
                    path = Path(folder, found[1]).relative_to(top).as_posix()
                    numbered.append((int(found[2] or 1), f"/{path}", Path(folder, name)))
        return {path: file for _, path, file in sorted(numbered)}

    @cached_property
    def _sources(self) -> dict[str, dict[str, str]]:
        found, name = defaultdict[str, dict[str, str]](dict), ""
        try:
            with ZipFile(self._archive) as archive:
                for name in archive.namelist():
                    if name.lower().endswith((".yml", ".yaml")) and not Path(name).name.startswith("."):
                        with archive.open(name) as file:
                            _add_flows(file.read(MAX_SOURCE_SIZE + 1), found)
        except (BadZipFile, FlowError, BadUse) as error:
            raise BadUse(harmless(f"{self._archive / name}: {error}")) from None
        except (KeyError, TypeError):
            raise BadUse(harmless(f"{self._archive / name} has no `id` or no `namespace`.")) from None
        return dict(found)


def _add_flows(content: bytes, found: defaultdict[str, dict[str, str]]) -> None:
    if not (documents := list(read_documents(content, Budget()))):
        raise BadUse("it is empty")
    for each in documents:
        namespace, flow_id = (checked_name(str(each.value[key])) for key in ("namespace", "id"))
        if found[namespace].setdefault(flow_id, each.source) != each.source:
            raise BadUse(f"another file has the flow {namespace}.{flow_id} too")


def _versions(files: dict[str, Path]) -> Versions:
    return {name: derived_id(file.name, file.stat().st_mtime_ns) for name, file in files.items()}


def _raise(error: OSError) -> None:
    raise error
