"""Slows the guessing of the password. A token is too long to guess.

Behind a proxy many callers share an address, and two rules keep one of them from shutting out the rest. A
wrong password counts only the first time, since a repeat tells nothing new. And a sender who has once had
the right one is counted apart from its address. To pass for such a sender gains only that one's allowance.
"""

import asyncio
import time
from typing import Any

from starlette.requests import Request

from streams.api.auth.access import digest
from streams.api.errors import ApiError

FREE_GUESSES = 10
SECONDS_A_GUESS = 1.0
WAIT_SECONDS_MAX = 3.0
REMEMBERED_MAX = 10_000  # addresses, senders, and wrong passwords


class Guesses:
    """Use it from the event loop."""

    def __init__(self) -> None:
        self._forgiven_at: dict[str, float] = {}  # by address or by sender
        self._proven: dict[str, None] = {}
        self._wrong: dict[str, None] = {}

    async def take_turn(self, request: Request, password_digest: str, *, is_wrong: bool) -> None:
        """A right password waits as long as a wrong one, or else a quick answer would tell them apart."""
        address, headers = request.client.host if request.client else "", request.headers
        sender = digest(address, *headers.getlist("x-forwarded-for"), headers.get("user-agent", ""))
        counted_as, now = sender if sender in self._proven else address, time.monotonic()
        forgiven_at = max(now, self._forgiven_at.get(counted_as, now))
        wait = forgiven_at - now - FREE_GUESSES * SECONDS_A_GUESS
        if wait > WAIT_SECONDS_MAX:
            raise ApiError(429, "Too many wrong passwords have come from this address. Try again in a moment")
        if not is_wrong:
            _remember(self._proven, sender)
        elif password_digest not in self._wrong:
            _remember(self._wrong, password_digest)
            _remember(self._forgiven_at, counted_as, forgiven_at + SECONDS_A_GUESS)
        if wait > 0:
            await asyncio.sleep(wait)


def _remember(memory: dict[str, Any], key: str, value: float | None = None) -> None:
    """It forgets the key that was set longest ago."""
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > REMEMBERED_MAX:
        del memory[next(iter(memory))]
