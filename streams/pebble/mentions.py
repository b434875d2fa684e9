"""What a template names, as far as its text alone tells. `validate` holds that against the flow."""

from collections.abc import Iterator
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


class Read(NamedTuple):
    steps: tuple[str, ...]  # a variable's name, and the keys after it up to the first that is computed
    line: int
    is_guarded: bool  # The template allows for its absence.


class BadCall(NamedTuple):
    message: str
    line: int


def mentions(source: str, dialect: Dialect) -> Iterator[Read | BadCall]:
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
        keys: list[str] = []
        while node.kind == "attribute":
            node, key = node.children
            keys = [str(key.value), *keys] if key.kind == "constant" else []
            pending.append((key, is_guarded))
        if node.kind == "variable" and node.value not in bound:
            yield Read((node.value, *keys), node.line, is_guarded)
        elif node.kind in _BUILTINS and not (node.kind == "call" and node.value.name in macros):
            yield from _check_call(node)
        children = [(each, is_guarded or (n == 0 and _guards(node))) for n, each in enumerate(node.children)]
        pending += reversed(children)


def _guards(node: Node) -> bool:
    """Whether the node's first child may be undefined."""
    name = node.value.name if node.kind in ("filter", "test") else node.value
    return node.kind in ("binary", "filter", "test") and name in ("??", "???", "default", "defined")


def _check_call(node: Node) -> Iterator[BadCall]:
    builtins, call = _BUILTINS[node.kind], node.value
    try:
        if call.name not in builtins:
            builtins.refuse(call.name)
        name_arguments(call, list(builtins[call.name].parameters), node.children[node.kind != "call" :])
    except TemplateError as error:
        message = str(error)
        yield BadCall(message[0].lower() + message[1:], node.line)
