"""Slows the guessing of the password. A token is too long to guess."""

import asyncio
import time

from streams.api.errors import ApiError

FREE_GUESSES = 10
SECONDS_A_GUESS = 1.0
WAIT_SECONDS_MAX = 3.0
ADDRESSES_MAX = 10_000


class Guesses:
    """Counts the wrong passwords of each address. Use it from the event loop."""

    def __init__(self) -> None:
        self._forgiven_at: dict[str, float] = {}

    async def take_turn(self, address: str, *, is_wrong: bool) -> None:
        """A right password waits as long as a wrong one, or else a quick answer would tell them apart."""
        now = time.monotonic()
        forgiven_at = max(now, self._forgiven_at.get(address, now))
        wait = forgiven_at - now - FREE_GUESSES * SECONDS_A_GUESS
        if wait > WAIT_SECONDS_MAX:
            raise ApiError(429, "Too many wrong passwords have come from this address. Try again in a moment")
        if is_wrong:
            self._forgiven_at.pop(address, None)
            self._forgiven_at[address] = forgiven_at + SECONDS_A_GUESS
            if len(self._forgiven_at) > ADDRESSES_MAX:
                del self._forgiven_at[next(iter(self._forgiven_at))]
        if wait > 0:
            await asyncio.sleep(wait)
