"""The installed task types: the built-in families, entry points, the operator's modules and Java plugins."""

import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from streams.flow.artifacts import install_advice
from streams.flow.fence import INTERNAL
from streams.flow.spec import OWN_MODIFIERS, PluginKind, Rule, TaskSpec
from streams.tasks.built_in import MODULES
from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.java.folder import plugin_folder
from streams.tasks.java.types import java_plugin
from streams.tasks.plugin import Plugin, class_function, parameters_of, properties_of

ENTRY_POINT_GROUP = "headrace.tasks"

_Function = TypeVar("_Function", bound=Callable[..., Any])

_plugins: dict[str, Plugin] = {}  # by name and by alias
_broken: list[str] = []  # why each entry point that failed to load did so
_loading = threading.RLock()
_loaded = False


def task(
    name: str,
    *,
    kind: PluginKind = "task",
    aliases: Sequence[str] = (),
    ignored: Mapping[str, str] | None = None,
    rules: Sequence[Rule] = (),
    variables: Callable[[Context], Mapping[str, Any]] | None = None,
) -> Callable[[_Function], _Function]:
    """Installs a function, or a class with a `run` method, as the task type `name`.

    `ignored` gives, for each property that is accepted and has no effect, the reason to warn with.
    `rules` find, for `validate`, the faults that the properties' types cannot show.
    `variables` makes variables that the type's templates see beside the flow's.
    """

    def install(written: _Function) -> _Function:
        function, parameters = (
            class_function(written) if isinstance(written, type) else (written, parameters_of(written))
        )
        spec = TaskSpec(
            type=name,
            kind=kind,
            properties=dict(properties_of(parameters)),
            aliases=tuple(aliases),
            description=inspect.getdoc(written) or "",
            ignored=ignored or {},
            rules=tuple(rules),
        )
        for word in OWN_MODIFIERS:
            if kind == "task" and word in spec.properties:
                raise TypeError(
                    f"the task type {name} must rename its property `{word}`: every task has that"
                )
        is_async = inspect.iscoroutinefunction(getattr(written, "run", written))
        plugin = Plugin(spec, function, parameters, is_async, variables)
        for spelling in (name, *aliases):
            if spelling in _plugins:
                owner = _plugins[spelling].function.__module__
                raise ValueError(f"the task type {spelling} is already installed by {owner}")
        _plugins.update(dict.fromkeys((name, *aliases), plugin))
        return written

    return install


class _Specs(Mapping[str, TaskSpec]):
    """Imports a type's module only when the type is looked up, so that the CLI starts quickly."""

    def __getitem__(self, name: str) -> TaskSpec:
        if name.startswith(INTERNAL) or (plugin := _find(name)) is None:
            raise KeyError(name)
        return plugin.spec

    def __iter__(self) -> Iterator[str]:
        _load_installed()
        names = dict.fromkeys([*_plugins, *plugin_folder().types])
        return (name for name in names if not name.startswith(INTERNAL))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True


def specs() -> Mapping[str, TaskSpec]:
    """The types that a flow can name, by name and by alias."""
    return _Specs()


def load_plugins(modules: Sequence[str]) -> None:
    """Installs the task types of each module. Raises ValueError if one cannot be imported."""
    _load_installed()
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise ValueError(_cannot_load(module, error)) from error


def find_plugin(name: str) -> Plugin:
    if (plugin := _find(name)) is None:
        way_out = install_advice(name) or "install its package, or use --plugins"
        advice = f"the task type {name} is not installed on this worker; {way_out}"
        raise TaskError("; ".join([advice, *_broken]))
    return plugin


def _find(name: str) -> Plugin | None:
    if name not in _plugins:
        _load_installed(until=name)
    return java_plugin(name, _plugins) or _plugins.get(name)


def _load_installed(until: str | None = None) -> None:
    global _loaded
    with _loading:
        if _loaded:
            return
        for module in MODULES:
            importlib.import_module(f"streams.tasks.{module}")
            if until in _plugins:
                return
        _loaded = True
        if _any_package_has_entry_points():
            _load_entry_points()


def _any_package_has_entry_points() -> bool:
    """Reads the files directly, since `importlib.metadata` is slower to import than all the families."""
    declarations = (file for entry in sys.path for file in Path(entry).glob("*-info/entry_points.txt"))
    return any(ENTRY_POINT_GROUP.encode() in file.read_bytes() for file in declarations)


def _load_entry_points() -> None:
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:
            import logging

            # One broken package must not stop the flows that do not use it.
            _broken.append(_cannot_load(entry_point.value, error))
            logging.getLogger(__name__).warning(_broken[-1])


def _cannot_load(module: str, error: Exception) -> str:
    return f"the plugin module {module} cannot be loaded: {type(error).__name__}: {error}"
