"""Questions about events, deduplication keys and emitted records."""

import re
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from streams import exact_json, pebble
from streams.engine.ids import digest_of_key
from streams.engine.questions import about_tasks
from streams.engine.questions.asking import KEY_CHARACTERS_SHOWN, Asked, question
from streams.engine.records.jobs import NAME_PATTERN
from streams.flow.masking import MASK
from streams.flow.model import DAYS_MAX, EVENT_DAYS, Trigger
from streams.flow.properties import PropertyError, convert
from streams.flow.vault import SEALED, VALUE_BYTES_MAX, size_of, unquoted

KEY_CHARACTERS_MAX = 10_000
RECORD_BYTES_MAX = 250_000  # With Base64 and sealing, its job still fits in one of the engine's records.
TOPIC_PATTERN = r"[A-Za-z0-9._-]{1,249}\Z"
_TRIGGERS_BODY = "{{ trigger.value ?? trigger.body ?? trigger }}"

Answer = dict[str, Any]


@question(lambda asked: [asked.task.properties, asked.task.timeout])
def wait(asked: Asked) -> Answer:
    return _address(asked, asked.task.properties) | {"timeout": about_tasks.timeout(asked)}


@question()
def event(asked: Asked) -> Answer:
    return event_from(asked, asked.task.properties)


def event_from(asked: Asked, written: Mapping[str, Any]) -> Answer:
    """Returns the fields of a SendEvent."""
    found = _address(asked, written)
    found["namespace"] = _name(asked, "namespace", written.get("namespace", asked.flow.namespace))
    asked.fence.check_use(found["namespace"])
    if "eventId" in written:
        event_id = key_from(asked, "eventId", written["eventId"])
        found["eventId"], found["idDigest"] = event_id["key"], event_id["digest"]
    found["keepDays"] = days = convert(asked.render(written.get("keepDays", EVENT_DAYS)), int)
    if not 1 <= days <= DAYS_MAX:
        raise PropertyError(f"`keepDays` must be from 1 to {DAYS_MAX}")
    with asked.apart():
        found["body"] = asked.vault.seal(asked.evaluate(written.get("body")))
    if (size := size_of(found["body"])) > VALUE_BYTES_MAX:
        raise PropertyError(f"an event's body may take {VALUE_BYTES_MAX:,} bytes, and this has {size:,}")
    return found


def purpose_of(asked: Asked, trigger: Trigger) -> Answer:
    """Returns the `event` that the trigger sends in place of a start, or its start's `deduplication`."""
    if trigger.event:
        return {"event": event_from(asked, {"body": _TRIGGERS_BODY, **trigger.event})}
    if trigger.deduplication_key is None:
        return {}
    key = key_from(asked, "deduplicationKey", trigger.deduplication_key)
    return {"deduplication": key | {"key": plain_key(key["key"]), "days": trigger.deduplication_days}}


def plain_key(packed: str) -> str:
    """Returns a key as text for a label or a message."""
    return MASK if packed.startswith(SEALED) else unquoted(packed)


def key_from(asked: Asked, word: str, template: Any) -> Answer:
    """An empty key is refused, since all the records that lack a value would share it."""
    with asked.apart():
        try:
            text = pebble.to_text(asked.render(template))
        except pebble.TemplateError as error:
            raise PropertyError(f"`{word}` cannot be rendered: {error}") from None
        if not 0 < len(text) <= KEY_CHARACTERS_MAX:
            raise PropertyError(
                f"`{word}` must have 1 to {KEY_CHARACTERS_MAX:,} characters, and has {len(text):,}"
            )
        shown = asked.vault.seal_text(text[:KEY_CHARACTERS_SHOWN])
    return {"digest": digest_of_key(text), "key": shown}


@question()
def record(asked: Asked) -> Answer:
    """An Emit's topic, and the rest of its record with Base64 for bytes. A worker may have encoded that."""
    written = asked.task.properties
    topic = _name(asked, "topic", written["topic"], TOPIC_PATTERN)
    if asked.argument is not None:
        encoded = asked.vault.reveal(asked.argument)
        found = {name: encoded.get(name) for name in ("key", "value", "headers")}
    else:
        headers = convert(asked.render(written.get("headers", {})), dict[str, Any])
        found = {name: _encoded(asked, written.get(name)) for name in ("key", "value")}
        found["headers"] = {name: pebble.to_text(each) for name, each in headers.items()}
    if (size := size_of(found) * 3 // 4) > RECORD_BYTES_MAX:
        raise PropertyError(f"a record may take {RECORD_BYTES_MAX:,} bytes, and this takes {size:,}")
    return {"topic": topic, "record": asked.vault.seal(found)}


def _address(asked: Asked, written: Mapping[str, Any]) -> Answer:
    key = key_from(asked, "key", written["key"])
    return {"name": _name(asked, "name", written["name"]), "key": key["key"], "digest": key["digest"]}


def _name(asked: Asked, word: str, template: Any, pattern: str = NAME_PATTERN) -> str:
    name = pebble.to_text(asked.render(template)).strip()
    if asked.vault.holds_secret(name) and name not in asked.flow.source:
        raise PropertyError(f"`{word}` holds a secret, and a name cannot be encrypted")
    if not re.match(pattern, name):
        raise PropertyError(
            f"`{word}` may have only letters, digits, `.`, `_` and `-`, and is {name[:200]!r}"
        )
    return name


def _encoded(asked: Asked, template: Any) -> str | None:
    if (value := asked.evaluate(template)) is None:
        return None
    text = value if isinstance(value, str) else exact_json.encode(value).decode()
    return b64encode(text.encode(errors="replace")).decode()
