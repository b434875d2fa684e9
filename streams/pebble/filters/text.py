"""Filters for text."""

import binascii
import re
from collections.abc import Callable, Mapping
from typing import Any

from streams.pebble import patterns
from streams.pebble.java import strings
from streams.pebble.java.strings import WHITESPACE, utf8
from streams.pebble.renderer import Renderer
from streams.pebble.signatures import (
    FILTERS,
    anything,
    as_text,
    boolean,
    mapping,
    optional,
    slowly,
    text,
    text_or_null,
    truncated,
    whole,
)
from streams.pebble.values import List, in_hash_order, weigh

_ELLIPSIS = "..."
_QUOTE_ESCAPES = {"single": ("'", "\\'"), "double": ('"', '\\"'), "shell": ("'", "'\\''")}

FILTERS.add("lower", as_text)(lambda _, value: value.lower())
FILTERS.add("upper", as_text)(lambda _, value: value.upper())
FILTERS.add("string", as_text)(lambda _, value: value)
FILTERS.add("trim", text)(lambda _, value: strings.trim(value))


def _has_affix(test: Callable[[str, str], bool]) -> Callable[[Renderer, str | None, Any], bool]:
    def has_affix(renderer: Renderer, value: str | None, affix: Any) -> bool:
        if value is None and renderer.host.dialect == "1.3":
            raise ValueError("the input must be a value, not null")
        return value is not None and test(value, as_text(renderer, affix))

    return has_affix


FILTERS.add("startsWith", optional(as_text), takes_null=True, value=anything)(_has_affix(str.startswith))
FILTERS.add("endsWith", optional(as_text), takes_null=True, value=anything)(_has_affix(str.endswith))


@FILTERS.add("format", as_text, variadic=True)
def _format(renderer: Renderer, pattern: str, *arguments: Any) -> str:
    from streams.pebble.java.string_format import format_string

    return format_string(renderer, pattern, arguments)


def _digest(algorithm: str) -> Callable[[Renderer, str], str]:
    def digest(_: Renderer, value: str) -> str:
        import hashlib

        return hashlib.new(algorithm, utf8(value), usedforsecurity=False).hexdigest()

    return digest


for _algorithm in ("md5", "sha1", "sha256", "sha512"):
    FILTERS.add(_algorithm, text)(_digest(_algorithm))


def _capitalize_words(value: str, count: int) -> str:
    def capitalize(word: re.Match[str]) -> str:
        capital = word[1].title()
        return (capital if len(capital) == 1 else word[1]) + word[2]

    return re.sub(f"([^{WHITESPACE}])([^{WHITESPACE}]*)", capitalize, value, count=count)


FILTERS.add("capitalize", text)(lambda _, value: _capitalize_words(value, 1))
FILTERS.add("title", slowly(text))(lambda _, value: _capitalize_words(value, 0))


@FILTERS.add("abbreviate", text, length=whole)
def _abbreviate(_: Renderer, value: str, width: int) -> str:
    if width < 0:
        raise ValueError("the length must not be negative")
    length = strings.length(value)
    if length < width or length <= len(_ELLIPSIS):
        return value
    if width <= len(_ELLIPSIS):
        return strings.substring(value, 0, width)
    return strings.substring(value, 0, width - len(_ELLIPSIS)) + _ELLIPSIS


@FILTERS.add("substringBefore", as_text, separator=text_or_null)
def _before(_: Renderer, value: str, separator: str | None) -> str:
    return value if separator is None else separator and value.partition(separator)[0]


@FILTERS.add("substringAfter", as_text, separator=text_or_null)
def _after(_: Renderer, value: str, separator: str | None) -> str:
    return "" if separator is None else value.partition(separator)[2] if separator else value


@FILTERS.add("substringBeforeLast", as_text, separator=text_or_null)
def _before_last(_: Renderer, value: str, separator: str | None) -> str:
    index = strings.last_index(value, separator) if separator else -1
    return value if index < 0 else value[:index]


@FILTERS.add("substringAfterLast", as_text, separator=text_or_null)
def _after_last(_: Renderer, value: str, separator: str | None) -> str:
    separator = separator or ""
    index = strings.last_index(value, separator)
    return "" if index < 0 else value[index + len(separator) :]


@FILTERS.add("indent", as_text, amount=whole, prefix=optional(text, " "))
def _indent(renderer: Renderer, value: str, amount: int, prefix: str, *, new_line: bool = False) -> str:
    if not value:
        return value
    if amount < 0:
        raise ValueError("the amount must not be negative")
    renderer.spend_on_text(amount * len(prefix))
    line_end = next((end for end in ("\r\n", "\n\r", "\n", "\r") if end in value), "\n")
    return strings.replace(renderer, line_end * new_line + value, line_end, line_end + prefix * amount)


@FILTERS.add("nindent", as_text, amount=whole, prefix=optional(text, " "))
def _indent_on_new_line(renderer: Renderer, value: str, amount: int, prefix: str) -> str:
    return _indent(renderer, value, amount, prefix, new_line=True)


@FILTERS.add("nl2br", text)
def _line_breaks(renderer: Renderer, value: str) -> str:
    return strings.replace(renderer, value.replace("\r\n", "\n").replace("\r", "\n"), "\n", "<br />")


@FILTERS.add("slugify", slowly(as_text))
def _slugify(_: Renderer, value: str) -> str:
    import unicodedata

    dashed = unicodedata.normalize("NFD", re.sub(r"[ \t-\r_]", "-", value))
    return re.sub("-+", "-", re.sub("[^A-Za-z0-9-]+", "", dashed)).strip("-").lower()


FILTERS.add("split", text, delimiter=text, limit=optional(truncated, 0))(patterns.split)


def _each_text(renderer: Renderer, value: Any, change: Callable[[str], str]) -> Any:
    """Changes every scalar of a value, as text. The caller must `weigh` the value first."""
    if isinstance(value, List):
        return [_each_text(renderer, item, change) for item in value]
    if isinstance(value, Mapping):
        changed = {key: _each_text(renderer, item, change) for key, item in value.items()}
        return in_hash_order(renderer, changed)
    return change(as_text(renderer, value))


@FILTERS.add("replace", anything, replace_pairs=mapping, regexp=optional(boolean, False))
def _replace(renderer: Renderer, value: Any, pairs: Mapping[Any, Any], regexp: bool) -> Any:
    renderer.spend(len(pairs))
    changes = [(as_text(renderer, old), as_text(renderer, new)) for old, new in pairs.items()]

    def change(target: str) -> str:
        renderer.spend(2 * len(changes))
        for old, new in changes:
            target = (patterns.replace if regexp else strings.replace)(renderer, target, old, new)
        return target

    weigh(renderer, value)
    return _each_text(renderer, value, change)


FILTERS.add("regexReplace", as_text, regex=as_text, replacement=as_text)(patterns.replace)


@FILTERS.add("regexMatch", optional(as_text), takes_null=True, regex=as_text)
def _regex_match(renderer: Renderer, value: str | None, pattern: str) -> bool:
    return value is not None and patterns.first_match(renderer, value, pattern) is not None


@FILTERS.add("regexExtract", as_text, regex=as_text, group=optional(truncated, 0))
def _regex_extract(renderer: Renderer, value: str, pattern: str, group: int) -> str | None:
    match = patterns.first_match(renderer, value, pattern)
    if group < 0 or (match and group > match.re.groups):
        raise ValueError(f"the pattern has no group {group}")
    return match[group] if match else None


@FILTERS.add("escapeChar", anything, type=text)
def _escape_quotes(renderer: Renderer, value: Any, kind: str) -> Any:
    if kind.lower() not in _QUOTE_ESCAPES:
        raise ValueError("the type must be 'single', 'double' or 'shell'")
    return _replace(renderer, value, dict([_QUOTE_ESCAPES[kind.lower()]]), False)


@FILTERS.add("base64encode", as_text)
def _base64_encode(_: Renderer, value: str) -> str:
    return binascii.b2a_base64(utf8(value), newline=False).decode()


@FILTERS.add("base64decode", text)
def _base64_decode(_: Renderer, value: str) -> str:
    digits = value.rstrip("=")
    padded = digits + "=" * (-len(digits) % 4)
    if value not in (digits, padded):
        raise ValueError("the padding is wrong")
    return _decoded(binascii.a2b_base64(padded, strict_mode=True))


def _decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"the result is not UTF-8 text, at byte {error.start:,}") from None


@FILTERS.add("urlencode", slowly(text))
def _url_encode(renderer: Renderer, value: str) -> str:
    from urllib.parse import quote_plus

    data = utf8(value)
    renderer.spend(len(data) - len(value))
    return quote_plus(data, safe="*").replace("~", "%7E")


@FILTERS.add("urldecode", slowly(text))
def _url_decode(renderer: Renderer, value: str) -> str:
    from urllib.parse import unquote_to_bytes

    if re.search("%(?![0-9A-Fa-f]{2})", value):
        raise ValueError("`%` must be followed by two hexadecimal digits")
    renderer.spend(2 * value.count("%"))
    return _decoded(unquote_to_bytes(utf8(value.replace("+", " "))))
