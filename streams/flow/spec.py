"""How a plugin's type describes its properties, for `validate`, the JSON Schema and the worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

PluginKind = Literal["task", "polling trigger", "realtime trigger"]


@dataclass(frozen=True, slots=True)
class Property:
    annotation: Any  # the Python type of the rendered value
    required: bool = False
    default: Any = None
    description: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskSpec:
    type: str
    properties: Mapping[str, Property]  # by Kestra's camelCase name
    kind: PluginKind = "task"
    aliases: tuple[str, ...] = ()
    description: str = ""
    # Properties that Kestra accepts and that have no effect here, each with the reason for the warning.
    ignored: Mapping[str, str] = field(default_factory=dict)
