"""Asks the agents, from the event loop.

A trip to the broker costs the same for one request as for a hundred. So one trip is under way at a
time, and whatever arrives meanwhile shares the next.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from streams.agents.client import Client, Request
from streams.agents.installation import Installation
from streams.api.limits import REPLY_SECONDS
from streams.engine.records.base import Message
from streams.engine.records.events import Reply
from streams.runtime.errors import Unavailable

T = TypeVar("T")
R = TypeVar("R")

_LONGEST_REQUEST_NAME = "x" * 40


class Exchange:
    """Somebody must keep `client` polled."""

    def __init__(self, installation: Installation) -> None:
        self.client = Client(installation)
        self._installation = installation
        self._submits = _Shuttle[Request, Future[Reply]](self.client.submit)
        self._catch_ups = _Shuttle[None, int](lambda callers: [installation.mirror.current()] * len(callers))

    async def catalog_end(self) -> int:
        """An offset of the mirror that is past every deploy that has returned, on any replica."""
        return await self._catch_ups.carry(None)

    async def ask(self, request: Request) -> Reply:
        self.check(request)
        reply = asyncio.wrap_future(await self._submits.carry(request))
        try:
            return await asyncio.wait_for(reply, REPLY_SECONDS)
        except TimeoutError:
            raise Unavailable(
                f"No agent answered about {request.key} within {REPLY_SECONDS:g} s. Kafka has the request, "
                "so it may still take effect. Are the executor, the coordinator and a worker running?"
            ) from None

    async def send(self, messages: Sequence[Message]) -> None:
        await asyncio.to_thread(self.client.send, messages)

    def check(self, request: Request) -> None:
        """Raises for one that is too large or malformed, which would else fail its batch or get no answer."""
        request.request = _LONGEST_REQUEST_NAME
        codec = self._installation.codec
        codec.decode(codec.encode(request, []))

    def close(self) -> None:
        self._submits.close()
        self._catch_ups.close()
        self.client.close()


class _Shuttle(Generic[T, R]):
    """Gives `trip` every item that waits, on a thread of its own. It returns a result for each."""

    def __init__(self, trip: Callable[[list[T]], Sequence[R]]) -> None:
        self._trip = trip
        self._thread = ThreadPoolExecutor(1, "api-broker")
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._driver: asyncio.Task[None] | None = None

    async def carry(self, item: T) -> R:
        result = asyncio.get_running_loop().create_future()
        self._waiting.append((item, result))
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        carried: R = await result
        return carried

    def close(self) -> None:
        self._thread.shutdown()

    async def _drive(self) -> None:
        while self._waiting:
            aboard, self._waiting = self._waiting, []
            try:
                results = await asyncio.wrap_future(self._thread.submit(self._trip, [it for it, _ in aboard]))
            except Exception as error:
                # Those behind would only wait as long again for the same answer.
                failed, self._waiting = aboard + self._waiting, []
                for _, future in failed:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), result in zip(aboard, results, strict=True):
                    if not future.done():
                        future.set_result(result)
