"""Finds the statements and the `:name` parameters in SQL, outside its strings, quoted names and comments."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from streams.tasks.errors import TaskError

_TOKEN = r"""(?sx)
    (?P<blank> \s+ | --[^\n]* )
  | (?P<comment> /\* )
  | [eE]'(?:[^'\\]|\\.|'')*+'?
  | '[^']*+'? | "[^"]*+"? | `[^`]*+`?
  | (?P<tag> \$(?:[^\W\d]\w*)?\$ ) .*? (?: (?P=tag) | \Z )
  | ::
  | (?<![\w'"\])]) :(?P<parameter> [^\W\d]\w* )
  | (?P<word> [\w$]+ )
  | .
"""
# A trigger of SQLite, or a routine of PostgreSQL, holds statements between its BEGIN and its END.
_HAS_BODY = r"CREATE (OR REPLACE |TEMP |TEMPORARY )?(TRIGGER|FUNCTION|PROCEDURE)\b"


class Statement(NamedTuple):
    text: str
    values: list[Any]  # of its placeholders, in order
    verb: str  # its first word, in capitals


def statements(sql: str, parameters: Mapping[str, Any], placeholder: Callable[[int], str]) -> list[Statement]:
    """`placeholder` writes the database's mark for the value of that number, from 1."""
    found = []
    for tokens in _split(sql):
        pieces, values = [], []
        for token, text in tokens:
            if (name := token["parameter"]) and parameters:
                if name not in parameters:
                    raise TaskError(f"the SQL has :{name}, which is not in `parameters`")
                values.append(parameters[name])
                text = placeholder(len(values))
            pieces.append(text)
        verb = next((text.upper() for token, text in tokens if token["word"]), "")
        found.append(Statement("".join(pieces).strip(), values, verb))
    return found


def _split(sql: str) -> Iterator[list[tuple[re.Match[str], str]]]:
    tokens: list[tuple[re.Match[str], str]] = []
    words: list[str] = []
    depth = 0
    for token, text in _tokens(sql):
        if text == ";" and depth <= 0:
            if tokens:
                yield tokens
            tokens, words, depth = [], [], 0
        elif tokens or not (token["blank"] or token["comment"]):
            tokens.append((token, text))
            if token["word"]:
                words.append(word := text.upper())
                if word in ("BEGIN", "CASE", "END") and re.match(_HAS_BODY, " ".join(words[:4])):
                    depth += -1 if word == "END" else 1
            depth += (text == "(") - (text == ")")
    if tokens:
        yield tokens


def _tokens(sql: str) -> Iterator[tuple[re.Match[str], str]]:
    pattern, at = re.compile(_TOKEN), 0
    while token := pattern.match(sql, at):
        at = _end_of_comment(sql, at) if token["comment"] else token.end()
        yield token, sql[token.start() : at]


def _end_of_comment(sql: str, start: int) -> int:
    depth = 0
    for mark in re.compile(r"/\*|\*/").finditer(sql, start):
        if (depth := depth + (1 if mark[0] == "/*" else -1)) == 0:
            return mark.end()
    return len(sql)
