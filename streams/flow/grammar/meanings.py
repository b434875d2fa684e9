"""The descriptions of built-in properties. `meanings.yaml` has each once, for all the types that share it."""

from functools import cache
from importlib.resources import files

import yaml

_BUILT_IN = ("io.kestra.", "headrace.")
_PARTS_OF_A_FLOW = ("flow", "input", "retry", "sla", "task", "trigger", "condition")


@cache
def meanings() -> dict[tuple[str, str], str]:
    """Returns each description by its place and its property."""
    sections = yaml.load(files(__package__).joinpath("meanings.yaml").read_bytes(), yaml.CBaseLoader)
    return {
        (place, name): meaning
        for heading, section in sections.items()
        for place in heading.split()
        for name, meaning in section.items()
    }


def meaning_of(owner: str, *keys: str) -> str:
    """Describes the property at `keys` in a type or a part of a flow. A user's plugin gets none."""
    if not owner.startswith(_BUILT_IN) and owner not in _PARTS_OF_A_FLOW:
        return ""
    *words, name = *owner.split("."), *keys
    places = [".".join(words[start:end]) for end in range(len(words), 0, -1) for start in range(end)]
    return next(filter(None, (meanings().get((place, name)) for place in [*places, "any"])), "")
