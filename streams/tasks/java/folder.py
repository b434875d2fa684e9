"""The folder of installed Java plugins, which every process that checks or runs flows must see."""

import hashlib
import os
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from streams.flow.spec import PluginKind
from streams.storage import StorageError

BRIDGE_SOURCES = Path(__file__).with_name("bridge")
KESTRA_LOCK = Path(__file__).with_name("kestra.lock")
TYPES_FILE = "types.json"


class JavaProperty(msgspec.Struct, frozen=True):
    shape: Any  # a word such as "text", or a map with one key: "list", "map", "choices" or "fields"
    required: bool
    description: str
    default: str | None = None


class JavaType(msgspec.Struct, frozen=True):
    kind: PluginKind
    aliases: list[str]
    description: str
    properties: dict[str, JavaProperty]
    server_classes: tuple[str, ...] = ()  # those of Kestra's server that it refers to


class PluginFolder:
    """It reads each file once, so a running process keeps the types that it began with."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.plugins = self.path / "plugins"  # a folder for each, with its jar and its types
        self.preferences = self.path / "preferred.txt"

    @cached_property
    def runtime(self) -> Path:
        """Kestra's jars and the compiled bridge. Each release has its own, so that two can share a folder."""
        sources = sorted([KESTRA_LOCK, *BRIDGE_SOURCES.glob("*.java")])
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in sources))
        return self.path / f"runtime-{digest.hexdigest()[:12]}"

    @cached_property
    def preferred(self) -> tuple[str, ...]:
        """The starts of the names for which a Java type wins over a Python one."""
        return tuple(self.preferences.read_text("utf-8-sig").split()) if self.preferences.exists() else ()

    @cached_property
    def types(self) -> dict[str, tuple[str, JavaType]]:
        """Each type with its class, by name and by alias. A name wins over another plugin's alias."""
        named = {name: (name, described) for name, described in self._offered()}
        return {alias: each for each in named.values() for alias in each[1].aliases} | named

    def installed(self) -> list[Path]:
        return sorted(file.parent for file in self.plugins.glob(f"*/{TYPES_FILE}"))

    def _offered(self) -> Iterator[tuple[str, JavaType]]:
        # Some of Kestra's core tasks need its server, so none is offered unless it is asked for.
        for runtime in sorted(self.path.glob("runtime-*")) if self.preferred else ():
            yield from (each for each in types_in(runtime).items() if each[0].startswith(self.preferred))
        for plugin in self.installed():
            yield from types_in(plugin).items()


def types_in(folder: Path) -> dict[str, JavaType]:
    try:
        return msgspec.json.decode((folder / TYPES_FILE).read_bytes(), type=dict[str, JavaType])
    except msgspec.DecodeError as error:
        raise StorageError(f"{folder / TYPES_FILE} is damaged ({error}); install the plugin again") from None


def class_path(runtime: Path) -> str:
    return os.pathsep.join([str(runtime / "classes"), *map(str, sorted(runtime.glob("*.jar")))])


_folder = PluginFolder(Path(os.environ.get("HEADRACE_PLUGIN_DIR") or Path(sys.prefix, "share", "headrace")))


def plugin_folder() -> PluginFolder:
    """By default it is in Python's environment, so it goes wherever Python's plugins go."""
    return _folder


def use_plugin_folder(path: Path) -> None:
    global _folder
    _folder = PluginFolder(path)
