"""Parses a whole template: text, `{{ }}` and tags."""

from collections.abc import Callable

from streams.pebble.dialects import Dialect
from streams.pebble.errors import excerpt, syntax_error
from streams.pebble.limits import check_nesting
from streams.pebble.syntax.expression_parser import ExpressionParser
from streams.pebble.syntax.lexer import tokenize
from streams.pebble.syntax.nodes import Call, Node


def parse(source: str, dialect: Dialect) -> Node:
    return _Parser(tokenize(source), dialect).body()[0]


class _Parser(ExpressionParser):
    def body(self, *closers: str) -> tuple[Node, str]:
        """Reads up to one of the closing tags, and says which it was. The rest of that tag is left unread."""
        self.nesting += 1
        check_nesting(self.nesting)
        first_line = self.token.line
        parts = []
        closer = ""
        while not closer and self.token.kind != "end":
            _, text, line = self.token
            if self.accept("text"):
                parts.append(Node("constant", line, text))
            elif self.accept("{{"):
                parts.append(self.expression())
                self.expect("}}")
            else:
                self.expect("{%")
                name = self.expect("name")
                if name in closers:
                    closer = name
                else:
                    parts.append(self.tag(name, line))
        if closers and not closer:
            raise self.unexpected(f"`{{% {closers[-1]} %}}`")
        self.nesting -= 1
        return Node("body", first_line, None, parts), closer

    def tag(self, name: str, line: int) -> Node:
        if name == "raw":
            raise syntax_error("`raw` must end on the line where it starts; `verbatim` can span lines", line)
        if name not in TAGS:
            raise syntax_error(f"Unexpected tag `{excerpt(name)}`", line)
        node = TAGS[name](self, line)
        self.expect("%}")
        return node

    def content(self, *closers: str) -> tuple[Node, str]:
        self.expect("%}")
        return self.body(*closers)

    def otherwise(self, closer: str, last: str) -> Node:
        return self.content(last)[0] if closer == "else" else Node("body", self.token.line)

    def if_tag(self, line: int) -> Node:
        branches = []
        closer = "elseif"
        while closer == "elseif":
            condition = self.expression()
            body, closer = self.content("elseif", "else", "endif")
            branches += [condition, body]
        return Node("if", line, None, [*branches, self.otherwise(closer, "endif")])

    def for_tag(self, line: int) -> Node:
        name = self.new_name()
        if self.token[:2] != ("name", "in"):
            raise self.unexpected("`in`")
        self.index += 1
        items = self.expression()
        body, closer = self.content("else", "endfor")
        return Node("for", line, name, (items, body, self.otherwise(closer, "endfor")))

    def set_tag(self, line: int) -> Node:
        name = self.new_name()
        self.expect("=")
        return Node("set", line, name, (self.expression(),))

    def filter_tag(self, line: int) -> Node:
        calls = [self.call("filter")]
        while self.accept("|"):
            calls.append(self.call("filter"))
        node = Node("capture", line, None, self.content("endfilter")[:1])
        for call in calls:
            node = Node("filter", line, call.value, (node, *call.children))
        return node

    def macro_tag(self, line: int) -> Node:
        name = self.expect("name")
        self.expect("(")
        defaults = {}
        for _ in self.separated(")"):
            parameter = self.new_name()
            defaults[parameter] = self.expression() if self.accept("=") else Node("constant", line)
        body, _ = self.content("endmacro")
        return Node("macro", line, Call(name, tuple(defaults)), (body, *defaults.values()))

    def block_tag(self, line: int) -> Node:
        name = self.expect("string" if self.token.kind == "string" else "name")
        body, _ = self.content("endblock")
        if self.token[:2] in (("name", name), ("string", name)):
            self.index += 1
        return Node("block", line, name, (body,))


TAGS: dict[str, Callable[[_Parser, int], Node]] = {
    "block": _Parser.block_tag,
    "filter": _Parser.filter_tag,
    "for": _Parser.for_tag,
    "if": _Parser.if_tag,
    "macro": _Parser.macro_tag,
    "set": _Parser.set_tag,
}
