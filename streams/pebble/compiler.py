"""Turns a syntax tree into closures, each of which takes the `Renderer` and returns its node's value."""

from collections.abc import Callable, Mapping
from typing import Any

from streams.pebble.attributes import attribute, call_method, header
from streams.pebble.calls import compile_filter, compile_function, compile_test, or_else
from streams.pebble.errors import TemplateError, Undefined, syntax_error
from streams.pebble.limits import check_text
from streams.pebble.operators import OPERATORS, ORDERINGS
from streams.pebble.printing import java_string, map_key
from streams.pebble.renderer import Evaluate, Macro, Renderer, Routine, Template, Visible
from streams.pebble.syntax.nodes import Node
from streams.pebble.syntax.raw import without_raw_tags
from streams.pebble.values import List, entries, in_hash_order, kind_of, truth

# Text up to this length costs no more than the step that made it.
_SHORT_TEXT = 64


def compile_template(tree: Node) -> Template:
    macros: dict[str, Macro] = {}
    blocks: dict[str, Routine] = {}
    for node in tree.walk():
        if node.kind == "block":
            blocks[node.value] = Routine(compile_node(node.children[0]), node.size, node.depth)
        elif node.kind == "macro":
            name, parameters = node.value
            if name in macros:
                raise syntax_error(f"The macro `{name}` is defined a second time", node.line)
            body, *defaults = map(compile_node, node.children)
            routine = Routine(body, node.size, node.depth)
            macros[name] = Macro(dict(zip(parameters, defaults, strict=True)), routine)
    return Template(Routine(compile_node(tree), tree.size, tree.depth), macros, blocks)


def compile_node(node: Node) -> Evaluate:
    if node.kind == "macro":
        return lambda _: None
    if node.kind == "block":
        name = node.value
        return lambda renderer: renderer.run(renderer.template.blocks[name], renderer.print)
    return _COMPILERS[node.kind](node, *map(compile_node, node.children))


def _constant(node: Node) -> Evaluate:
    value = node.value
    return lambda _: value


def _variable(node: Node) -> Evaluate:
    name, line = node.value, node.line

    def variable(renderer: Renderer) -> Any:
        for scope in renderer.scopes:
            if name in scope:
                return scope[name]
        try:
            return renderer.variables[name]
        except KeyError:
            if name == "_context":
                return Visible(renderer.scopes, renderer.variables)
            if name == "locale":
                return "en_US"
            raise Undefined(name, line) from None

    return variable


def _attribute(node: Node, owner: Evaluate, key: Evaluate) -> Evaluate:
    line, name = node.line, node.children[1].value
    if node.children[0].is_headers:
        return lambda renderer: header(renderer, owner(renderer), key(renderer), line)
    if node.children[1].kind != "constant" or not isinstance(name, str):
        return lambda renderer: attribute(renderer, owner(renderer), key(renderer), line)

    def named(renderer: Renderer) -> Any:
        value = owner(renderer)
        if type(value) is dict and name in value:
            return value[name]
        return attribute(renderer, value, name, line)

    return named


def _method(node: Node, owner: Evaluate, *arguments: Evaluate) -> Evaluate:
    name, line = node.value, node.line
    values = _list(node, *arguments)
    return lambda renderer: call_method(renderer, owner(renderer), name, values(renderer), line)


def _list(_: Node, *items: Evaluate) -> Evaluate:
    return lambda renderer: [item(renderer) for item in items]


def _map(_: Node, *parts: Evaluate) -> Evaluate:
    pairs = list(zip(parts[::2], parts[1::2], strict=True))
    capacity = -(-len(pairs) * 4 // 3)

    def build(renderer: Renderer) -> dict[Any, Any]:
        built = {}
        for key, value in pairs:
            name = map_key(renderer, key(renderer))
            built[name] = value(renderer)
        return in_hash_order(renderer, built, capacity) if len(built) > 1 else built

    return build


def _unary(node: Node, operand: Evaluate) -> Evaluate:
    if node.value == "not":
        return lambda renderer: not truth(operand(renderer), "not")
    sign, multiply = -1 if node.value == "-" else 1, OPERATORS["*"]
    return lambda renderer: multiply(renderer, sign, operand(renderer))


def _binary(node: Node, left: Evaluate, right: Evaluate) -> Evaluate:
    symbol = node.value
    if symbol == "and":
        return lambda renderer: truth(left(renderer), symbol) and truth(right(renderer), symbol)
    if symbol == "or":
        return lambda renderer: truth(left(renderer), symbol) or truth(right(renderer), symbol)
    if symbol in ("??", "???"):
        return or_else(left, right, also_null=symbol == "??")
    apply = OPERATORS[symbol]
    if symbol in ORDERINGS:
        return _ordering(symbol, left, right)
    recoverable = symbol in ("contains", "isIn")

    def operate(renderer: Renderer) -> Any:
        try:
            first = left(renderer)
            if first is None and symbol == "contains":
                return False
            return apply(renderer, first, right(renderer))
        except Undefined as undefined:
            undefined.recoverable &= recoverable
            raise

    return operate


def _ordering(symbol: str, left: Evaluate, right: Evaluate) -> Evaluate:
    """Only 2.0 compares two texts, and lets `??` see through a comparison."""
    apply, compare = OPERATORS[symbol], ORDERINGS[symbol]

    def order(renderer: Renderer) -> Any:
        try:
            first, second = left(renderer), right(renderer)
        except Undefined as undefined:
            undefined.recoverable &= renderer.host.dialect == "2.0"
            raise
        if isinstance(first, str) and isinstance(second, str) and renderer.host.dialect == "2.0":
            return compare(call_method(renderer, first, "compareTo", [second], 0), 0)
        return apply(renderer, first, second)

    return order


def _concat(_: Node, *parts: Evaluate) -> Evaluate:
    return lambda renderer: renderer.join(
        [java_string(renderer, value) for part in parts if (value := part(renderer)) is not None]
    )


def _ternary(_: Node, condition: Evaluate, then: Evaluate, otherwise: Evaluate) -> Evaluate:
    def choose(renderer: Renderer) -> Any:
        value = condition(renderer)
        return then(renderer) if value is not None and truth(value, "?") else otherwise(renderer)

    return choose


def _body(node: Node, *parts: Evaluate) -> Evaluate:
    # The literal text is laid out once, and each render fills the gaps.
    layout = [child.value if _is_text(child) else "" for child in node.children]
    gaps = [(index, parts[index]) for index, child in enumerate(node.children) if not _is_text(child)]
    fixed_length = sum(map(len, layout))

    def body(renderer: Renderer) -> str:
        texts = layout.copy()
        length = fixed_length
        for index, part in gaps:
            value = part(renderer)
            text = texts[index] = value if type(value) is str else renderer.print(renderer, value)
            length += len(text)
        if length > _SHORT_TEXT:
            renderer.spend_on_text(length)
        return "".join(texts)

    return body


def _capture(_: Node, body: Evaluate) -> Evaluate:
    routine = Routine(body, 0, 1)
    return lambda renderer: without_raw_tags(renderer, renderer.run(routine))


def _is_text(node: Node) -> bool:
    return node.kind == "constant" and isinstance(node.value, str)


def _if(_: Node, *parts: Evaluate) -> Evaluate:
    branches = list(zip(parts[:-1:2], parts[1::2], strict=True))
    otherwise = parts[-1]

    def choose(renderer: Renderer) -> Any:
        for condition, body in branches:
            try:
                holds = truth(condition(renderer), "if")
            except Undefined as undefined:
                undefined.recoverable = False
                raise
            if holds:
                return body(renderer)
        return otherwise(renderer)

    return choose


def _for(node: Node, source: Evaluate, body: Evaluate, otherwise: Evaluate) -> Evaluate:
    name, pass_steps = node.value, node.children[1].size + 1

    def loop(renderer: Renderer) -> Any:
        items = source(renderer)
        if items is None:
            return None
        if isinstance(items, Mapping):
            items = entries(renderer, items)
        if not isinstance(items, List):
            raise TemplateError(f"`for` needs a list or a map, not {kind_of(items)}")
        if not items:
            return otherwise(renderer)
        renderer.spend(len(items) * pass_steps)
        outer = renderer.scopes = renderer.scopes or ({},)
        renderer.scopes = ({}, *outer)
        try:
            return renderer.join(_passes(renderer, name, items, body))
        finally:
            renderer.scopes = outer

    return loop


def _passes(renderer: Renderer, name: str, items: Any, body: Evaluate) -> list[str]:
    scope = renderer.scopes[0]
    count = len(items)
    texts = []
    length = 0
    for index, item in enumerate(items):
        renderer.proceed()
        left = count - index - 1
        scope["loop"] = {
            "last": not left,
            "length": count,
            "index": index,
            "revindex": left,
            "first": not index,
        }
        scope[name] = item
        if text := body(renderer):
            texts.append(text)
            length += len(text)
            check_text(length)
    return texts


def _set(node: Node, value: Evaluate) -> Evaluate:
    name = node.value
    return lambda renderer: renderer.assign(name, value(renderer))


_COMPILERS: dict[str, Callable[..., Evaluate]] = {
    "attribute": _attribute,
    "binary": _binary,
    "body": _body,
    "call": compile_function,
    "capture": _capture,
    "concat": _concat,
    "constant": _constant,
    "filter": compile_filter,
    "for": _for,
    "if": _if,
    "list": _list,
    "map": _map,
    "method": _method,
    "set": _set,
    "ternary": _ternary,
    "test": compile_test,
    "unary": _unary,
    "variable": _variable,
}
