"""Chooses a new flow's dialect, and finds where the choice changes its meaning."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from streams import pebble
from streams.flow.grammar.dialects import DIALECT_WORDS
from streams.flow.grammar.shapes import Node
from streams.flow.grammar.tasks import kind_of
from streams.flow.loading.checker import texts
from streams.flow.model import Kind
from streams.flow.problems import Finding, Path
from streams.pebble import Dialect

Dialects = Mapping[str, Dialect]  # by namespace, with the server's own under the empty name

_ROWS = [
    (dialect, owner, keys)
    for dialect, words in DIALECT_WORDS.items()
    for owner, _, keys in (word.partition(" ") for word in words)
]
_PROSE = ("description", "extend")


class Choice(NamedTuple):
    dialect: Dialect
    findings: list[Finding]


def configured_dialect(namespace: str, dialects: Dialects) -> Dialect:
    return dialects.get(_entry(namespace, dialects), "1.3")


def _entry(namespace: str, dialects: Dialects) -> str:
    """The namespace if it has an entry, else its nearest parent that has, else the empty name."""
    while namespace and namespace not in dialects:
        namespace = namespace.rpartition(".")[0]
    return namespace


def choose_dialect(flow: Node, members: Sequence[tuple[Path, str]], dialects: Dialects) -> Choice:
    """`flow` is as written, so defaults have no say. `members` are where its tasks and the like are."""
    nodes = [(path, noun, node) for path, noun in [((), "flow"), *members] if (node := _map_at(flow, path))]
    templates = [
        (path, text)
        for path, text in texts(flow, ())
        if pebble.is_template(text) and not any(step in _PROSE for step in path)
    ]
    first: dict[Dialect, tuple[Path, str]] = {
        each: (("dialect",), f"dialect: {each}")
        for each in pebble.DIALECTS
        if str(flow.get("dialect")) == each
    }
    for dialect, path, word in _words(nodes, templates):
        first.setdefault(dialect, (path, word))
    if len(first) > 1:
        (path, old), (_, new) = first["1.3"], first["2.0"]
        message = f"only Kestra 1.3 has `{old}`, and only 2.0 has `{new}`, but a flow is of one dialect"
        return Choice("2.0", [Finding(path, message, "rewrite one of them, or move it to a subflow")])
    if first:
        return Choice(next(iter(first)), [])
    namespace = str(flow.get("namespace"))
    dialect = configured_dialect(namespace, dialects)
    if _entry(namespace, dialects):
        return Choice(dialect, [])
    way_out = f"it is read as {dialect}; add `dialect: {dialect}`, or configure the namespace's dialect"
    doubts = _differences([(path, node) for path, noun, node in nodes if noun == "task"], templates)
    return Choice(dialect, [Finding(path, text, way_out, "dialect", "warning") for path, text in doubts])


def _map_at(value: Any, path: Path) -> Node | None:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value if isinstance(value, dict) else None


def _words(
    nodes: Sequence[tuple[Path, str, Node]], templates: Sequence[tuple[Path, str]]
) -> Iterator[tuple[Dialect, Path, str]]:
    for path, noun, node in nodes:
        name = str(node.get("type", ""))
        for dialect, owner, keys in _ROWS:
            if owner not in (noun, name) and not (owner[-1] == "." and name.startswith(owner)):
                continue
            if not keys:
                yield dialect, (*path, "type"), name
            elif _has(node, steps := keys.split(".")):
                yield dialect, (*path, steps[0]), keys
    for path, text in templates:
        yield from ((dialect, path, name) for dialect, name in pebble.dialect_names(text))


def _has(value: Any, keys: Sequence[str]) -> bool:
    if not keys:
        return value not in (None, "", [])
    if isinstance(value, list):
        return any(_has(each, keys) for each in value)
    return isinstance(value, dict) and _has(value.get(keys[0]), keys[1:])


def _differences(
    tasks: Sequence[tuple[Path, Node]], templates: Sequence[tuple[Path, str]]
) -> Iterator[tuple[Path, str]]:
    for path, text in templates:
        if pebble.groups_differently(text):
            yield (
                path,
                "without parentheses, `??`, `???` and `isIn` bind tightest in 1.3, and like `<` in 2.0",
            )
    reads_text = any("read(" in text or "inputFiles" in path for path, text in templates)
    for path, task in tasks:
        name, children = str(task.get("type")), task.get("tasks")
        if kind_of({"type": name}) is Kind.PARALLEL and isinstance(children, list) and len(children) > 1:
            yield path, "when one of its tasks fails, the others finish in 1.3, and are stopped in 2.0"
        if reads_text and (name.endswith("ToIon") or task.get("fetchType") == "STORE" or task.get("store")):
            yield path, "`read()` or a script finds its Ion file as text in 1.3, and binary in 2.0"
