"""Which of Kestra's published Java plugins has a type, going by the type's name."""

import re

_TYPE = re.compile(r"io\.kestra\.plugin\.([a-z0-9]+)\.(?:([a-z0-9]+)\.)?[\w.]+", re.ASCII)
# The first is part of Kestra itself, and the second is not published.
_WITHOUT_PLUGIN = ("core", "ee")
# Each of these has a plugin for every package under it.
_SPLIT = {"scripts": "script", **{name: name for name in ("debezium", "jdbc", "microsoft", "transform")}}
_RENAMED = {
    "jdbc-arrowflight": "jdbc-arrow-flight",
    "jdbc-postgresql": "jdbc-postgres",
    "transform-jsonata": "transform-json",
}


def artifact_of(type_name: str) -> str | None:
    """GROUP:ARTIFACT, for `headrace plugins install`."""
    if not (found := _TYPE.fullmatch(type_name)) or found[1] in _WITHOUT_PLUGIN:
        return None
    name = f"{_SPLIT[found[1]]}-{found[2]}" if found[1] in _SPLIT and found[2] else found[1]
    return f"io.kestra.plugin:plugin-{_RENAMED.get(name, name)}"


def install_advice(type_name: str) -> str | None:
    artifact = artifact_of(type_name)
    return artifact and f"Kestra's plugin may have it: `headrace plugins install {artifact}`"
