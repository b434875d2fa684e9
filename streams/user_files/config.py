"""The `--config` file, and the defaults that the commands share with the pytest fixtures."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec

from streams import exact_json
from streams.flow.fence import Rules
from streams.flow.limits import Budget
from streams.flow.loading.document import read_documents
from streams.flow.loading.plugin_defaults import PluginDefault
from streams.flow.problems import FlowError
from streams.pebble import DIALECTS
from streams.storage.secrets import open_store
from streams.storage.uris import NAMESPACE
from streams.tasks.pod_template import ENGINE, WorkerPods
from streams.user_files import BadFile

DATA_DIR_DEFAULT = Path(".headrace")
CONTAINER_ENGINES = {
    "auto": ("docker", "podman"),
    **{name: (name,) for name in ("docker", "podman", ENGINE)},
    "none": (),
}


class PluginConfiguration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of Kestra's `plugins.configurations`, which only Java plugins read."""

    type: str
    values: dict[str, Any]


class Config(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    plugin_defaults: list[dict[str, Any]] = msgspec.field(default_factory=list)
    plugin_configurations: tuple[PluginConfiguration, ...] = ()
    dialects: dict[str, Any] = msgspec.field(default_factory=dict)
    globals: dict[str, Any] = msgspec.field(default_factory=dict)
    url: str | None = None
    environment: str | None = None
    writable_topics: dict[str, list[str]] = msgspec.field(default_factory=dict)
    fences: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)
    pods: WorkerPods | None = None
    secret_store: dict[str, Any] | None = None


def read_yaml(file: Path, kind: Any, *, refuses_repeats: bool = False) -> Any:
    """Reads a JSON or YAML file as `kind`. YAML is read as a flow is, so dates and `12:30` stay text."""
    content = file.read_bytes()
    try:
        if file.suffix.lower() == ".json":
            return exact_json.decode(content, type=kind)
        document = next(read_documents(content, Budget()), None)
        for key, place in document.repeated_keys if document and refuses_repeats else ():
            raise BadFile(f"{file}:{place.line}: `{key}` is given twice. Is a `-` missing?")
        return msgspec.convert(document.value if document and document.value else {}, kind)
    except (msgspec.MsgspecError, FlowError, RecursionError, UnicodeError) as error:
        raise BadFile(f"{file}: {error}") from None


def read_config(file: Path | None) -> Config:
    config: Config = read_yaml(file, Config) if file else Config()
    try:
        msgspec.convert(config.plugin_defaults, list[PluginDefault])
    except msgspec.ValidationError as error:
        raise BadFile(f"{file}: the pluginDefaults are wrong: {error}") from None
    for pattern in (each for patterns in config.writable_topics.values() for each in patterns):
        if not re.fullmatch(r"[A-Za-z0-9._-]+|[A-Za-z0-9._-]*\*", pattern):  # An ACL can say no more.
            raise BadFile(
                f"{file}: `writableTopics` takes a topic's name, or its start and `*`, not {pattern!r}"
            )
    for scope, entry in config.fences.items():
        _check_fence(f"{file}: the fence {scope!r}", scope, entry)
    try:
        if config.secret_store is not None:
            open_store(config.secret_store)
    except (ValueError, TypeError) as error:
        raise BadFile(f"{file}: the secretStore is wrong: {error}") from None
    dialects = {namespace: str(dialect) for namespace, dialect in config.dialects.items()}
    if wrong := set(dialects.values()).difference(DIALECTS):
        raise BadFile(f"{file}: a dialect is {' or '.join(DIALECTS)}, not {min(wrong)}")
    return msgspec.structs.replace(config, dialects=dialects)


def _check_fence(subject: str, scope: str, entry: dict[str, Any]) -> None:
    if not re.fullmatch(rf"[a-zA-Z0-9][\w-]*(/{NAMESPACE.pattern})?", scope, re.ASCII):
        raise BadFile(f"{subject} must be named TENANT or TENANT/NAMESPACE")
    try:
        named = msgspec.convert(entry, Rules).namespaces
    except msgspec.ValidationError as error:
        raise BadFile(f"{subject} is wrong: {error}") from None
    if wrong := [each for each in named if each != "*" and not NAMESPACE.fullmatch(each)]:
        raise BadFile(f"{subject} is wrong: `namespaces` takes names, or `*` alone, not {wrong[0]!r}")


def template_settings(config: Config) -> dict[str, Any]:
    """Returns what templates see as `globals`, `envs` and `kestra`."""
    envs = {name[4:].lower(): value for name, value in os.environ.items() if name.startswith("ENV_")}
    server = {"url": config.url, "environment": config.environment}
    kestra = {name: value for name, value in server.items() if value}
    return {"globals": config.globals, "envs": envs, "kestra": kestra}
