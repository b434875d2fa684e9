"""Turns Kestra's `application.yml` into a `--config` file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import yaml

from streams import exact_json
from streams.cli.errors import BadUse
from streams.flow.limits import Budget
from streams.flow.loading.document import read_documents
from streams.flow.problems import FlowError
from streams.tasks import specs
from streams.tasks.scripts.runners import DOCKER, KUBERNETES
from streams.terminal import harmless
from streams.user_files.flows import read_source

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|_")
_GLOBALS = "kestra.variables.globals."
# These change what flows do, and a `--config` file has no place for them.
_NOT_CARRIED = ("kestra.variables.", "kestra.secret.")


def converted(file: Path) -> str:
    """Warns of what is left for the user to do."""
    try:
        documents = [each.value for each in read_documents(read_source(file), Budget())]
    except FlowError as error:
        raise BadUse(harmless(f"{file}:{error}")) from None
    settings = dict(pair for each in documents if isinstance(each, dict) for pair in _flat(each, ""))
    if not any(name.startswith("kestra.") for name in settings):
        raise BadUse(f"{file} has no setting under `kestra`. Is it Kestra's application.yml?")
    configurations = settings.get("kestra.plugins.configurations") or ()
    config = {
        "pluginDefaults": [
            each for name in ("tasks", "plugins") for each in settings.get(f"kestra.{name}.defaults") or ()
        ],
        "pluginConfigurations": [each for each in configurations if _is_for_java(each)],
        "globals": _nested(
            {name.removeprefix(_GLOBALS): it for name, it in settings.items() if _GLOBALS in name}
        ),
        "url": settings.get("kestra.url"),
        "environment": settings.get("kestra.environment.name"),
    }
    text = exact_json.encode({name: value for name, value in config.items() if value}).decode()
    warnings = [
        *(
            f"the configuration of {each['type']} is not carried over"
            for each in configurations
            if not _is_for_java(each)
        ),
        *(
            f"{name} is not carried over"
            for name in settings
            if name.startswith(_NOT_CARRIED) and _GLOBALS not in name
        ),
        *(
            f"Kestra fills in {each}; write its value, or use secret()"
            for each in re.findall(r"\$\{\w.*?}", text)
        ),
    ]
    for warning in dict.fromkeys(warnings):
        click.echo(harmless(f"{file}: warning: {warning}"), err=True)
    return _as_yaml(text)


def _is_for_java(configuration: Any) -> bool:
    """Only types that run in Java read a configuration."""
    if not isinstance(configuration, dict) or not isinstance(kind := configuration.get("type"), str):
        raise BadUse("Each item of kestra.plugins.configurations needs a `type`.")
    if spec := specs().get(kind):
        return spec.is_java
    return not kind.startswith(("io.kestra.plugin.core.", DOCKER, KUBERNETES))


def _flat(settings: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Kestra reads `a.b: 1` as `a: {b: 1}`, and `myHost` or `MY_HOST` as `my-host`."""
    for key, value in settings.items():
        name = prefix + _WORD_START.sub("-", key).lower()
        yield from _flat(value, f"{name}.") if isinstance(value, dict) else [(name, value)]


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        *parents, last = name.split(".")
        inner = nested
        for parent in parents:
            inner = inner.setdefault(parent, {})
        inner[last] = value
    return nested


def _as_yaml(json_text: str) -> str:
    """Changes only the layout. Each value keeps its spelling, and so its type and its digits."""

    def unfold(node: yaml.Node) -> None:
        if isinstance(node, yaml.MappingNode):
            node.flow_style = False
            for key, value in node.value:
                key.style = None if key.value.isidentifier() else key.style
                unfold(value)
        elif isinstance(node, yaml.SequenceNode):
            node.flow_style = False
            for each in node.value:
                unfold(each)

    [root] = yaml.compose_all(json_text, yaml.SafeLoader)
    unfold(root)
    return str(yaml.serialize(root, allow_unicode=True))
