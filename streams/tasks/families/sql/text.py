"""Finds the statements and the `:name` parameters in SQL, outside its strings, quoted names and comments."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from streams.tasks import TaskError

Dialect = Literal["postgresql", "duckdb", "sqlite", "mysql"]

_TOKEN = r"""(?sx)
    (?P<blank> \s+ | --[^\n]* )
  | (?P<comment> /\* )
  | [eE]'(?:[^'\\]|\\.|'')*+'?
  | '[^']*+'? | "[^"]*+"? | `[^`]*+`?
  | (?P<tag> \$(?:[^\W\d]\w*)?\$ ) .*? (?: (?P=tag) | \Z )
  | :: | \?\?
  | (?<![\w'"\])]) :(?P<parameter> [^\W\d]\w* )
  | (?P<word> [\w$]+ )
  | .
"""
# MySQL runs what is in a `/*! */` comment.
_MYSQL_TOKEN = r"""(?sx)
    (?P<blank> \s+ | (?: \# | --(?=\s|\Z) ) [^\n]* )
  | /\*M?! .*? (?: \*/ | \Z )
  | (?P<comment> /\* )
  | '(?:[^'\\]|\\.)*+'? | "(?:[^"\\]|\\.)*+"? | `[^`]*+`?
  | (?<![\w'"`)]) :(?P<parameter> [^\W\d]\w* )
  | (?P<word> [\w$]+ )
  | .
"""
# A trigger or a routine holds statements between its BEGIN and its END.
_HAS_BODY = r"""(?x) BEGIN\ NOT\ ATOMIC | CREATE\ (OR\ REPLACE\ |TEMP\ |TEMPORARY\ )? (DEFINER\ (\w+\ ){0,2})?
    (TRIGGER|FUNCTION|PROCEDURE|EVENT)\b"""
# How a word changes the depth inside a body. MySQL's END IF closes a block that was not counted.
_DEPTHS = {"BEGIN": 1, "NOT ATOMIC": 1, "CASE": 1, "END CASE": 0, "END": -1}
_DEPTHS |= {f"END {word}": 1 for word in ("IF", "LOOP", "WHILE", "REPEAT", "FOR")}
_NAME = r'(?:[^\W\d][\w$]*|"(?:[^"\0]|"")+")'
_OPEN_IN = r"(?i)\b(NOT\s+)?IN\s*\(\s*\Z"
_LIMIT = r"""(?ix) \b (?: LIMIT \s+ (\$?\d+) | FETCH \s+ (?:FIRST|NEXT) \s+ (?:(\$?\d+) \s+)? ROWS? \s+ ONLY )
    \s* (?: FOR \b | $ )"""


class Statement(NamedTuple):
    text: str
    values: list[Any]  # the values of its placeholders, in order
    verb: str = ""  # its first word, in capitals


class _Token(NamedTuple):
    kind: str | None  # the name of its group in `_TOKEN`
    text: str

    @property
    def counts(self) -> bool:
        return self.kind not in ("blank", "comment")


def split(sql: str, dialect: Dialect) -> Iterator[str]:
    """Yields each statement as it is written."""
    pieces: list[str] = []
    words: list[str] = []
    depth, previous = 0, ""
    for token in _tokens(sql, dialect):
        if token.text == ";" and depth <= 0:
            if pieces:
                yield "".join(pieces).strip()
            pieces, words, depth = [], [], 0
        elif pieces or token.counts:
            pieces.append(token.text)
            if token.kind == "word":
                words.append(word := token.text.upper())
                change = _DEPTHS.get(f"{previous} {word}", _DEPTHS.get(word))
                depth += change if change and re.match(_HAS_BODY, " ".join(words[:7])) else 0
            depth += (token.text == "(") - (token.text == ")")
        previous = token.text.upper() if token.counts else previous
    if pieces:
        yield "".join(pieces).strip()


def bind(statement: str, parameters: Mapping[str, Any], dialect: Dialect) -> Statement:
    """Puts the database's placeholders where the statement names parameters."""
    tokens = list(_tokens(statement, dialect))
    counted = [token.text.upper() for token in tokens if token.counts]
    bound, values, place = "", list[Any](), 0
    for token in tokens:
        text = token.text
        if token.kind == "parameter" and parameters:
            if text[1:] not in parameters:
                raise TaskError(f"the SQL has {text}, which is not in `parameters`")
            items = [value := parameters[text[1:]]]
            if isinstance(value, list) and counted[place - 2 : place + 2] == ["IN", "(", text.upper(), ")"]:
                if value or dialect == "sqlite":
                    items = value
                elif dialect == "mysql":
                    items, bound = [], bound + "SELECT NULL FROM DUAL WHERE FALSE"
                else:  # The other databases have no `IN ()`, so they get an empty array.
                    bound = re.sub(_OPEN_IN, lambda found: "<> ALL(" if found[1] else "= ANY(", bound)
            numbers = range(len(values) + 1, len(values) + len(items) + 1)
            text = ", ".join(f"${number}" if dialect == "postgresql" else "?" for number in numbers)
            values += items
        elif text == "??" and dialect == "postgresql":  # JDBC writes an operator's `?` this way.
            text = "?"
        bound += text
        place += token.counts
    verb = next((token.text.upper() for token in tokens if token.kind == "word"), "")
    return Statement(bound, values, verb)


def around_placeholders(statement: str, dialect: Dialect) -> list[str]:
    """Cuts a statement at each `?`."""
    pieces: list[list[str]] = [[]]
    for token in _tokens(statement, dialect):
        if token.text == "?":
            pieces.append([])
        else:
            pieces[-1].append("?" if token.text == "??" else token.text)
    return list(map("".join, pieces))


def quoted_name(name: str, dialect: Dialect) -> str:
    mark = _name_mark(dialect)
    return mark + name.replace(mark, mark * 2) + mark


def column_name(name: str, dialect: Dialect) -> str:
    """A name that SQL would not take as it is, such as `order date`, is quoted."""
    return name if re.fullmatch(_NAME.replace('"', _name_mark(dialect)), name) else quoted_name(name, dialect)


def table_name(written: str, dialect: Dialect) -> str:
    mark = _name_mark(dialect)
    if not re.fullmatch(rf"{_NAME}(\.{_NAME}){{0,2}}".replace('"', mark), name := written.strip()):
        raise TaskError(f"`table` must be a name such as public.orders or {mark}Orders{mark}, got {name!r}")
    return name


def _name_mark(dialect: Dialect) -> str:
    return "`" if dialect == "mysql" else '"'


def without_limit(query: Statement) -> tuple[Statement, int | None]:
    """A query of PostgreSQL up to its outermost LIMIT, and that limit, if it is a number or a parameter."""
    outline, depth = "", 0  # The outline is the query with what is nested, quoted or a comment blanked out.
    for token in _tokens(query.text, "postgresql"):
        depth -= token.text == ")"
        is_shown = not depth and (token.kind == "word" or (token.counts and len(token.text) == 1))
        outline += token.text if is_shown else " " * len(token.text)
        depth += token.text == "("
    if found := re.search(_LIMIT, outline):
        written = found[1] or found[2] or "1"
        limit = str(query.values[int(written[1:]) - 1] if written[0] == "$" and query.values else written)
        if limit.strip().isdecimal():
            return query._replace(text=query.text[: found.start()]), int(limit)
    return query, None


def _tokens(sql: str, dialect: Dialect) -> Iterator[_Token]:
    pattern, at = re.compile(_MYSQL_TOKEN if dialect == "mysql" else _TOKEN), 0
    while token := pattern.match(sql, at):
        at = (
            _end_of_comment(sql, at, nests=dialect in ("postgresql", "duckdb"))
            if token["comment"]
            else token.end()
        )
        yield _Token(token.lastgroup, sql[token.start() : at])


def _end_of_comment(sql: str, start: int, nests: bool) -> int:
    depth = 1
    for mark in re.compile(r"/\*|\*/" if nests else r"\*/").finditer(sql, start + 2):
        if (depth := depth + (1 if mark[0] == "/*" else -1)) == 0:
            return mark.end()
    return len(sql)
