"""Functions that ask the host for something from the outside world."""

from collections.abc import Mapping
from typing import Any

from streams.pebble.context import Context
from streams.pebble.library.registry import FUNCTIONS, anything, as_text, boolean, mapping, optional, text
from streams.pebble.printing import java_string, json_text, parse_json, plain
from streams.pebble.values import List, weigh

# So that one render makes at most ten thousand such calls.
OUTSIDE_STEPS = 1000
# These default their namespace to `flow.namespace`.
NAMESPACED = frozenset({"secret", "kv", "read", "fileURI", "fileExists", "fileSize", "isFileEmpty"})


def _namespace(context: Context, named: str | None) -> str | None:
    context.spend(OUTSIDE_STEPS)
    namespace = context.read("flow", "namespace") if named is None else named
    return namespace if isinstance(namespace, str) else None


@FUNCTIONS.add("secret", key=text, namespace=optional(text), subkey=optional(text))
def _secret(context: Context, key: str, namespace: str | None, subkey: str | None) -> str:
    secret = context.host.secret(key, _namespace(context, namespace))
    if not subkey:
        return secret
    try:
        parts = parse_json(context, secret)
    except ValueError:
        raise ValueError(f"cannot read the sub-key '{subkey}': the secret '{key}' is not JSON") from None
    if not isinstance(parts, dict) or subkey not in parts:
        raise ValueError(f"Cannot find secret sub-key '{subkey}' in secret '{key}'.")
    part = parts[subkey]
    return json_text(context, part) if isinstance(part, List | dict) else java_string(context, part)


@FUNCTIONS.add("kv", key=text, namespace=optional(text), errorOnMissing=optional(boolean, True))
def _kv(context: Context, key: str, named: str | None, error_on_missing: bool) -> Any:
    """Unless a namespace is named, the flow's own is tried and then each of its parents."""
    first = namespace = _namespace(context, named)
    while True:
        try:
            value = context.host.kv(key, namespace)
        except KeyError:
            if named is not None or not namespace or "." not in namespace:
                break
            namespace = namespace.rpartition(".")[0]
        else:
            weigh(context, value)
            return value
    if error_on_missing:
        raise ValueError(f"The key '{key}' does not exist in the namespace '{first}'.")
    return None


@FUNCTIONS.add("read", path=text, namespace=optional(text), version=optional(as_text))
def _read(context: Context, path: str, namespace: str | None, version: str | None) -> str:
    return context.host.read(path, _namespace(context, namespace), None if version is None else int(version))


@FUNCTIONS.add("fileURI", path=text, namespace=optional(text), version=optional(as_text))
def _file_uri(context: Context, path: str, namespace: str | None, version: str | None) -> str:
    if version is not None:
        raise ValueError("`version` is not supported; `read` takes one")
    return context.host.file_uri(path, _namespace(context, namespace))


@FUNCTIONS.add("fileExists", path=text, namespace=optional(text))
def _file_exists(context: Context, path: str, namespace: str | None) -> bool:
    return context.host.file_size(path, _namespace(context, namespace)) is not None


@FUNCTIONS.add("fileSize", path=text, namespace=optional(text))
def _file_size(context: Context, path: str, namespace: str | None) -> int:
    size = context.host.file_size(path, _namespace(context, namespace))
    if size is None:
        raise ValueError(f"the file '{path}' does not exist")
    return size


@FUNCTIONS.add("isFileEmpty", path=text, namespace=optional(text))
def _is_file_empty(context: Context, path: str, namespace: str | None) -> bool:
    return _file_size(context, path, namespace) == 0


@FUNCTIONS.add(
    "http",
    uri=as_text,
    method=optional(as_text, "GET"),
    query=optional(mapping),
    body=optional(anything),
    contentType=optional(as_text, "application/json"),
    headers=optional(mapping),
    options=optional(mapping),
    accept=optional(as_text, "application/json"),
)
def _http(context: Context, uri: str, method: str, *rest: Mapping[Any, Any] | str | None) -> Any:
    context.spend(OUTSIDE_STEPS)
    weigh(context, rest)
    response = context.host.http(uri, method.upper(), *plain(rest))
    weigh(context, response)
    return response


@FUNCTIONS.add("encrypt", key=text, plaintext=text)
def _encrypt(context: Context, key: str, plaintext: str) -> str:
    context.spend(OUTSIDE_STEPS)
    return context.host.encrypt(key, plaintext)


@FUNCTIONS.add("decrypt", key=text, encrypted=text)
def _decrypt(context: Context, key: str, encrypted: str) -> str:
    context.spend(OUTSIDE_STEPS)
    return context.host.decrypt(key, encrypted)


@FUNCTIONS.add("randomPort")
def _random_port(context: Context) -> int:
    context.spend(OUTSIDE_STEPS)
    return context.host.random_port()
