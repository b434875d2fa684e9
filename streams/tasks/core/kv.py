"""`io.kestra.plugin.core.kv.*`: tasks on the key-value store."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import reduce
from typing import Annotated, Any, Literal

import msgspec

from streams import exact_json
from streams.flow.properties import PropertyError, convert, parse_duration, parse_instant
from streams.flow.unquoted import TextOrAny
from streams.pebble import TemplateError, evaluate, to_text
from streams.storage import KvEntry, ValueType
from streams.tasks import Context, Inline, TaskError, Unrendered, task
from streams.tasks.core.merge import deep_merge
from streams.tasks.core.scopes import Namespaces, Versions
from streams.tasks.errors import without_value
from streams.tasks.plugin import Narrowing

_KV = "io.kestra.plugin.core.kv."


class PurgeBehavior(Versions):
    type: Literal["key", "version"]
    expired_only: bool = True


@task(_KV + "Set")
def set_(
    context: Context,
    *,
    key: str,
    value: Annotated[TextOrAny, Unrendered],
    namespace: str | None = None,
    kv_type: ValueType | None = None,
    kv_description: str | None = None,
    overwrite: bool = True,
    ttl: timedelta | None = None,
) -> None:
    """Stores a value. A lone expression keeps its type, and `kvType` says how to read text."""
    rendered = _render(context, value)
    if not isinstance(value, str):
        rendered = exact_json.encode(rendered).decode()
    stored, stored_type = _of_type(rendered, kv_type)
    context.key_values.set(
        *_scope(context, namespace),
        key,
        stored,
        type=stored_type,
        ttl=ttl,
        description=kv_description,
        overwrite=overwrite,
    )


@task(_KV + "Put")
def put(
    context: Context,
    *,
    key: str,
    value: Annotated[Any, Unrendered],
    namespace: str | None = None,
    error_on_missing: bool = False,
) -> None:
    """Merges a map, or a list of `{key, value}`, into a stored map. Any other value replaces the old one."""
    tenant, namespace = _scope(context, namespace)
    new = _render(context, value)

    def change(old: KvEntry | None) -> Any:
        if old is None and error_on_missing:
            raise _missing(key, namespace)
        return _merged(old.value if old else None, new)

    context.key_values.update(tenant, namespace, key, change)


@task(_KV + "Get")
def get(
    context: Context, *, key: str, namespace: str | None = None, error_on_missing: bool = False
) -> dict[str, Any]:
    """Reads a value. In the flow's own namespace, a key is inherited from its parents."""
    store = context.key_values
    tenant, namespace = _scope(context, namespace)
    find = store.get_inherited if namespace == context.identity.namespace else store.get
    entry = find(tenant, namespace, key)
    if entry is None and error_on_missing:
        raise _missing(key, namespace)
    if entry is None or entry.value is None:
        return {}
    return {"value": parse_duration(entry.value).total_seconds() if entry.type == "DURATION" else entry.value}


@task(_KV + "GetKeys")
def get_keys(context: Context, *, prefix: str = "", namespace: str | None = None) -> dict[str, Any]:
    """Lists a namespace's own keys."""
    return {"keys": context.key_values.keys(*_scope(context, namespace), prefix)}


@task(_KV + "Delete")
def delete(
    context: Context, *, key: str, namespace: str | None = None, error_on_missing: bool = False
) -> dict[str, Any]:
    """Deletes a key."""
    tenant, namespace = _scope(context, namespace)
    deleted = context.key_values.delete(tenant, namespace, key)
    if error_on_missing and not deleted:
        raise _missing(key, namespace)
    return {"deleted": deleted}


@task(_KV + "PurgeKV")
def purge(
    context: Context,
    *,
    key_pattern: Annotated[str, Narrowing] = "",
    within: Annotated[Namespaces, Inline],
    behavior: PurgeBehavior | None = None,
    expired_only: bool | None = None,
) -> dict[str, Any]:
    """Deletes keys in many namespaces: by default those that have expired, everywhere."""
    if expired_only is None:
        if behavior and behavior.type == "version" and behavior.keeps_latest():
            context.log("INFO", "there are no old versions to purge: only the latest value of a key is kept")
            return {"size": 0}
        expired_only = behavior is None or (behavior.type == "key" and behavior.expired_only)

    def is_wanted(key: str) -> bool:
        context.check_cancelled()
        return fnmatchcase(key, key_pattern or "*")

    store, tenant = context.key_values, context.identity.tenant
    chosen = within.choose(store.namespaces(tenant), context.fence)
    size = sum(store.purge(tenant, namespace, is_wanted, expired_only=expired_only) for namespace in chosen)
    context.log("INFO", f"purged {size} keys")
    return {"size": size}


def _scope(context: Context, namespace: str | None) -> tuple[str, str]:
    return context.identity.tenant, context.identity.namespace if namespace is None else namespace


def _missing(key: str, namespace: str) -> TaskError:
    return TaskError(f"there is no key {key!r} in {namespace}, and `errorOnMissing` is true")


def _render(context: Context, value: Any) -> Any:
    """Renders `value`. A template that is one expression gives its value, not the text of it."""
    try:
        if isinstance(value, str):
            return evaluate(value, context.variables, context.host)
        return context.render(value)
    except TemplateError as error:
        raise TaskError(f"the property `value` cannot be rendered: {error}") from None


def _of_type(value: Any, wanted: ValueType | None) -> tuple[Any, ValueType | None]:
    """The value to store, and its type where the value alone does not show it."""
    if not isinstance(value, str):
        is_number = type(value) in (int, float, Decimal)
        return to_text(value) if is_number and wanted == "STRING" else value, None
    try:
        match wanted:
            case "NUMBER":
                exact_json.decode(value, type=int | float)  # This only checks, as the type would round.
                return exact_json.decode(value), None
            case "BOOLEAN":
                return convert(value, bool), None
            case "JSON":
                return exact_json.decode(value), None
            case "DURATION":
                parse_duration(value)
                return value, wanted
            case "DATE" if "T" not in value:
                return convert(value, date).isoformat(), wanted
            case "DATE" | "DATETIME":
                return _instant_text(parse_instant(value)), "DATETIME"
    except (PropertyError, msgspec.DecodeError, RecursionError) as error:
        raise TaskError(f"the value is not of the `kvType` {wanted}: {without_value(error)}") from None
    return value, None


def _instant_text(instant: datetime) -> str:
    """Formats an instant as Java does: in UTC, with the fraction in whole groups of three digits."""
    text = instant.astimezone(UTC).replace(tzinfo=None).isoformat()
    return (text.removesuffix("000") if instant.microsecond else text) + "Z"


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(new, list) and new and all(map(_is_field, new))):
        return deep_merge(old, new) if isinstance(new, dict) else new
    if len(new) == 1 and new[0].get("key") is None:
        return new[0]["value"]
    if not all(isinstance(field.get("key"), str) and field["key"].strip() for field in new):
        raise TaskError("each entry of `value` needs a `key`, unless a single entry replaces the whole value")
    if not isinstance(old, dict | None):
        raise TaskError("the stored value is not a map, so entries with a `key` cannot be merged into it")
    return reduce(deep_merge, (_nested(field["key"], field["value"]) for field in new), old or {})


def _is_field(entry: Any) -> bool:
    return isinstance(entry, dict) and "value" in entry and entry.keys() <= {"key", "value"}


def _nested(dotted_key: str, value: Any) -> Any:
    return reduce(lambda inner, name: {name: inner}, reversed(dotted_key.split(".")), value)
