"""A Pratt parser for what stands between `{{` and `}}`."""

from collections.abc import Iterator
from decimal import Decimal

from streams.pebble.dialects import Dialect
from streams.pebble.errors import TemplateError, excerpt, syntax_error
from streams.pebble.java.numbers import LONG_MAX, Long, Number, bounded, exact
from streams.pebble.limits import check_nesting
from streams.pebble.syntax.lexer import Token
from streams.pebble.syntax.nodes import Call, Node

# Every binary operator groups to the left.
PRECEDENCE = {
    "or": 1,
    "and": 2,
    **dict.fromkeys(("is", "is not", "contains"), 3),
    **dict.fromkeys(("==", "equals", "!=", "<", ">", "<=", ">="), 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "/", "%"), 6),
    "|": 7,
    "~": 8,
    **dict.fromkeys(("..", "??", "???", "isIn"), 9),
}
_PRECEDENCES = {"1.3": PRECEDENCE, "2.0": PRECEDENCE | dict.fromkeys(("??", "???", "isIn"), PRECEDENCE["<"])}
_UNARY_PRECEDENCE = 10
_KEYWORDS = {"true": True, "false": False, "null": None, "none": None}
_CONSTANTS = _KEYWORDS | {word.upper(): value for word, value in _KEYWORDS.items()}


class ExpressionParser:
    def __init__(self, tokens: list[Token], dialect: Dialect) -> None:
        self.precedence = _PRECEDENCES[dialect]
        self.tokens = tokens
        self.index = 0
        self.nesting = 0

    @property
    def token(self) -> Token:
        return self.tokens[self.index]

    def accept(self, kind: str) -> bool:
        found = self.token.kind == kind
        self.index += found
        return found

    def expect(self, kind: str) -> str:
        text = self.token.text
        if not self.accept(kind):
            raise self.unexpected("a name" if kind == "name" else f"`{kind}`")
        return text

    def unexpected(self, wanted: str) -> TemplateError:
        found = "the end of the template" if self.token.kind == "end" else f"`{excerpt(self.token.text)}`"
        return syntax_error(f"Expected {wanted} but found {found}", self.token.line)

    def new_name(self) -> str:
        name = self.expect("name")
        if name in _KEYWORDS:
            raise syntax_error(f"Cannot assign a value to `{name}`", self.token.line)
        return name

    def separated(self, closing: str) -> Iterator[None]:
        """Yields once for each item of a list with commas, and takes the closing bracket."""
        if not self.accept(closing):
            yield
            while self.accept(","):
                yield
            self.expect(closing)

    def expression(self, precedence: int = 0) -> Node:
        self.nesting += 1
        check_nesting(self.nesting)
        node = self.operand()
        while self.precedence.get(self.token.kind, -1) >= precedence:
            node = self.operation(node)
        if precedence == 0 and self.accept("?"):
            then = self.expression()
            self.expect(":")
            node = Node("ternary", node.line, None, (node, then, self.expression()))
        self.nesting -= 1
        return node

    def operation(self, left: Node) -> Node:
        symbol, _, line = self.token
        self.index += 1
        if symbol == "|":
            return self.call("filter", left)
        if symbol == "is":
            return self.call("test", left)
        if symbol == "is not":
            return Node("unary", line, "not", (self.call("test", left),))
        operands = [left, self.expression(self.precedence[symbol] + 1)]
        if symbol == "..":
            return Node("call", line, Call("range", ()), operands)
        if symbol != "~":
            return Node("binary", line, symbol, operands)
        while self.accept("~"):
            operands.append(self.expression(self.precedence[symbol] + 1))
        return Node("concat", line, None, operands)

    def call(self, kind: str, *inputs: Node) -> Node:
        line = self.token.line
        name = self.expect("name")
        arguments = list(inputs)
        keywords = []
        for _ in self.separated(")") if self.accept("(") else ():
            if self.token.kind == "name" and self.tokens[self.index + 1].kind == "=":
                keywords.append(self.new_name())
                self.expect("=")
            elif keywords:
                raise syntax_error("Positional arguments must come before named ones", self.token.line)
            arguments.append(self.expression())
        return Node(kind, line, Call(name, tuple(keywords)), arguments)

    def operand(self) -> Node:
        kind, _, line = self.token
        if kind in ("not", "+", "-"):
            self.index += 1
            return Node("unary", line, kind, (self.expression(_UNARY_PRECEDENCE),))
        if self.accept("["):
            return Node("list", line, None, [self.expression() for _ in self.separated("]")])
        if self.accept("{"):
            return Node("map", line, None, [part for _ in self.separated("}") for part in self.pair()])
        return self.attributes(self.primary())

    def pair(self) -> tuple[Node, Node]:
        key = self.expression()
        self.expect(":")
        return key, self.expression()

    def primary(self) -> Node:
        kind, text, line = self.token
        if self.accept("("):
            node = self.expression()
            self.expect(")")
            return node
        if kind in ("string", "#{"):
            return self.string()
        if self.accept("number"):
            return Node("constant", line, _number(text, line))
        if kind != "name":
            raise self.unexpected("a value")
        if text not in _CONSTANTS and self.tokens[self.index + 1].kind == "(":
            return self.call("call")
        self.index += 1
        return (
            Node("constant", line, _CONSTANTS[text]) if text in _CONSTANTS else Node("variable", line, text)
        )

    def string(self) -> Node:
        parts = []
        while True:
            _, text, line = self.token
            if self.accept("string"):
                parts.append(Node("constant", line, text))
            if not self.accept("#{"):
                return parts[0] if len(parts) == 1 else Node("concat", line, None, parts)
            parts.append(self.expression())
            self.expect("}")

    def attributes(self, node: Node) -> Node:
        while True:
            line = self.token.line
            if self.accept("["):
                node = Node("attribute", line, None, (node, self.expression()))
                self.expect("]")
            elif not self.accept("."):
                return node
            else:
                name = self.expect("name")
                if self.accept("("):
                    node = Node(
                        "method", line, name, [node, *[self.expression() for _ in self.separated(")")]]
                    )
                else:
                    node = Node("attribute", line, None, (node, Node("constant", line, name)))


def _number(text: str, line: int) -> Number:
    if "." in text:
        return float(text) if exact(float(text)) == Decimal(text) else bounded(Decimal(text))
    digits = text.removesuffix("L").lstrip("0") or "0"
    if len(digits) > len(str(LONG_MAX)) or int(digits) > LONG_MAX:
        raise syntax_error(f"The number {excerpt(text)} does not fit in 64 bits", line)
    return Long(digits)
