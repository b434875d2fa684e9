"""Checks a JSON input against its `jsonSchema`, of the draft 2020-12.

The library would fetch a `$ref`, follow references without end, and match a pattern with no time limit. A
flow may make it do none of these.
"""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

from streams import exact_json
from streams.flow.properties import PropertyError
from streams.pebble import Host, NeedsWorker, SteadyHost, TemplateError, finds

_REFERENCES_MAX = 10_000  # and one more for each character of the value
_MESSAGE_CHARACTERS_MAX = 300


def check_schema(written: Any) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(_schema(written), format_checker=None)
    except SchemaError as error:
        raise PropertyError(f"not a JSON Schema: {_explained(error)}") from None
    except (ValueError, RecursionError, TemplateError) as error:
        raise PropertyError(f"not a JSON Schema: {error}") from None


def check_json(written: Any, value: Any, host: Host) -> None:
    """It can take long, so the executor's host leaves it to a worker."""
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    host.match_timeout()
    text, followed = exact_json.encode(value), count()

    def pattern(_validator: Any, wanted: str, found: Any, _schema: Any) -> Iterator[ValidationError]:
        if isinstance(found, str) and not finds(wanted, found, host):
            yield ValidationError(f"it does not match `{wanted}`")

    def counted(keyword: str) -> Any:
        def follow(*arguments: Any) -> Any:
            if next(followed) > _REFERENCES_MAX + len(text):
                raise RecursionError
            return Draft202012Validator.VALIDATORS[keyword](*arguments)

        return follow

    keywords = {"pattern": pattern} | {keyword: counted(keyword) for keyword in ("$ref", "$dynamicRef")}
    validator = validators.extend(Draft202012Validator, keywords)(_schema(written), registry=Registry())
    try:
        error = next(validator.iter_errors(json.loads(text)), None)
    except Unresolvable as unresolvable:
        raise PropertyError(f"its `jsonSchema` refers to `{unresolvable.ref}`, which is not in it") from None
    except RecursionError:
        raise PropertyError("its `jsonSchema` follows too many references") from None
    if error:
        raise PropertyError(f"it does not fit its `jsonSchema`: {_explained(error)}")


def _schema(written: Any) -> Any:
    text = written if isinstance(written, str) else exact_json.encode(written).decode()
    return json.loads(text.strip() or "true", object_hook=_confined)


def _confined(part: dict[str, Any]) -> dict[str, Any]:
    """The library matches `patternProperties` by itself, and `$schema` would make it drop our keywords."""
    for pattern in part["patternProperties"] if isinstance(part.get("patternProperties"), dict) else ():
        try:
            finds(pattern, "", SteadyHost(0))
        except NeedsWorker:
            raise ValueError(f"`{pattern}` in `patternProperties` could backtrack; simplify it") from None
    return {key: each for key, each in part.items() if key != "$schema" or not isinstance(each, str)}


def _explained(error: Any) -> str:
    """A long message is not cut, since half of a secret would not be masked."""
    is_short = len(error.message) <= _MESSAGE_CHARACTERS_MAX
    return f"at {error.json_path}, {error.message if is_short else f'`{error.validator}` is not met'}"
