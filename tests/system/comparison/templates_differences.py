"""The kinds of difference from Kestra that docs/reference/templates.md lists, and how to recognise each."""

import math
import re
from typing import NamedTuple


class Difference(NamedTuple):
    template: str
    ours: str | None
    our_error: str
    theirs: str | None
    their_error: str

    def __str__(self):
        their_cause = self.their_error.replace(self.template, "")[-130:]
        ours = self.our_error if self.ours is None else repr(self.ours)
        theirs = their_cause if self.theirs is None else repr(self.theirs)
        return f"{self.template}\n    Headrace: {ours[:200]}\n    Kestra:   {theirs[:200]}"


def _kind(template="", *, their_error=None, theirs=None, our_error=r"\A\Z"):
    """Recognises a difference by patterns. Headrace must have rendered, unless `our_error` is given."""

    def applies(found):
        pairs = (
            (template, found.template),
            (their_error, found.their_error),
            (theirs, found.theirs or ""),
            (our_error, found.our_error),
        )
        return all(re.search(pattern, text, re.DOTALL) for pattern, text in pairs if pattern)

    return applies


def _either(*kinds):
    return lambda found: any(applies(found) for applies in kinds)


def _only_in_digits(found):
    """The two texts are the same, but for how their numbers are written and where those are rounded."""
    if found.ours is None or found.theirs is None:
        return False
    ours, theirs = _NUMBER.split(found.ours), _NUMBER.split(found.theirs)
    return ours[::2] == theirs[::2] and all(
        one == other or ("." in other and math.isclose(float(one), float(other), rel_tol=1e-7))
        for one, other in zip(ours[1::2], theirs[1::2], strict=True)
    )


_NUMBER = re.compile(r"(-?[0-9]+(?:\.[0-9]+)?(?:E[-+]?[0-9]+)?)")
_ARRAY = r"\| split"
_VIEW = r"\| (keys|values)|entrySet"
_CHARACTER = r"(\| (first|last)\b|range\('a')"
_BY_EQUALITY = r"(contains| - |==|!=|equals|distinct)"
_INTEGER = r"(numbers|nested|record|small|zero|negative|length|size|keys|indexOf|compareTo|[jJ]son|yaml)"
_NOT_A_LIST = r"UnsupportedOperation|[lL]ist|operands|`(size|empty|\d+)`|Class|cast|sort filter|Array"

KINDS = {
    "every list is a list": _either(
        _kind(
            rf"{_ARRAY}|{_VIEW}|\| (flatten|chunk|slice)|allRows",
            their_error=_NOT_A_LIST,
        ),
        _kind(rf"{_ARRAY}.*(\||~|\+|-|#\{{|\}}b|toString|isIn|contains|==|!=|equals|empty)"),
        _kind(rf"(~|\+|#\{{|isIn|contains| - |==|!=|equals|macro|filter|merge|replace|for y).*{_ARRAY}"),
        _kind(rf"({_VIEW}).*(replace|escapeChar| [-+] |==|!=|equals|flatten)|(==|!=|equals).*({_VIEW})"),
        _kind(rf"({_VIEW}) \| replace", theirs=r"\A\[.*null", our_error="not null"),
        _kind(_ARRAY, theirs=r"(?i)ljava\.lang\.string"),
        _kind(r"render.*(entrySet|merge|keys|values|split)", their_error="cannot be cast"),
    ),
    "a character is text": _either(
        _kind(_CHARACTER, their_error=r"Character|ClassCast|string|String|operands|Unable to find"),
        _kind(rf"{_CHARACTER}.*({_BY_EQUALITY}|length|empty|default|className|jq|\)\.)"),
        _kind(rf"({_BY_EQUALITY}| \+ |\)\[|get\().*{_CHARACTER}"),
    ),
    "an emoji is not cut in two": _kind("accents", theirs=r"\?|[\ud800-\udfff]"),
    "variables never change": _kind(r"(numbers|words|nested|list)\)? (\| (reverse|r?sort)|[-+] )"),
    "an Integer equals a Long": _either(
        _kind(r"%0?4?[xX].*\| format", theirs="(?i)fffff"),
        _kind(rf"{_INTEGER}.*{_BY_EQUALITY}|{_BY_EQUALITY}.*{_INTEGER}"),
        _kind(
            r"sort",
            their_error=r"lang.(Long|Integer|Double) cannot be cast to class java.lang.(Long|Integer|Double)",
        ),
    ),
    "a map's keys are text or whole numbers": _either(
        _kind(
            r"\{.*:", their_error=r"cannot be cast to class java.lang.String|not supported for key|Null key"
        ),
        _kind(r"\{\(.*\| keys|for y in \(?\{\("),
        _kind(r"(record|tasks|\}|\.b\b).*merge\(.*(nested|\[)"),
    ),
    "null in a list or map is no error": _kind(
        r"isIn|fromIon|sort", their_error=r"NullPointerException|is null"
    ),
    "macros, blocks and raw work in a filter tag": _kind(
        r"{% filter.*({% (macro|block|raw)|guarded)", our_error=""
    ),
    "numbers past 64 bits stay exact": _kind(
        r"99999999999999999999|BIGINTEGER|[0-9]{16}.* \* | \* .*[0-9]{16}|timestampMilli.* \* "
    ),
    "a minus sign is no digit of a time": _kind(r"-\(?1378653552123.*\| (date|timestamp)"),
    "a moved holiday is one on both days": _kind("isPublicHoliday.*'(US|GB)'"),
    "`%f` takes a whole number": _kind(r"\| format", their_error="[feE] != java.lang.(Long|Integer)"),
    "nothing may follow a lone JSON value": _kind("[jJ]son", our_error="unexpected `"),
    "a fraction is a decimal": _either(
        _only_in_digits,
        _kind("BIGDECIMAL", theirs="[0-9]E-"),
        lambda found: found.theirs == "0" and re.fullmatch(r"0\.0+", found.ours or ""),
        _kind("[0-9]e-?[0-9]", our_error="1,000 digits"),
        _kind(r" % ", theirs=r"\A-?[0-9]+\.[0-9E-]+\Z"),
        _kind(r" % [0-9]+\.[0-9]+ [<>=]"),
    ),
    "a division by zero is an error": _kind(" / ", theirs="Infinity|NaN", our_error="Division by zero"),
    "a map's method needs its parentheses": _kind(
        r"\.size\b(?!\()", theirs=r"\A[0-9]+\Z", our_error="Unable to find `size`"
    ),
    "a leading zero is not octal": _kind(r"'0[0-9]+'\)* \| number|yaml\(.*\b0[0-9]"),
    "the yaml filter quotes text that would change": _kind(
        r"('[-+.0-9][^']*'|[0-9] \| (toIon|toJson|json)).*\| yaml"
    ),
    "bytes that are not UTF-8": _kind("base64decode|urldecode", our_error="not UTF-8 text"),
    "a date that does not exist": _kind("existingFormat", our_error="day is out of range|time of day lacks"),
    "an hour without AM or PM": _kind("existingFormat='[^'a]*[hK][^'a]*'"),
    "a FLOAT keeps its digits": _kind(r"number\('FLOAT'\)"),
    "only the listed methods exist": _kind(
        r"(\}|record(\.b)?)\)+\.replace\(", our_error="Unable to find `replace`"
    ),
    "a macro's context is its arguments": _kind("{% macro[^%]*Context", our_error="Unable to find"),
    "jq is the jq library": _kind(r"\| jq", our_error=""),
    "words come from babel's locale data": _kind(r"date\(.*(locale='(?!en(_US)?')|\bz)"),
    "an instant can be read by iso_instant": _kind("existingFormat='iso_instant'"),
    "only some zone names can be read": _kind(
        "existingFormat=", our_error="unknown time zone `(IST|[A-Z][a-z]+)`"
    ),
}
