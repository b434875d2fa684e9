"""Settings as the catalog holds them. Keys stay out of it; only the id of the one that encrypts goes in."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from streams import exact_json
from streams.engine.effects import Settings
from streams.engine.levels import LEVEL
from streams.engine.records.flows import Configuration
from streams.storage import Keyring

_CONTEXT = "configuration"
_LIMITS = ("keep_jobs", "keep_executions", "keep_markers", "deliveries", "running_limit", "ring_limit")
_VALUES = ("plugin_defaults", "dialects", "globals", "kestra", "writable_topics", "fences")


def configuration_of(settings: Settings, level: int, at: int) -> Configuration:
    """`envs` may hold passwords, so without a key they stay each process's own."""
    values = {name: getattr(settings, name) for name in _VALUES}
    limits = {name: getattr(settings, name) for name in _LIMITS}
    made = Configuration(at=at, level=level, values=exact_json.encode(values).decode(), limits=limits)
    with suppress(ValueError):
        with_envs = exact_json.encode(values | {"envs": settings.envs}).decode()
        made.values = settings.cipher.encrypt(with_envs, _CONTEXT)
        made.key_id = made.values.partition(":")[0]
    return made


def settings_of(recorded: Configuration, own: Settings) -> Settings:
    """A process that lacks the key, as `headrace skip` does, keeps its own values."""
    fields: dict[str, Any] = {name: limit for name, limit in recorded.limits.items() if name in _LIMITS}
    with suppress(ValueError, msgspec.DecodeError):
        text = own.cipher.decrypt(recorded.values, _CONTEXT) if recorded.key_id else recorded.values
        values = exact_json.decode(text, type=dict[str, Any])
        fields |= {name: value for name, value in values.items() if name in (*_VALUES, "envs")}
        if recorded.key_id and isinstance(own.cipher, Keyring):
            fields["cipher"] = own.cipher.with_primary(recorded.key_id)
    return replace(own, level=min(recorded.level, LEVEL), **fields)
