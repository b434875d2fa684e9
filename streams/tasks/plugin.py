"""A task type: a function, or a class with a `run` method, whose signature declares its properties."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from streams.flow.spec import Property, TaskSpec, camel_case
from streams.tasks.context import Context


class Unrendered:
    """`Annotated[str, Unrendered]` passes a property's templates as written, for the task to render."""


class Inline:
    """`Annotated[Options, Inline]` makes a property of each field of a class that several types share."""


class Narrowing:
    """Marks a filter of a purge. A template can leave it empty, which must not widen the purge."""


class Parameter(NamedTuple):
    name: str
    property_name: str
    property: Property
    rendered: bool
    members: tuple["Parameter", ...] | None  # the fields of an `Inline` parameter
    narrows: bool


class Plugin(NamedTuple):
    spec: TaskSpec
    function: Callable[..., Any]
    parameters: tuple[Parameter, ...]
    is_async: bool
    variables: Callable[[Context], Mapping[str, Any]] | None  # more variables for its templates


def parameters_of(function: Callable[..., Any]) -> tuple[Parameter, ...]:
    """Describes the parameters that follow the context."""
    signature = list(inspect.signature(function).parameters.values())
    if not signature or signature[0].kind is inspect.Parameter.KEYWORD_ONLY:
        raise TypeError(f"the task function {function.__name__} must take the context first")
    return _describe(function, signature[1:])


def class_function(kind: Callable[..., Any]) -> tuple[Callable[..., Any], tuple[Parameter, ...]]:
    """A function that makes an instance from the properties and runs it, and those properties."""
    if not callable(getattr(kind, "run", None)):
        raise TypeError(f"the task class {kind.__name__} must have a method `run(self, context)`")

    def run(context: Context, /, **properties: Any) -> Any:
        return kind(**properties).run(context)

    run.__module__ = kind.__module__
    return run, _members(kind)


def properties_of(parameters: tuple[Parameter, ...]) -> Iterator[tuple[str, Property]]:
    for parameter in parameters:
        if parameter.members is None:
            yield parameter.property_name, parameter.property
        else:
            yield from properties_of(parameter.members)


@cache
def _members(group: Callable[..., Any]) -> tuple[Parameter, ...]:
    return _describe(group, list(inspect.signature(group).parameters.values()))


def _describe(owner: Callable[..., Any], signature: list[inspect.Parameter]) -> tuple[Parameter, ...]:
    hints = get_type_hints(owner, include_extras=True)
    if isinstance(owner, type) and not is_dataclass(owner):
        hints |= get_type_hints(inspect.getattr_static(owner, "__init__"), include_extras=True)
    described = []
    for parameter in signature:
        if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            raise TypeError(f"{owner.__name__} must take each property by name, which `{parameter}` does not")
        annotation = hints.get(parameter.name, Any)
        base, *markers = get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)
        required = parameter.default is parameter.empty
        description = "".join(m.description or "" for m in markers if isinstance(m, msgspec.Meta))
        if not any(isinstance(marker, msgspec.Meta) for marker in markers):
            annotation = base
        members = _members(base) if Inline in markers else None
        # Dataclasses and Structs each mark a default that a factory makes, and print the mark alike.
        default = None if required or repr(parameter.default) == "<factory>" else parameter.default
        declared = Property(annotation, required, default, description)
        name, rendered = parameter.name, Unrendered not in markers
        described.append(Parameter(name, camel_case(name), declared, rendered, members, Narrowing in markers))
    return tuple(described)
