"""Makes a user's text safe to print."""

import re

# This matches a whole escape sequence for a colour or a title, or any other control character.
_CONTROLS = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
)


def harmless(text: str) -> str:
    """Returns the text without anything that a terminal would act on."""
    return _CONTROLS.sub("", text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
