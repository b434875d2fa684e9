"""The key-value store."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec import Meta
from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.http import bodies, searches
from streams.api.http.route_call import Call
from streams.api.http.routing import TEXT, Number, PageSize, Routes, header
from streams.api.limits import BULK_MAX
from streams.engine.records.base import Part
from streams.flow.properties import PropertyError, convert, parse_duration
from streams.flow.vault import quoted
from streams.history import Page
from streams.pebble import TemplateError
from streams.pebble.formats.ion import parse_ion
from streams.pebble.limits import Budget
from streams.pebble.printing import plain
from streams.storage import ValueType
from streams.storage.uris import NAMESPACE

routes = Routes()

COUNTED_MIN = 100  # A search's total is exact up to this many keys, or to the end of its page.

_NEVER = datetime.min.replace(tzinfo=UTC)
_HEADERS = (header("ttl", "An ISO 8601 duration, after which the key expires."), header("description", ""))
# A map or a list with no comment or annotation outside its strings, since ION would drop those.
_ION_CONTAINER = re.compile(r"""\s*[{\[](?:"(?:[^"\\]|\\.)*+"|(?!//|/\*|::)[^"])*+""", re.DOTALL)
_TIMES: Mapping[ValueType, tuple[str, type]] = {
    "DATE": (r"\d{4}-\d\d-\d\d", date),
    "DATETIME": (r"\d{4}-\d\d-\d\dT\S+", datetime),
    "DURATION": (r"P\S+", timedelta),
}


class Value(Part, kw_only=True):
    type: ValueType
    value: Any
    revision: int
    updated: datetime
    sealed: bool = False  # It was made from a secret.


class Key(Part, kw_only=True):
    namespace: str
    key: str
    version: int
    revision: int  # Kestra 2.0's name for the version
    description: str | None = None
    creation_date: datetime
    update_date: datetime
    expiration_date: datetime | None = None


class Keys(Part, kw_only=True, forbid_unknown_fields=True):
    keys: Annotated[list[str], Meta(max_length=BULK_MAX)]


@dataclass
class _Listed:
    """A key that storage lists. Its file is read only if something asks for more than its name."""

    call: Call
    namespace: str
    key: str

    @cached_property
    def described(self) -> Key | None:
        """The key's details, or None if it has expired."""
        entry = self.call.installation.services.key_values.get(self.call.tenant, self.namespace, self.key)
        if entry is None:
            return None
        return Key(
            namespace=entry.namespace,
            key=entry.key,
            version=entry.revision,
            revision=entry.revision,
            description=entry.description,
            creation_date=entry.created,
            update_date=entry.updated,
            expiration_date=entry.expires,
        )


_FIELDS: Mapping[str, Callable[[_Listed], Any]] = {
    "namespace": lambda each: each.namespace,
    "key": lambda each: each.key,
    "q": lambda each: each.key,
    "creationDate": lambda each: each.described.creation_date if each.described else _NEVER,
    "updateDate": lambda each: each.described.update_date if each.described else _NEVER,
}


@routes.on("GET /kv", extras=(searches.FILTERS,))
async def search_keys(
    call: Call, page: Number = 1, size: PageSize = 10, sort: tuple[str, ...] = ()
) -> Page[Key]:
    """Search the keys of all namespaces."""

    def search() -> Page[Key]:
        found = searches.matching(call, _listed(call, _only_namespace(call)), _FIELDS, sort)
        keys, expired = list[Key](), 0
        # Only its file says that a key has expired, so those that are not read count towards the total.
        for each in found:
            if len(keys) >= max(page * size, COUNTED_MIN):
                break
            if each.described:
                keys.append(each.described)
            else:
                expired += 1
        return Page(keys[(page - 1) * size : page * size], len(found) - expired)

    return await run_in_threadpool(search)


@routes.on("GET /namespaces/{namespace}/kv")
async def list_keys(call: Call, namespace: str) -> list[Key]:
    """List the keys of a namespace."""
    return await run_in_threadpool(
        lambda: [each.described for each in _listed(call, namespace) if each.described]
    )


@routes.on("GET /namespaces/{namespace}/kv/inheritance")
async def list_inherited_keys(call: Call, namespace: str) -> list[Key]:
    """List the keys of a namespace's parents, each from the nearest that has it."""
    keys: dict[str, Key] = {}
    while namespace := namespace.rpartition(".")[0]:
        keys = {each.key: each for each in await list_keys(call, namespace)} | keys
    return [keys[name] for name in sorted(keys)]


@routes.on("DELETE /namespaces/{namespace}/kv")
async def delete_values(call: Call, namespace: str, body: Keys) -> Keys:
    """Delete keys, and say which of them existed."""
    stored = {each.key for each in await run_in_threadpool(_listed, call, namespace)}
    found = [key for key in body.keys if key in stored]
    await call.record(namespace, keys=" ".join(found), count=len(found))
    return Keys(keys=[key for key in found if await delete_value(call, namespace, key)])


@routes.on("GET /namespaces/{namespace}/kv/{key}")
async def get_value(call: Call, namespace: str, key: str) -> Value:
    """Get a value."""
    entry = await run_in_threadpool(call.installation.services.key_values.get, call.tenant, namespace, key)
    if entry is None:
        raise ApiError(404, f"There is no key {key!r} in {namespace}")
    value = entry.value if entry.sealed else quoted(entry.value)
    return Value(
        type=entry.type, value=value, revision=entry.revision, updated=entry.updated, sealed=entry.sealed
    )


@routes.on("PUT /namespaces/{namespace}/kv/{key}", takes=TEXT, extras=_HEADERS)
async def set_value(
    call: Call,
    namespace: str,
    key: str,
    body: str,
    prefer: Literal["STRING", "DATETIME"] | None = None,
    keep: tuple[Literal["value", "description", "ttl"], ...] = (),
) -> None:
    """Set a value. Unless all of it is JSON, an ION map or list, a date or a duration, it is text.

    `prefer` makes a duration in quotes text, or a time with no zone a DATETIME. What `keep` names stays.
    """
    headers, store = call.request.headers, call.installation.services.key_values
    ttl = parse_duration(headers["ttl"]) if "ttl" in headers else None
    description = _header_text(headers["description"]) if "description" in headers else None
    value, kind = await run_in_threadpool(_typed, body)
    if isinstance(value, str) and prefer and (prefer == "STRING" or _typed(f"{body}Z")[1] == prefer):
        kind = prefer
    details: dict[str, Any] = {"value": value, "type": kind, "ttl": ttl, "description": description}
    if keep:
        old = await run_in_threadpool(store.get, call.tenant, namespace, key)
        if old is None or (old.sealed and "value" in keep):
            raise ApiError(409, f"The key {key!r} is gone or sealed, so it cannot be kept")
        kept: dict[str, dict[str, Any]] = {
            "value": {"value": old.value, "type": old.type},
            "description": {"description": old.description},
            "ttl": {"ttl": None, "expires": old.expires},
        }
        for part in keep:
            details |= kept[part]
    await run_in_threadpool(store.set, call.tenant, namespace, key, **details)


@routes.on("DELETE /namespaces/{namespace}/kv/{key}")
async def delete_value(call: Call, namespace: str, key: str) -> bool:
    """Delete a key, and say whether it existed."""
    return await run_in_threadpool(call.installation.services.key_values.delete, call.tenant, namespace, key)


def _listed(call: Call, namespace: str | None) -> list[_Listed]:
    names = call.installation.services.key_values.names(call.tenant, namespace)
    return [_Listed(call, *name) for name in names if call.allows(name[0])]


def _header_text(header: str) -> str:
    """Starlette reads a header as Latin-1, and most clients write UTF-8."""
    with suppress(UnicodeError):
        return header.encode("latin-1").decode()
    return header


def _only_namespace(call: Call) -> str | None:
    """Returns the namespace that a filter names, which spares a walk through all of the tenant's files."""
    equal = (
        each for each in searches.filters_of(call) if (each.field, each.operation) == ("namespace", "EQUALS")
    )
    return next((name for each in equal for name in each.value if NAMESPACE.fullmatch(name)), None)


def _typed(text: str) -> tuple[Any, ValueType | None]:
    """Returns the value that the text spells, or else the text, and its type if the value hides that."""
    value = bodies.json_or_none(text)
    if value is None and _ION_CONTAINER.fullmatch(text):
        with suppress(ValueError, TemplateError):
            [value] = map(plain, islice(parse_ion(Budget(), text), 2))
    if value is not None and not isinstance(value, str):
        return value, None
    # As in Kestra, a duration counts in quotes too, and a date only without them.
    bare = value if value and value.startswith("P") else text.strip()
    for kind, (shape, annotation) in _TIMES.items():
        with suppress(PropertyError):
            if re.fullmatch(shape, bare) and convert(bare, annotation) is not None:
                return bare, kind
    return text if value is None else value, None
