"""Kestra's filters, sorts and pages: read from a query string, and applied to what is not in history."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from streams.api.auth.roles import Scope
from streams.api.errors import ApiError
from streams.api.http.route_call import Call
from streams.api.http.routing import named_by
from streams.history import Filter, Page
from streams.history.filters import FILTERS_MAX, OPPOSITES, SYSTEM_NAMESPACE

T = TypeVar("T")

_FILTER = re.compile(r"filters\[(\w+)\]\[(\w+)\](?:\[(.+)\])?")
_ALIASES = {"minLevel": "level", "query": "q"}
# The parameters that came before `filters`, each with the operation that it stands for.
_OLD = {
    "namespace": "PREFIX",
    "state": "IN",
    "startDate": "GREATER_THAN_OR_EQUAL_TO",
    "endDate": "LESS_THAN_OR_EQUAL_TO",
    "q": "EQUALS",
    "flowId": "EQUALS",
    "labels": "EQUALS",
    "scope": "EQUALS",
    "triggerExecutionId": "EQUALS",
    "triggerId": "EQUALS",
    "childFilter": "EQUALS",
    "timeRange": "EQUALS",
    "minLevel": "EQUALS",
}
FILTERS = named_by(
    "|".join([r"filters\[.*", *_OLD]),
    "filters",
    "Written `filters[FIELD][OPERATION]=VALUE`, or `filters[labels][OPERATION][KEY]=VALUE`.",
)
_TESTS: Mapping[str, Callable[[str, str], bool]] = {
    "EQUALS": str.__eq__,
    "IN": lambda found, wanted: found in wanted.split(","),
    "CONTAINS": str.__contains__,
    "STARTS_WITH": str.startswith,
    "ENDS_WITH": str.endswith,
    "PREFIX": lambda found, wanted: f"{found}.".startswith(f"{wanted}."),
}


def filters_of(call: Call) -> list[Filter]:
    """Returns the filters that are not empty, and those that keep the search to the caller's namespaces.

    Each value is a list of texts; a label is `key:value`.
    """
    return [*(each for each in _as_given(call) if not _is_empty(each)), *call.narrowing]


def filters_to_act_on(call: Call, *, means_all: bool) -> list[Filter]:
    """Refuses empty or absent filters, which would widen an action, unless the caller means all."""
    filters = filters_of(call)
    # A search form sends `q` empty. Any other empty value is likely from a variable that was not set.
    empty = [each.field for each in _as_given(call) if _is_empty(each) and each.field != "q"]
    if not means_all and (empty or len(filters) == len(call.narrowing)):
        cause = f"The filter {empty[0]} is empty" if empty else "There is no filter"
        raise ApiError(422, f"{cause}. To act on all that any other filters leave, send all=true")
    return filters


def search(
    call: Call,
    items: Iterable[T],
    fields: Mapping[str, Callable[[T], Any]],
    sort: Sequence[str],
    page: int,
    size: int,
) -> Page[T]:
    found = matching(call, items, fields, sort)
    return Page(found[(page - 1) * size : page * size], len(found))


def matching(
    call: Call, items: Iterable[T], fields: Mapping[str, Callable[[T], Any]], sort: Sequence[str]
) -> list[T]:
    """Filters and sorts items by `fields`, in which `labels` gives a map and `q` the text to look in."""
    fields = {
        **fields,
        "scope": lambda each: "SYSTEM" if fields["namespace"](each) == SYSTEM_NAMESPACE else "USER",
    }
    found = list(items)
    for each in filters_of(call):
        read, holds = _field(fields, each.field), _test(each)
        found = [item for item in found if holds(read(item))]
    return in_order(found, fields, sort)


def in_order(found: list[T], fields: Mapping[str, Callable[[T], Any]], sort: Sequence[str]) -> list[T]:
    for order in reversed(sort):
        name, _, direction = order.partition(":")
        if direction.lower() not in ("asc", "desc") or name == "labels":
            raise ApiError(422, f"Cannot sort by {order!r}. Write NAME:asc or NAME:desc")
        found.sort(key=_field(fields, name), reverse=direction.lower() == "desc")
    return found


def _is_empty(given: Filter) -> bool:
    return not "".join(given.value).replace(",", "").strip()


def _as_given(call: Call) -> list[Filter]:
    """Parses the filters. A malformed one is refused, since it must not mean "all"."""
    values: dict[tuple[str, str], list[str]] = {}
    for name, value in call.request.query_params.multi_items():
        if parts := _FILTER.fullmatch(name):
            field, operation, key = parts.groups()
            value = value if key is None else f"{key}:{value}"
        elif name in _OLD:
            field, operation = name, _OLD[name]
            if field == "labels":  # As in a start, `team: data` means `team:data`.
                value = ":".join(part.strip() for part in value.split(":", 1))
        elif name.startswith("filters"):
            raise ApiError(422, f"{name!r} is not of the form filters[FIELD][OPERATION]")
        else:
            continue
        values.setdefault((_ALIASES.get(field, field), operation), []).append(value)
    if sum(map(len, values.values())) > FILTERS_MAX:
        raise ApiError(422, f"A search takes at most {FILTERS_MAX} filters")
    return [Filter(field, operation, given) for (field, operation), given in values.items()]


def _field(fields: Mapping[str, Callable[[T], Any]], name: str) -> Callable[[T], Any]:
    if name not in fields:
        raise ApiError(422, f"There is no field {name!r} here. The fields are {', '.join(fields)}")
    return fields[name]


def _test(given: Filter) -> Callable[[Any], bool]:
    if (given.field, given.operation) == ("namespace", "WITHIN"):
        return Scope(namespaces=frozenset(given.value)).covers
    operation, is_negated = OPPOSITES.get(given.operation, given.operation), given.operation in OPPOSITES
    if operation not in _TESTS:
        known = ", ".join([*_TESTS, *OPPOSITES])
        raise ApiError(422, f"The filter {given.field} takes {known}, not {given.operation!r}")
    operation = "IN" if given.field == "scope" else operation
    test, combine = _TESTS[operation], any if operation == "IN" else all

    def matches(found: Any, wanted: str) -> bool:
        if given.field == "q":
            return all(word in found.lower() for word in wanted.lower().split())
        if given.field == "labels":
            return any(test(f"{key}:{value}", wanted) for key, value in found.items())
        return test(str(found), wanted)

    return lambda found: combine(matches(found, wanted) for wanted in given.value) != is_negated
