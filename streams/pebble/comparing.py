"""What a template says about its dialect. A template that cannot be parsed says nothing."""

from streams.pebble.dialects import DIALECTS, Dialect, own_names
from streams.pebble.errors import TemplateError
from streams.pebble.syntax.nodes import Node
from streams.pebble.syntax.parser import parse


def dialect_names(source: str) -> list[tuple[Dialect, str]]:
    """The functions, filters and arguments in it that only one dialect has."""
    nodes = _nodes(source, "1.3")
    macros = {node.value.name for node in nodes if node.kind == "macro"}
    calls = (
        node
        for node in nodes
        if node.kind == "filter" or (node.kind == "call" and node.value.name not in macros)
    )
    return [found for node in calls for found in own_names(node.kind, node.value)]


def groups_differently(source: str) -> bool:
    """Whether the precedence of its operators gives it another meaning in each dialect."""
    if "??" not in source and "isIn" not in source:
        return False
    old, new = (
        [(node.kind, node.value, len(node.children)) for node in _nodes(source, each)] for each in DIALECTS
    )
    return old != new


def _nodes(source: str, dialect: Dialect) -> list[Node]:
    try:
        return list(parse(source, dialect).walk())
    except (TemplateError, RecursionError):
        return []
