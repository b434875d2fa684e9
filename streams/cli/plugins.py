"""`headrace plugins`: the installed task and trigger types, the built-in ones among them."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click
import msgspec

from streams.cli.errors import BadUse
from streams.cli.java_plugins import install, prefer, uninstall
from streams.cli.options.common import option, plugins_option
from streams.cli.printing import print_json
from streams.flow.grammar.meanings import meaning_of
from streams.flow.properties import struct_fields
from streams.flow.spec import Property, Refused, TaskSpec
from streams.tasks import specs

_NAMES = {
    "str": "text",
    "int": "integer",
    "float": "number",
    "Decimal": "number",
    "bool": "boolean",
    "timedelta": "duration",
    "Any": "any",
}

json_option = option("--json", "as_json", is_flag=True, help="Print only JSON.")


@click.group()
def plugins() -> None:
    """Describe the installed task and trigger types, and install Kestra's Java plugins."""


for command in (install, uninstall, prefer):
    plugins.add_command(command)


@plugins.command("list")
@plugins_option
@json_option
def list_(as_json: bool) -> None:
    """List the types that run on a worker or in the trigger role."""
    installed = [spec for name, spec in sorted(specs().items()) if name == spec.type]
    if as_json:
        print_json([_described(spec) for spec in installed])
        return
    width = max(len(spec.type) for spec in installed)
    for spec in installed:
        summary = spec.description.partition("\n")[0]
        click.echo(f"{spec.type:{width}}  {summary}".rstrip())


@plugins.command()
@click.argument("name", metavar="TYPE")
@plugins_option
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a type's properties. The end of its name will do, such as http.Request."""
    described = _described(_find(name.strip(), specs()))
    if as_json:
        print_json(described)
    else:
        click.echo("\n".join(_lines(described)))


def _find(name: str, installed: Mapping[str, TaskSpec]) -> TaskSpec:
    if name in installed:
        return installed[name]
    matches = {spec.type for each, spec in installed.items() if each.lower().endswith(f".{name.lower()}")}
    if len(matches) == 1:
        return installed[matches.pop()]
    if matches:
        raise BadUse(f"{name} could be any of {', '.join(sorted(matches))}.")
    tails = {".".join(each.split(".")[-name.count(".") - 1 :]): spec.type for each, spec in installed.items()}
    guess = "".join(f" Did you mean {tails[each]}?" for each in get_close_matches(name, tails, 1))
    raise BadUse(f"No plugin has the type {name}.{guess} See `headrace plugins list`.")


def _described(spec: TaskSpec) -> dict[str, Any]:
    return {
        "type": spec.type,
        "kind": spec.kind,
        "language": "Java" if spec.is_java else "Python",
        "aliases": list(spec.aliases),
        "description": spec.description,
        "properties": {
            name: _property(each, meaning_of(spec.type, name)) for name, each in spec.properties.items()
        },
        "ignored": {name: str(reason) for name, reason in spec.ignored.items()},
        "refused": [name for name, reason in spec.ignored.items() if isinstance(reason, Refused)],
    }


def _property(declared: Property, meaning: str) -> dict[str, Any]:
    return {
        "type": _type_name(declared.annotation),
        "required": declared.required,
        "default": msgspec.to_builtins(declared.default, enc_hook=str),
        "description": declared.description or meaning,
    }


def _lines(described: Mapping[str, Any]) -> Iterator[str]:
    yield f"{described['type']} ({described['kind']}{', in Java' * (described['language'] == 'Java')})"
    yield from (f"also {alias}" for alias in described["aliases"])
    if described["description"]:
        yield f"\n{described['description']}"
    yield ""
    width = max(map(len, [*described["properties"], *described["ignored"]]), default=0)
    for name, each in described["properties"].items():
        default = f", default {msgspec.json.encode(each['default']).decode()}" if each["default"] else ""
        need = ", required" if each["required"] else default
        yield f"  {name:{width}}  {each['type']}{need}" + (each["description"] and f". {each['description']}")
    for name, reason in described["ignored"].items():
        yield f"  {name:{width}}  {'refused' if name in described['refused'] else 'no effect'}: {reason}"


def _type_name(annotation: Any) -> str:
    """Names a type in the words of a flow's author, who need not know Python."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return _type_name(arguments[0])
    if origin in (Union, UnionType) and Any not in arguments:
        return " or ".join(_type_name(each) for each in arguments if each is not NoneType)
    if origin is Literal:
        return " | ".join(map(str, arguments))
    if origin is UnionType or not isinstance(origin, type):
        return "any"
    if issubclass(origin, Enum):
        return " | ".join(origin.__members__)
    if issubclass(origin, msgspec.Struct):
        return f"{{{', '.join(struct_fields(origin))}}}"
    if issubclass(origin, Mapping):
        return "map"
    if arguments:
        return f"list of {_type_name(arguments[0])}"
    return _NAMES.get(origin.__name__, origin.__name__)
