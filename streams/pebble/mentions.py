"""What a template names, as far as its text alone tells. `validate` holds that against the flow."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from streams.pebble.calls import name_arguments
from streams.pebble.dialects import Dialect
from streams.pebble.errors import TemplateError
from streams.pebble.filters import FILTERS
from streams.pebble.functions import FUNCTIONS
from streams.pebble.predicates import TESTS
from streams.pebble.syntax.nodes import Node
from streams.pebble.syntax.parser import parse

_BUILTINS = {"call": FUNCTIONS, "filter": FILTERS, "test": TESTS}
_ANSWERS = ("true", "True", "TRUE", "1", "false", "0", "-0")
_COMPARING = ("==", "!=", "<", "<=", ">", ">=", "and", "or", "contains")


class Read(NamedTuple):
    steps: tuple[str, ...]  # a variable's name, and the keys after it up to the first that is computed
    line: int
    is_guarded: bool  # The template allows for its absence.


class Called(NamedTuple):
    name: str  # of a function, a filter or a test
    line: int
    fault: str = ""


def mentions(source: str, dialect: Dialect) -> Iterator[Read | Called]:
    """Leaves out the names that the template binds, and yields nothing if it cannot be parsed."""
    try:
        tree = parse(source, dialect)
    except (TemplateError, RecursionError):
        return
    macros = {node.value.name: node.value for node in tree.walk() if node.kind == "macro"}
    bound = {node.value for node in tree.walk() if node.kind in ("for", "set")}
    bound.update(name for macro in macros.values() for name in macro.keywords)
    pending = [(tree, False)]
    while pending:
        node, is_guarded = pending.pop()
        node, keys, subscripts = _unwound(node)
        pending += ((each, is_guarded) for each in subscripts)
        if node.kind == "variable" and node.value not in bound:
            yield Read((node.value, *keys), node.line, is_guarded)
        elif node.kind in _BUILTINS and not (node.kind == "call" and node.value.name in macros):
            yield from _check_call(node, bound)
        children = [(each, is_guarded or (n == 0 and _guards(node))) for n, each in enumerate(node.children)]
        pending += reversed(children)


def stray_text(source: str, dialect: Dialect) -> str | None:
    """What a condition prints whatever its tests say, so that it can be neither `true` nor `false`."""
    try:
        parts = parse(source, dialect).children
    except (TemplateError, RecursionError):
        return None
    for part in parts:
        if part.kind == "constant" and isinstance(part.value, str) and (text := part.value.strip()):
            is_piece = len(parts) > 1 and any(text in answer for answer in _ANSWERS)
            if not is_piece and text not in _ANSWERS:
                return text
    tests = sum(part.kind == "test" or (part.kind == "binary" and part.value in _COMPARING) for part in parts)
    return "" if tests > 1 else None


def _unwound(node: Node) -> tuple[Node, list[str], list[Node]]:
    """Parts `a.b[c]` into its owner, the keys before the first that is computed, and every key's node."""
    keys: list[str] = []
    subscripts = []
    while node.kind == "attribute":
        node, key = node.children
        keys = [str(key.value), *keys] if key.kind == "constant" else []
        subscripts.append(key)
    return node, keys, subscripts


def _guards(node: Node) -> bool:
    """Whether the node's first child may be undefined."""
    name = node.value.name if node.kind in ("filter", "test") else node.value
    return node.kind in ("binary", "filter", "test") and name in ("??", "???", "default", "defined")


def _check_call(node: Node, bound: Collection[str]) -> Iterator[Read | Called]:
    builtins, call = _BUILTINS[node.kind], node.value
    try:
        if call.name not in builtins:
            builtins.refuse(call.name)
        parameters = list(builtins[call.name].parameters)
        given = dict(name_arguments(call, parameters, node.children[node.kind != "call" :]))
    except TemplateError as error:
        message = str(error)
        yield Called(call.name, node.line, message[0].lower() + message[1:])
        return
    yield Called(call.name, node.line)
    if call.name == "loopOutputs" and len(given) == len(parameters) and given["name"].kind == "constant":
        # It reads from every pass what `passes[0].outputs.name` reads from the first.
        passes = given["outputs"]
        owner, keys, _ = _unwound(passes.children[0] if _guards(passes) else passes)
        if owner.kind == "variable" and owner.value not in bound and keys[1:] == ["outputs"]:
            yield Read((owner.value, *keys, "0", "outputs", str(given["name"].value)), node.line, False)
