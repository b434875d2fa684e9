"""Makes task and trigger types of what the plugin folder has recorded."""

from collections.abc import Container, Iterator
from datetime import timedelta
from decimal import Decimal
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any, Literal

import msgspec

from streams.flow.grammar.tasks import MODIFIERS, SEND_DESCRIPTION
from streams.flow.grammar.triggers import ANY_TRIGGER
from streams.flow.problems import Finding
from streams.flow.spec import Property, TaskSpec
from streams.pebble import to_text
from streams.pebble.formats.yaml_scalars import meaning
from streams.tasks.context import Context
from streams.tasks.java.folder import JavaProperty, PluginFolder, plugin_folder
from streams.tasks.plugin import Parameter, Plugin

_SCALARS = {"text": str, "boolean": bool, "integer": int, "number": Decimal, "duration": timedelta}
# The engine takes these words for itself. It polls too, so a trigger's `interval` needs no passing on.
_TASK_WORDS = frozenset(MODIFIERS)
_TRIGGER_WORDS = frozenset((*ANY_TRIGGER.fields, "states", "preconditions"))
_SAME_MEANING = frozenset(("id", "type", "interval"))


def java_plugin(name: str, python_names: Container[str]) -> Plugin | None:
    """The Java type of this name, unless a Python type has the name and wins."""
    folder = plugin_folder()

    def is_javas(spelling: str) -> bool:
        return spelling not in python_names or spelling.startswith(folder.preferred)

    if not is_javas(name) or name not in folder.types:
        return None
    class_name, described = folder.types[name]
    own = (each for each in (class_name, *described.aliases) if folder.types[each][0] == class_name)
    return _plugin(folder, class_name, tuple(filter(is_javas, own)))


@cache
def _plugin(folder: PluginFolder, class_name: str, spellings: tuple[str, ...]) -> Plugin:
    described = folder.types[class_name][1]
    words = _TASK_WORDS if described.kind == "task" else _TRIGGER_WORDS
    if class_name in SEND_DESCRIPTION:
        words -= {"description"}
    properties = {
        name: Property(_annotation(each.shape), each.required, _default(each), each.description)
        for name, each in described.properties.items()
        if name not in words
    }
    withheld = sorted(words.intersection(described.properties) - _SAME_MEANING)
    spec = TaskSpec(
        type=spellings[0],
        kind=described.kind,
        properties=properties,
        aliases=spellings[1:],
        description=described.description,
        rules=(partial(_server_faults, described.server_classes), partial(_withheld_faults, withheld)),
        is_java=True,
    )
    # A plugin renders and converts for itself. `Any` passes a value on, and the type settles unquoted YAML.
    parameters = tuple(
        Parameter(name, name, Property(Any | each.annotation, each.required), False, None, False)
        for name, each in properties.items()
    )

    def run(context: Context, /, **written: Any) -> Any:
        typed = {name: _typed(each, described.properties[name].shape) for name, each in written.items()}
        # It is named, not imported: most processes never run one, and a trigger's context imports this file.
        return resolve_name("streams.tasks.java.call:run")(context, class_name, described.kind, typed)

    return Plugin(spec, run, parameters, False, None)


def _server_faults(server_classes: tuple[str, ...], node: dict[str, Any]) -> Iterator[Finding]:
    if server_classes:
        message = f"this Java type needs Kestra's own server or database: it uses {', '.join(server_classes)}"
        yield Finding(("type",), message, "use another type, or call the API with an HTTP request")


def _withheld_faults(withheld: list[str], node: dict[str, Any]) -> Iterator[Finding]:
    for name in filter(node.__contains__, withheld):
        message = f"`{name}` is the engine's word here, so the plugin's own `{name}` would not get this value"
        yield Finding((name,), message, "remove it")


def _typed(value: Any, shape: Any) -> Any:
    """Makes text of the numbers that stand for text. Kestra would read `[1.10]` as a list with 1.1 in it."""
    match shape, value:
        case "text", int() | float() | Decimal():
            return to_text(value)
        case {"list": item}, list():
            return [_typed(each, item) for each in value]
        case {"map": item}, dict():
            return {key: _typed(each, item) for key, each in value.items()}
        case {"fields": fields}, dict():
            return {key: _typed(each, fields.get(key)) for key, each in value.items()}
    return value


def _default(declared: JavaProperty) -> Any:
    """It is recorded as Java prints it."""
    is_json = declared.shape in ("boolean", "integer", "number")
    return meaning(declared.default) if is_json and declared.default else declared.default


def _annotation(shape: Any) -> Any:
    match shape:
        case {"list": item}:
            return list[_annotation(item)]  # type: ignore[misc]
        case {"map": item}:
            return dict[str, _annotation(item) | None]  # type: ignore[misc]
        case {"choices": [_, *_] as choices}:
            return Literal[tuple(choices)]
        case {"fields": fields}:
            names = {f"field_{number}": name for number, name in enumerate(fields)}
            members = [(each, _annotation(fields[name]) | None, None) for each, name in names.items()]
            return msgspec.defstruct("Fields", members, rename=names, forbid_unknown_fields=True)
        case str():
            return _SCALARS.get(shape, Any)
    return Any
