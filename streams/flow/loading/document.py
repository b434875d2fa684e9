"""Reads YAML as Kestra does, into JSON values that remember where they stood.

Values are built from the parser's events rather than by a YAML loader, so that depth and alias
expansion are bounded before any work is done on them.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from msgspec import Struct, field
from yaml.reader import Reader, ReaderError

from streams.flow.limits import MAX_DEPTH, MAX_SOURCE_SIZE, Budget, LimitExceeded
from streams.flow.problems import FlowError, Path, Problem, ProblemKind
from streams.flow.unquoted import resolved, unquoted

_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}


class Place(Struct, gc=False):
    """Where a value starts (for a map's value, its key), and the places of what it holds."""

    line: int
    column: int
    inside: "dict[str | int, Place] | None" = None
    text_start: int = 0  # the line on which a `|` block's text begins


class Document(Struct):
    value: Any
    written: Any  # `value` before its unquoted scalars are resolved: see `unquoted.py`
    place: Place
    source: str
    repeated_keys: list[tuple[str, Place]]

    def locate(self, path: Path) -> tuple[Place, bool]:
        """The place nearest to `path`, and whether the source holds that very path."""
        place = self.place
        for step in path:
            if not place.inside or step not in place.inside:
                return place, False
            place = place.inside[step]
        return place, True


def read_documents(source: bytes | str, budget: Budget) -> Iterator[Document]:
    """Each document that is not empty, until one cannot be read, which raises `FlowError`."""
    text = _decode(source)
    try:
        yield from _Composer(text, budget).documents()
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text) from None


def _refusal(kind: ProblemKind, place: Place, message: str, way_out: str) -> FlowError:
    problem = Problem(
        severity="error", kind=kind, line=place.line, column=place.column, message=message, way_out=way_out
    )
    return FlowError([problem])


def _too_deep(place: Place) -> FlowError:
    message = f"this is nested deeper than the limit of {MAX_DEPTH} levels"
    return _refusal("limit", place, message, "move the inner tasks into a subflow")


def _decode(source: bytes | str) -> str:
    if len(source) > MAX_SOURCE_SIZE:
        message = f"the source is over the limit of {MAX_SOURCE_SIZE:,} bytes"
        raise _refusal("limit", Place(1, 1), message, "move data into files, or tasks into subflows")
    try:
        return str(Reader(source).buffer).removesuffix("\0").removeprefix("\ufeff")
    except ReaderError as error:
        lines = source[: error.position + 1].splitlines()
        message = f"character 0x{error.character:02x} cannot be read: {error.reason}"
        way_out = "save the file as UTF-8, without control characters"
        raise _refusal("syntax", Place(len(lines), len(lines[-1])), message, way_out) from None


def _explain(error: yaml.MarkedYAMLError, text: str) -> FlowError:
    mark = error.problem_mark
    place = _place(mark)
    if "nesting depth" in str(error.problem):  # libyaml reads ahead, and may reach its own limit first.
        return _too_deep(place)
    lines = text.splitlines()
    line = "".join(lines[place.line - 1 : place.line])
    if line.startswith("```"):
        return _refusal("syntax", place, "a Markdown code fence is not YAML", "remove the ``` lines")
    # A no-break space after a key makes the parser blame the next line.
    for number in (place.line, place.line - 1):
        if pasted := re.match(r"[ -]*(?:[\w.-]+:)?\xa0", "".join(lines[number - 1 : number])):
            message = "a no-break space (U+00A0) stands where YAML needs a space"
            return _refusal("syntax", Place(number, pasted.end()), message, "type an ordinary one")
    if line[: place.column].endswith("\t") or re.match(r" *\t", line):
        return _refusal("syntax", place, "YAML cannot be indented with a tab", "replace tabs with spaces")
    doing = f" {error.context} from line {_place(error.context_mark).line}" if error.context else ""
    way_out = "check the indentation, and quote text that holds `: ` or starts with a symbol such as `{`"
    return _refusal("syntax", place, f"not valid YAML: {error.problem}{doing}", way_out)


def _place(mark: Any) -> Place:
    return Place(mark.line + 1, mark.column + 1) if mark else Place(1, 1)


def _scalar(event: yaml.ScalarEvent) -> Any:
    return unquoted(event.value) if event.implicit[0] or event.tag in _TYPED_TAGS else event.value


class _Node(Struct):
    value: Any
    place: Place
    height: int = 0


class _Anchor(Struct):
    node: _Node
    values: int
    characters: int


class _Mapping(Struct):
    values: dict[str, Any] = field(default_factory=dict)
    places: dict[str | int, Place] = field(default_factory=dict)


class _Composer:
    def __init__(self, text: str, budget: Budget) -> None:
        self._text = text
        self._budget = budget
        self._events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self._anchors: dict[str, _Anchor] = {}
        self._repeated_keys: list[tuple[str, Place]] = []

    def documents(self) -> Iterator[Document]:
        start = 0
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors, self._repeated_keys = {}, []
                node = self._node(next(self._events), 0)
                end = next(self._events).end_mark.index
                if node.value not in (None, ""):
                    source = self._text[start:end]
                    yield Document(resolved(node.value), node.value, node.place, source, self._repeated_keys)
                start = end

    def _node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        place = _place(event.start_mark)
        values, characters = self._budget.values, self._budget.characters
        if isinstance(event, yaml.ScalarEvent):
            self._admit(place, depth, 1, len(event.value))
            place.text_start = place.line + 1 if event.style == "|" else 0
            node = _Node(_scalar(event), place)
        else:
            self._admit(place, depth, 1, 0)
            read = self._list if isinstance(event, yaml.SequenceStartEvent) else self._map
            node = read(place, depth + 1)
        if event.anchor:
            spent = (self._budget.values - values, self._budget.characters - characters)
            self._anchors[event.anchor] = _Anchor(node, *spent)
        return node

    def _admit(self, place: Place, depth: int, values: int, characters: int) -> None:
        if depth > MAX_DEPTH:
            raise _too_deep(place)
        try:
            self._budget.spend(values, characters)
        except LimitExceeded as error:
            raise _refusal("limit", place, str(error), "move data into files") from None

    def _alias(self, event: Any, depth: int) -> _Node:
        place = _place(event.start_mark)
        anchor = self._anchors.get(event.anchor)
        if anchor is None:
            way_out = f"define `&{event.anchor}` earlier and outside it, or quote the text"
            raise _refusal("syntax", place, f"the alias `*{event.anchor}` has no anchor", way_out)
        self._admit(place, depth + anchor.node.height, anchor.values, anchor.characters)
        place.inside = anchor.node.place.inside
        return _Node(anchor.node.value, place, anchor.node.height)

    def _list(self, place: Place, depth: int) -> _Node:
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._node(event, depth))
        place.inside = {index: item.place for index, item in enumerate(items)}
        return _Node([item.value for item in items], place, 1 + max((i.height for i in items), default=0))

    def _map(self, place: Place, depth: int) -> _Node:
        own, merged, height = _Mapping(), _Mapping(), 0
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, key_place = self._key(event, depth)
            node = self._node(next(self._events), depth)
            height = max(height, node.height)
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and event.implicit[0]:
                _merge(node, merged)
            elif key in own.values:
                self._repeated_keys.append((key, key_place))
            else:
                own.values[key] = node.value
                own.places[key] = Place(
                    key_place.line, key_place.column, node.place.inside, node.place.text_start
                )
        place.inside = merged.places | own.places
        return _Node(merged.values | own.values, place, height + 1)

    def _key(self, event: Any, depth: int) -> tuple[str, Place]:
        node = self._node(event, depth)
        key = event.value if isinstance(event, yaml.ScalarEvent) else resolved(node.value, str)
        if not isinstance(key, str):
            way_out = 'a value that starts with `{{` needs quotes: "{{ ... }}"'
            raise _refusal("syntax", node.place, "a key must be text", way_out)
        return key, node.place


def _merge(node: _Node, into: _Mapping) -> None:
    """Adds the map, or the list of maps, after a `<<`. The earlier one wins."""
    is_list, inside = isinstance(node.value, list), (node.place.inside or {}).values()
    for value, place in zip(node.value, inside, strict=True) if is_list else [(node.value, node.place)]:
        if not isinstance(value, dict):
            raise _refusal("syntax", place, "only maps can be merged with `<<`", "give it the alias of a map")
        for key, each in value.items():
            into.values.setdefault(key, each)
        for step, inner in (place.inside or {}).items():
            into.places.setdefault(step, inner)
