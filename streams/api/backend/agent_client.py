"""Asks the agents, from the event loop.

A round trip to the broker costs the same for one request as for a hundred. So one is under way at a
time, and whatever arrives meanwhile shares the next.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from streams.api.limits import REPLY_SECONDS
from streams.client.requests import CATALOG_CHANGES, Client, Request
from streams.engine.records.base import Message
from streams.engine.records.events import Reply
from streams.installation import Installation
from streams.installation.mirror import stamp
from streams.runtime.errors import Unavailable
from streams.runtime.log import Record

T = TypeVar("T")

GATHER_SECONDS = 0.005  # the pause between round trips under load, which lets a batch form

_LONGEST_REQUEST_NAME = "x" * 40


class _Outgoing(NamedTuple):
    record: Record  # without its stamp
    as_of: int | None


class AgentClient:
    """It must be made on the event loop, and its owner must keep polling `client`."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._loop = asyncio.get_running_loop()
        self._replies: dict[str, asyncio.Future[Reply | None]] = {}
        self.client = Client(installation, lambda new: self._loop.call_soon_threadsafe(self._receive, new))
        self._writes = _Batcher[_Outgoing](self._write)
        self._catch_ups = _Batcher[None](lambda _: installation.mirror.current())
        self._stable_catch_ups = _Batcher[None](lambda _: installation.mirror.catch_up())

    async def catalog_end(self) -> int:
        """Returns an offset of the mirror that is past every deploy that has returned, on any replica."""
        return await self._catch_ups.submit(None)

    async def ask(self, request: Request, as_of: int | None = None) -> Reply:
        """Sends a request and awaits its reply. `as_of`, from `catalog_end` or later, saves a round trip."""
        if self._installation.objection(request):
            await asyncio.to_thread(self.client.check_level, request)
        request.request = name = self.client.new_request_name()
        record = self._encoded(request)
        future: asyncio.Future[Reply | None] = self._loop.create_future()
        self._replies[name] = future
        try:
            await self._writes.submit(_Outgoing(record, as_of))
            timer = self._loop.call_later(REPLY_SECONDS, self._settle, name, None)
            reply = await future
            timer.cancel()
        finally:
            del self._replies[name]
        if reply is None:
            raise Unavailable(
                f"No agent answered about {request.key} within {REPLY_SECONDS:g} s. Kafka has the request, "
                "so it may still take effect. Are the executor, the coordinator and a worker running?"
            )
        if isinstance(request, CATALOG_CHANGES):
            await self._stable_catch_ups.submit(None)
        return reply

    async def write(self, message: Message) -> None:
        """Returns once the log has it. No agent reads it, so it needs no stamp of its own."""
        await self._writes.submit(_Outgoing(self._installation.codec.encode(message, []), 0))

    async def send(self, messages: Sequence[Message]) -> None:
        await asyncio.to_thread(self.client.send, messages)

    def check(self, request: Request) -> None:
        """Raises if `ask` would refuse the request as too large or malformed."""
        request.request = _LONGEST_REQUEST_NAME
        self._encoded(request)

    def close(self) -> None:
        self._writes.close()
        self._catch_ups.close()
        self._stable_catch_ups.close()
        self.client.close()

    def _encoded(self, request: Request) -> Record:
        """Raises for a large or malformed request, which would fail its whole batch or get no answer."""
        codec = self._installation.codec
        codec.decode(record := codec.encode(request, []))
        return record

    def _write(self, batch: list[_Outgoing]) -> int:
        known = [each.as_of for each in batch if each.as_of is not None]
        as_of = max(known) if len(known) == len(batch) else self._installation.mirror.end()
        for record, _ in batch:
            record.headers = record.headers + stamp(as_of)
        self._installation.log.write([record for record, _ in batch])
        return as_of

    def _receive(self, replies: list[Reply]) -> None:
        for reply in replies:
            self._settle(reply.request, reply)

    def _settle(self, name: str, reply: Reply | None) -> None:
        if (future := self._replies.get(name)) and not future.done():
            future.set_result(reply)


class _Batcher(Generic[T]):
    """Passes all waiting items to `round_trip` on its own thread, and gives each the offset it returns."""

    def __init__(self, round_trip: Callable[[list[T]], int]) -> None:
        self._round_trip = round_trip
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "api-broker")
        self._waiting: list[tuple[T, asyncio.Future[int]]] = []
        self._driver: asyncio.Task[None] | None = None

    def submit(self, item: T) -> asyncio.Future[int]:
        self._waiting.append((item, result := self._loop.create_future()))
        if self._driver is None or self._driver.done():
            self._driver = self._loop.create_task(self._drive())
        return result

    def close(self) -> None:
        self._thread.shutdown()

    async def _drive(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                result = await self._loop.run_in_executor(
                    self._thread, self._round_trip, [it for it, _ in batch]
                )
            except Exception as error:
                # The waiting items fail too: they would only wait as long again for the same error.
                failed, self._waiting = batch + self._waiting, []
                for _, future in failed:
                    if not future.done():
                        future.set_exception(error)
            else:
                for _, future in batch:
                    if not future.done():
                        future.set_result(result)
                if len(batch) + len(self._waiting) > 2:
                    await asyncio.sleep(GATHER_SECONDS)
