"""Slows the guessing of the password. A token is too long to guess.

Behind a proxy many callers share an address, and three rules keep one of them from shutting out the rest:

- A wrong password counts only the first time, since a repeat tells nothing new.
- A private address may be a proxy's, so each caller that it forwards has an allowance. Its word is not proof,
  so together they have only a few callers' worth.
- A sender who has once had the right password is counted apart from its address. To pass for such a sender
  gains only that one's allowance.
"""

import asyncio
import re
import time
from typing import Any

from starlette.requests import Request

from streams.api.auth.access import digest
from streams.api.auth.addresses import is_private
from streams.api.errors import ApiError

FREE_GUESSES = 10
SECONDS_A_GUESS = 1.0
WAIT_SECONDS_MAX = 3.0
ALLOWANCES_OF_A_PROXY = 10
REMEMBERED_MAX = 10_000  # addresses, senders, and wrong passwords

_WITH_PORT = re.compile(r"(\[.*\]|[0-9.]+):[0-9]+")


class Guesses:
    """Use it from the event loop."""

    def __init__(self) -> None:
        self._forgiven_at: dict[str, float] = {}  # by address or by sender
        self._proven: dict[str, None] = {}
        self._wrong: dict[str, None] = {}

    async def take_turn(self, request: Request, password_digest: str, *, is_wrong: bool) -> None:
        """A right password waits as long as a wrong one, or else a quick answer would tell them apart."""
        address, headers = request.client.host if request.client else "", request.headers
        forwarded = ",".join(headers.getlist("x-forwarded-for"))
        sender, now = digest(address, forwarded, headers.get("user-agent", "")), time.monotonic()
        allowances = {sender: 1} if sender in self._proven else _allowances(address, forwarded)
        forgiven_at = {each: max(now, self._forgiven_at.get(each, now)) for each in allowances}
        wait = max(forgiven_at.values()) - now - FREE_GUESSES * SECONDS_A_GUESS
        if wait > WAIT_SECONDS_MAX:
            raise ApiError(429, "Too many wrong passwords have come from this address. Try again in a moment")
        if not is_wrong:
            _remember(self._proven, sender)
        elif password_digest not in self._wrong:
            _remember(self._wrong, password_digest)
            for each, count in allowances.items():
                _remember(self._forgiven_at, each, forgiven_at[each] + SECONDS_A_GUESS / count)
        if wait > 0:
            await asyncio.sleep(wait)


def _allowances(address: str, forwarded: str) -> dict[str, int]:
    """Returns each name under which a guess is counted, with how many callers' allowances it has."""
    if not is_private(address):
        return {address: 1}
    caller = forwarded.rpartition(",")[2].strip()  # A proxy adds the last, and its caller chooses the rest.
    if found := _WITH_PORT.fullmatch(caller):
        caller = found[1]
    return {address: ALLOWANCES_OF_A_PROXY, digest(address, caller): 1}


def _remember(memory: dict[str, Any], key: str, value: float | None = None) -> None:
    """It forgets the key that was set longest ago."""
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > REMEMBERED_MAX:
        del memory[next(iter(memory))]
