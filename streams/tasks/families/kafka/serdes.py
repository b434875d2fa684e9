"""The (de)serializers that Kestra names, except AVRO, which needs a registry."""

import struct
from ctypes import c_float
from typing import Any, Literal

from streams import exact_json
from streams.tasks.files.rows import json_of

Serde = Literal[
    "STRING", "JSON", "AVRO", "SHORT", "INTEGER", "LONG", "FLOAT", "DOUBLE", "UUID", "VOID",
    "BYTES", "BYTE_ARRAY", "BYTE_BUFFER",
]  # fmt: skip

_NUMBERS = {"SHORT": ">h", "INTEGER": ">i", "LONG": ">q", "FLOAT": ">f", "DOUBLE": ">d"}
_FLOAT_DIGITS_MAX = 9


def serialize(value: Any, serde: Serde) -> bytes | None:
    """Encodes a key or a value. Raises ValueError if the serde does not take it."""
    if value is None:
        return None
    if serde == "VOID":
        raise ValueError("VOID takes only null")
    if serde in _NUMBERS:
        try:
            number = float(value) if serde in ("FLOAT", "DOUBLE") else int(str(value))
            return struct.pack(_NUMBERS[serde], number)
        except (ValueError, TypeError, OverflowError, struct.error):
            raise ValueError(f"it does not fit {serde}") from None
    if serde != "JSON" and isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    # A date is sent as its text, without the quotes that JSON gives it.
    return json_of(value) if serde == "JSON" else json_of(value).strip(b'"')


def deserialize(data: bytes | None, serde: Serde) -> Any:
    """Decodes a key or a value. Raises ValueError if the serde cannot read it."""
    if data is None or serde == "VOID":
        return None
    try:
        if serde in ("STRING", "UUID"):
            return data.decode()
        if serde == "JSON":
            return exact_json.decode(data) if data else None
        if serde not in _NUMBERS:
            return data
        [number] = struct.unpack(_NUMBERS[serde], data)
    except (ValueError, RecursionError, struct.error) as error:
        raise ValueError(f"it is not {serde}: {error}") from None
    return shortest_float(number) if serde == "FLOAT" else number


def shortest_float(number: float) -> float:
    """The number of fewest digits that has the same 32 bits, so that 0.1 is not 0.10000000149."""
    candidates = (float(f"{number:.{digits}g}") for digits in range(1, _FLOAT_DIGITS_MAX + 1))
    return next((each for each in candidates if c_float(each).value == number), number)
