"""Matching, splitting and replacing with Java's regular expressions.

A pattern that could backtrack runs only under the host's timeout. The rest are paid for in steps.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from streams.pebble.errors import LimitExceeded, TemplateError, excerpt
from streams.pebble.host import Host
from streams.pebble.java import strings
from streams.pebble.limits import check_items, check_text
from streams.pebble.renderer import Renderer

if TYPE_CHECKING:
    from regex import Match, Pattern

    from streams.pebble.java.regex_translation import Translation

_COMPILE_STEPS_PER_CHARACTER = 8
_MATCH_STEPS = 3


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise TemplateError(f"Invalid regular expression `{excerpt(source)}`: {error}") from None
    except (TimeoutError, MemoryError):
        raise LimitExceeded(f"The regular expression `{excerpt(source)}` ran past its time limit") from None


@lru_cache(maxsize=256)
def _translated(source: str) -> "Translation":
    from streams.pebble.java.regex_translation import translate

    with _explained(source):
        return translate(source)


@lru_cache(maxsize=64)
def java_pattern(source: str) -> "Pattern[str]":
    """Compiles Java's syntax, or raises `TemplateError`."""
    import regex

    with _explained(source):
        try:
            # `f` would let one letter match two when case is ignored.
            return regex.compile(f"(?V1)(?-f){_translated(source).source}", cache_pattern=False)
        except regex.error as error:
            raise ValueError(str(error).partition(" at position")[0]) from None


def full_match(pattern: str, text: str, host: Host) -> bool:
    """Whether the whole text matches the pattern, given in Java's syntax."""
    translation = _translated(pattern)
    if translation.literal is not None:
        return text == translation.literal
    compiled = java_pattern(pattern)
    timeout = None if translation.linear_match else host.match_timeout()
    with _explained(pattern):
        return compiled.fullmatch(text, timeout=timeout) is not None


def finds(pattern: str, text: str, host: Host) -> bool:
    """Whether some part of the text matches the pattern."""
    timeout = None if _translated(pattern).linear_search else host.match_timeout()
    with _explained(pattern):
        return java_pattern(pattern).search(text, timeout=timeout) is not None


def first_match(renderer: Renderer, text: str, pattern: str) -> "Match[str] | None":
    return next(_find_all(renderer, pattern, text), None)


def _pay(renderer: Renderer, pattern: str, text: str) -> None:
    translation = _translated(pattern)
    renderer.spend(len(pattern) * _COMPILE_STEPS_PER_CHARACTER + translation.size)
    renderer.spend(len(text) * (translation.size if translation.linear_match else 1) // 16)


def matches(renderer: Renderer, text: str, pattern: str) -> bool:
    _pay(renderer, pattern, text)
    return full_match(pattern, text, renderer.host)


def _find_all(renderer: Renderer, pattern: str, text: str) -> Iterator["Match[str]"]:
    _pay(renderer, pattern, text)
    compiled = java_pattern(pattern)
    timeout = None if _translated(pattern).linear_search else renderer.host.match_timeout()

    def paid_for() -> Iterator["Match[str]"]:
        with _explained(pattern):
            for match in compiled.finditer(text, timeout=timeout):
                renderer.spend(_MATCH_STEPS)
                yield match

    return paid_for()


def split(renderer: Renderer, text: str, pattern: str, limit: int = 0) -> list[str]:
    """Java's `String.split`: at most `limit` parts if that is positive, and no empty last ones if it is 0."""
    if (literal := _translated(pattern).literal) is not None:
        renderer.spend_on_items(min(text.count(literal), limit if limit > 0 else len(text)))
        parts = text.split(literal, max(limit - 1, -1))
    else:
        separators = (match for match in _find_all(renderer, pattern, text) if match.end())
        parts, position = [], 0
        for match in islice(separators, limit - 1 if limit > 0 else None):
            parts.append(text[position : match.start()])
            position = match.end()
        parts.append(text[position:])
        check_items(len(parts))
    while limit == 0 and text and parts and not parts[-1]:
        parts.pop()
    return parts


def replace(
    renderer: Renderer, text: str, pattern: str, replacement: str, *, first_only: bool = False
) -> str:
    """Java's `replaceAll`, in whose replacement `$1` and `${name}` stand for groups."""
    literal = _translated(pattern).literal
    if literal is not None and not first_only and "$" not in replacement and "\\" not in replacement:
        return strings.replace(renderer, text, literal, replacement)
    renderer.spend(len(replacement))
    pieces: list[str] = []
    template = None
    position = length = 0
    for match in islice(_find_all(renderer, pattern, text), 1 if first_only else None):
        if template is None:
            template = _parse_replacement(replacement, match.re)
        renderer.spend(len(template))
        pieces.append(text[position : match.start()])
        position = match.end()
        for part in template:
            pieces.append(part if isinstance(part, str) else match[part] or "")
            length += len(pieces[-1])
            check_text(length)
    return renderer.join([*pieces, text[position:]])


def _parse_replacement(replacement: str, pattern: "Pattern[str]") -> list[str | int]:
    """Splits a replacement into literal text and the numbers of groups."""
    parts: list[str | int] = []
    for token in re.finditer(r"(?s)\\(.)|([^\\$]+)|\$\{(\w+)\}|\$([0-9]{1,9})|.", replacement):
        escaped, text, name, digits = token.groups()
        if escaped or text:
            parts.append(escaped or text)
        elif name in pattern.groupindex:
            parts.append(pattern.groupindex[name])
        elif digits and int(digits[0]) <= pattern.groups:
            end = max(end for end in range(1, len(digits) + 1) if int(digits[:end]) <= pattern.groups)
            parts += [int(digits[:end]), digits[end:]]
        else:
            raise ValueError(
                f"`{token[0]}` in the replacement names no group; a backslash makes it plain text"
            )
    return parts
