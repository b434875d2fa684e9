"""Functions that ask the host for something from the outside world."""

from collections.abc import Mapping
from typing import Any

from streams.pebble.limits import OUTSIDE_STEPS
from streams.pebble.printing import java_string, json_text, parse_json, plain
from streams.pebble.renderer import Renderer
from streams.pebble.signatures import FUNCTIONS, anything, as_text, boolean, mapping, optional, text, whole
from streams.pebble.values import List, weigh

# These functions default their namespace to `flow.namespace`.
NAMESPACED = frozenset({"secret", "kv", "read", "fileURI", "fileExists", "fileSize", "isFileEmpty"})

IN_INPUTS = "#inInputs"  # This variable is true while the declaration of an input is rendered.
_SUBFLOW_DEPTH_MAX = 3


def _namespace(renderer: Renderer, named: str | None) -> str | None:
    renderer.spend(OUTSIDE_STEPS)
    namespace = renderer.read("flow", "namespace") if named is None else named
    return namespace if isinstance(namespace, str) else None


@FUNCTIONS.add(
    "secret", key=text, namespace=optional(text), subkey=optional(text), full=optional(boolean, False)
)
def _secret(renderer: Renderer, key: str, namespace: str | None, subkey: str | None, full: bool) -> Any:
    if full and subkey:
        raise ValueError("give `subkey` or `full`, not both")
    secret = renderer.host.secret(key, _namespace(renderer, namespace))
    if not subkey:
        return {"value": secret} if full else secret
    try:
        parts = parse_json(renderer, secret)
    except ValueError:
        raise ValueError(f"cannot read the sub-key '{subkey}': the secret '{key}' is not JSON") from None
    if not isinstance(parts, dict) or subkey not in parts:
        raise ValueError(f"Cannot find secret sub-key '{subkey}' in secret '{key}'.")
    part = parts[subkey]
    return json_text(renderer, part) if isinstance(part, List | dict) else java_string(renderer, part)


@FUNCTIONS.add("kv", key=text, namespace=optional(text), errorOnMissing=optional(boolean, True))
def _kv(renderer: Renderer, key: str, named: str | None, error_on_missing: bool) -> Any:
    """Unless a namespace is named, the flow's own is tried and then each of its parents."""
    first = namespace = _namespace(renderer, named)
    while True:
        try:
            value = renderer.host.kv(key, namespace)
        except KeyError:
            if named is not None or not namespace or "." not in namespace:
                break
            namespace = namespace.rpartition(".")[0]
        else:
            weigh(renderer, value)
            return value
    if error_on_missing:
        raise ValueError(f"The key '{key}' does not exist in the namespace '{first}'.")
    return None


_FILE: dict[str, Any] = {
    "path": text,
    "namespace": optional(text),
    "version": optional(as_text),
    "revision": optional(as_text),
}


@FUNCTIONS.add("read", **_FILE)
def _read(
    renderer: Renderer, path: str, namespace: str | None, version: str | None, revision: str | None
) -> str:
    namespace, version = _namespace(renderer, namespace), version or revision
    return renderer.host.read(path, namespace, None if version is None else int(version))


@FUNCTIONS.add("fileURI", **_FILE)
def _file_uri(renderer: Renderer, path: str, namespace: str | None, *revisions: str | None) -> str:
    if any(revisions):
        raise ValueError("`version` and `revision` are not supported; `read` takes them")
    return renderer.host.file_uri(path, _namespace(renderer, namespace))


@FUNCTIONS.add("fileExists", path=text, namespace=optional(text))
def _file_exists(renderer: Renderer, path: str, namespace: str | None) -> bool:
    return renderer.host.file_size(path, _namespace(renderer, namespace)) is not None


@FUNCTIONS.add("fileSize", path=text, namespace=optional(text))
def _file_size(renderer: Renderer, path: str, namespace: str | None) -> int:
    size = renderer.host.file_size(path, _namespace(renderer, namespace))
    if size is None:
        raise ValueError(f"the file '{path}' does not exist")
    return size


@FUNCTIONS.add("isFileEmpty", path=text, namespace=optional(text))
def _is_file_empty(renderer: Renderer, path: str, namespace: str | None) -> bool:
    return _file_size(renderer, path, namespace) == 0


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
def _http(renderer: Renderer, uri: str, method: str, *rest: Mapping[Any, Any] | str | None) -> Any:
    renderer.spend(OUTSIDE_STEPS)
    weigh(renderer, rest)
    response = renderer.host.http(uri, method.upper(), *plain(rest))
    weigh(renderer, response)
    return response


@FUNCTIONS.add(
    "subflow",
    namespace=text,
    id=text,
    inputs=optional(mapping, {}),
    revision=optional(whole),
    labels=optional(mapping, {}),
    timeout=optional(text, "PT1M"),
)
def _subflow(renderer: Renderer, *arguments: Any) -> Any:
    if not renderer.read(IN_INPUTS):
        raise ValueError("only the declaration of an input may call it; use a Subflow task here")
    renderer.spend(OUTSIDE_STEPS)
    weigh(renderer, arguments)
    call = dict(zip(FUNCTIONS["subflow"].parameters, plain(arguments), strict=True))
    labels = {
        str(key): java_string(renderer, each) for key, each in call["labels"].items() if each is not None
    }
    if any(key.startswith("system.") and key != "system.correlationId" for key in labels):
        raise ValueError("labels that start with `system.` are reserved")
    if (depth := int(renderer.read("labels", "system", "subflowDepth") or 0)) >= _SUBFLOW_DEPTH_MAX:
        raise ValueError(f"inputs have called flows {_SUBFLOW_DEPTH_MAX} deep. Is there a ring?")
    labels |= {"system.from": "subflow", "system.subflowDepth": str(depth + 1)}
    execution = renderer.host.subflow(call | {"labels": labels})
    weigh(renderer, execution)
    return execution


@FUNCTIONS.add("encrypt", key=text, plaintext=text)
def _encrypt(renderer: Renderer, key: str, plaintext: str) -> str:
    renderer.spend(OUTSIDE_STEPS)
    return renderer.host.encrypt(key, plaintext)


@FUNCTIONS.add("decrypt", key=text, encrypted=text)
def _decrypt(renderer: Renderer, key: str, encrypted: str) -> str:
    renderer.spend(OUTSIDE_STEPS)
    return renderer.host.decrypt(key, encrypted)


@FUNCTIONS.add("randomPort")
def _random_port(renderer: Renderer) -> int:
    renderer.spend(OUTSIDE_STEPS)
    return renderer.host.random_port()
