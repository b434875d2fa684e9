"""The key-value store."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import islice
from math import isfinite
from typing import Any

from starlette.concurrency import run_in_threadpool

from streams.api import bodies, queries
from streams.api.call import Call
from streams.api.errors import ApiError
from streams.api.routing import TEXT, Number, PageSize, Routes, header
from streams.engine.records.base import Part
from streams.flow.properties import PropertyError, parse_duration
from streams.history import Page
from streams.pebble import TemplateError
from streams.pebble.ion import parse_ion
from streams.pebble.limits import Budget
from streams.pebble.printing import plain
from streams.storage import ValueType

routes = Routes()

_HEADERS = (header("ttl", "An ISO 8601 duration, after which the key expires."), header("description", ""))
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Value(Part, kw_only=True):
    type: ValueType
    value: Any
    revision: int
    updated: datetime


class Key(Part, kw_only=True):
    namespace: str
    key: str
    version: int
    description: str | None = None
    creation_date: datetime
    update_date: datetime
    expiration_date: datetime | None = None


_FIELDS: Mapping[str, Callable[[Key], Any]] = {
    "namespace": lambda each: each.namespace,
    "key": lambda each: each.key,
    "q": lambda each: each.key,
    "creationDate": lambda each: each.creation_date,
    "updateDate": lambda each: each.update_date,
}


@routes.on("GET /kv", extras=(queries.FILTERS,))
async def search_keys(
    call: Call, page: Number = 1, size: PageSize = 10, sort: tuple[str, ...] = ()
) -> Page[Key]:
    """Search the keys of all namespaces."""

    def search() -> Page[Key]:
        keys = _keys(call, call.installation.services.key_values.namespaces(call.tenant))
        return queries.search(call, keys, _FIELDS, sort, page, size)

    return await run_in_threadpool(search)


@routes.on("GET /namespaces/{namespace}/kv")
async def list_keys(call: Call, namespace: str) -> list[Key]:
    """List the keys of a namespace."""
    return await run_in_threadpool(_keys, call, [namespace])


@routes.on("GET /namespaces/{namespace}/kv/{key}")
async def get_value(call: Call, namespace: str, key: str) -> Value:
    """Get a value."""
    entry = await run_in_threadpool(call.installation.services.key_values.get, call.tenant, namespace, key)
    if entry is None:
        raise ApiError(404, f"There is no key {key!r} in {namespace}")
    return Value(type=entry.type, value=entry.value, revision=entry.revision, updated=entry.updated)


@routes.on("PUT /namespaces/{namespace}/kv/{key}", takes=TEXT, extras=_HEADERS)
async def set_value(call: Call, namespace: str, key: str, body: bytes) -> None:
    """Set a value. It is read as JSON or ION if it is that, and otherwise kept as text."""
    headers, store = call.request.headers, call.installation.services.key_values
    ttl = parse_duration(headers["ttl"]) if "ttl" in headers else None
    value, kind = await run_in_threadpool(_typed, body)
    await run_in_threadpool(
        store.set,
        call.tenant,
        namespace,
        key,
        value,
        type=kind,
        ttl=ttl,
        description=headers.get("description"),
    )


@routes.on("DELETE /namespaces/{namespace}/kv/{key}")
async def delete_value(call: Call, namespace: str, key: str) -> bool:
    """Delete a key, and say whether it existed."""
    return await run_in_threadpool(call.installation.services.key_values.delete, call.tenant, namespace, key)


def _keys(call: Call, namespaces: Iterable[str]) -> list[Key]:
    store = call.installation.services.key_values
    entries = (
        store.get(call.tenant, each, key) for each in namespaces for key in store.keys(call.tenant, each)
    )
    return [
        Key(
            namespace=entry.namespace,
            key=entry.key,
            version=entry.revision,
            description=entry.description,
            creation_date=entry.created,
            update_date=entry.updated,
            expiration_date=entry.expires,
        )
        for entry in filter(None, entries)
    ]


def _typed(body: bytes) -> tuple[Any, ValueType | None]:
    """The value, and its type where the value alone does not show it."""
    try:
        text = body.decode()
    except UnicodeDecodeError:
        raise ApiError(422, "A value is UTF-8 text. Keep other bytes in a namespace file") from None
    value = bodies.json_or_none(body)
    if value is None:
        value = _from_ion(text)
        if isinstance(value, str) and _DATE.match(text) and _DATE.match(value) and value is not text:
            return value, "DATETIME" if "T" in value else "DATE"
        if isinstance(value, str) and not text.startswith('"'):  # ION would drop a `// ...` or an `a::`
            value = text
    if isinstance(value, str) and value.startswith("P"):
        with suppress(PropertyError):
            parse_duration(value)
            return value, "DURATION"
    return value, None


def _from_ion(text: str) -> Any:
    """The one value that the text is, or else the text itself."""
    try:
        values = list(islice(parse_ion(Budget(), text), 2))
        value = plain(values[0]) if len(values) == 1 else None
    except (ValueError, TemplateError):
        return text
    return text if value is None or (isinstance(value, float) and not isfinite(value)) else value
