"""Compiles calls of filters, tests, functions and macros.

As in Kestra, an unknown name or a wrong argument is an error only if the call is reached.
"""

from collections.abc import Sequence
from typing import Any

from streams.pebble.dialects import own_names
from streams.pebble.errors import TemplateError, Undefined
from streams.pebble.filters import FILTERS
from streams.pebble.functions import FUNCTIONS
from streams.pebble.predicates import TESTS
from streams.pebble.renderer import Evaluate, Renderer
from streams.pebble.signatures import Builtins
from streams.pebble.syntax.nodes import Call, Node


def or_else(value: Evaluate, fallback: Evaluate, *, also_null: bool = False) -> Evaluate:
    """Evaluates `value`, or `fallback` if that is undefined."""

    def evaluate(renderer: Renderer) -> Any:
        try:
            result = value(renderer)
            if result is not None or not also_null:
                return result
        except Undefined as undefined:
            if not undefined.recoverable:
                raise
        return fallback(renderer)

    return evaluate


def _null(_: Renderer) -> None:
    return None


def compile_filter(node: Node, subject: Evaluate, *arguments: Evaluate) -> Evaluate:
    subject = or_else(subject, _null) if node.value.name == "default" else subject
    return _in_its_dialect(node, _builtin_call(FILTERS, node.value, subject, arguments), arguments)


def compile_test(node: Node, subject: Evaluate, *arguments: Evaluate) -> Evaluate:
    subject = or_else(subject, _null) if node.value.name == "defined" else subject
    return _builtin_call(TESTS, node.value, subject, arguments)


def compile_function(node: Node, *arguments: Evaluate) -> Evaluate:
    call = node.value
    if call.name in FUNCTIONS:
        return _in_its_dialect(node, _builtin_call(FUNCTIONS, call, _null, arguments), arguments)
    return lambda renderer: _call_macro(renderer, call, arguments)


def _in_its_dialect(node: Node, builtin: Evaluate, arguments: Sequence[Evaluate]) -> Evaluate:
    """In the dialect that lacks a function, its name is free for a macro."""
    call = node.value
    if not (names := list(own_names(node.kind, call))):
        return builtin

    def evaluate(renderer: Renderer) -> Any:
        for dialect, name in names:
            if dialect == renderer.host.dialect:
                continue
            if node.kind == "call" and call.name in renderer.template.macros:
                return _call_macro(renderer, call, arguments)
            raise TemplateError(
                f"Only Kestra {dialect} has `{name}`, and this is read as {renderer.host.dialect}"
            )
        return builtin(renderer)

    return evaluate


def _builtin_call(
    builtins: Builtins, call: Call, subject: Evaluate, arguments: Sequence[Evaluate]
) -> Evaluate:
    builtin = builtins.get(call.name)
    if builtin is None:
        return lambda _: builtins.refuse(call.name)
    try:
        named = name_arguments(call, list(builtin.parameters), arguments)
    except TemplateError as error:
        problem = str(error)

        def fail(_: Renderer) -> None:
            raise TemplateError(problem)

        return fail

    def evaluate(renderer: Renderer) -> Any:
        values = {name: argument(renderer) for name, argument in named}
        return builtin.apply(renderer, subject(renderer), values)

    return evaluate


def name_arguments(call: Call, parameters: list[str], arguments: Sequence[Any]) -> list[tuple[str, Any]]:
    """Pairs each argument with its parameter. A callee that declares none takes any, by position."""
    count = len(arguments) - len(call.keywords)
    if not parameters:
        return list(zip([*map(str, range(count)), *call.keywords], arguments, strict=True))
    if count > len(parameters):
        raise TemplateError(
            f"`{call.name}` takes at most {len(parameters)} arguments: {', '.join(parameters)}"
        )
    for keyword in call.keywords:
        if keyword not in parameters:
            raise TemplateError(
                f"`{call.name}` has no argument `{keyword}`; it takes {', '.join(parameters)}"
            )
    return list(zip([*parameters[:count], *call.keywords], arguments, strict=True))


def _call_macro(renderer: Renderer, call: Call, arguments: Sequence[Evaluate]) -> str:
    macro = renderer.template.macros.get(call.name)
    if macro is None:
        FUNCTIONS.refuse(call.name)
    given = {}
    for name, argument in name_arguments(call, list(macro.defaults), arguments):
        given[name] = argument(renderer)

    def enter(renderer: Renderer) -> Any:
        for name, default in macro.defaults.items():
            scope[name] = default(renderer)
        scope.update(given)
        return macro.body.evaluate(renderer)

    scope: dict[str, Any] = {}
    outer = renderer.scopes, renderer.variables
    renderer.scopes, renderer.variables = (scope,), {}
    try:
        return renderer.run(macro.body._replace(evaluate=enter))
    finally:
        renderer.scopes, renderer.variables = outer
