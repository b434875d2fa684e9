"""Sends requests to the agents and hands back their verdicts."""

import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import count

from streams.engine.ids import derived_id
from streams.engine.records.base import Message
from streams.engine.records.commands import Action
from streams.engine.records.events import Reply
from streams.engine.records.flows import DeleteFlow, Deploy, FlowRequest, SetSkip, SteerTrigger
from streams.engine.records.gates import DescribeGate, PoolRequest
from streams.engine.records.holds import AddHold, HoldRequest, RemoveHold
from streams.engine.records.mailboxes import EventRequest
from streams.installation import Installation
from streams.installation.mirror import stamp
from streams.runtime.errors import TooNew, Unavailable, Unreadable

REPLY = "reply"
PATIENCE_SECONDS = 60.0

Request = Action | FlowRequest | SetSkip | PoolRequest | DescribeGate | EventRequest | HoldRequest
# These requests return only once their change is stable, so that every later stamp includes it.
CATALOG_CHANGES = (Deploy, DeleteFlow, SetSkip, AddHold, RemoveHold, SteerTrigger)


def new_execution_id() -> str:
    return derived_id(secrets.token_hex(16))


class Client:
    """Any thread may send; one at a time may `poll`.

    `listener` is for a caller that sends requests by itself, under names from `new_request_name`. It is
    given their replies, as many at a time as have come.
    """

    def __init__(
        self, installation: Installation, listener: Callable[[list[Reply]], object] = lambda _: None
    ) -> None:
        self.installation = installation
        self.pump: Callable[[float], object] = self.poll  # what `ask` does while it waits
        self._address = f"c{secrets.token_hex(8)}"
        self._listener = listener
        self._numbers = count()
        self._waiting: dict[str, Future[Reply]] = {}
        partition = installation.codec.partition(REPLY, self._address)
        self._replies = installation.log.reader(REPLY, installation.log.ends(REPLY, [partition]))

    def send(self, messages: Sequence[Message]) -> None:
        """Returns once the log has the messages, stamped so that they see every deploy that has returned."""
        installation = self.installation
        for message in messages:
            self.check_level(message)
        headers = stamp(installation.mirror.end())
        installation.log.write([installation.codec.encode(message, headers) for message in messages])

    def check_level(self, message: Message) -> None:
        """Raises Unavailable for a request that a replica of an older release would get wrong."""
        installation = self.installation
        if installation.objection(message):
            installation.mirror.current()
            if reason := installation.objection(message):
                raise Unavailable(reason)

    def new_request_name(self) -> str:
        return f"{self._address}/{next(self._numbers)}"

    def submit(self, requests: Sequence[Request]) -> list[Future[Reply]]:
        """Sends the requests without waiting for replies. Cancel a future to stop waiting for its reply."""
        futures = []
        for request in requests:
            request.request = name = self.new_request_name()
            self._waiting[name] = future = Future[Reply]()
            future.add_done_callback(lambda _, name=name: self._waiting.pop(name, None))  # type: ignore[misc]
            futures.append(future)
        try:
            self.send(requests)
        except BaseException:
            for future in futures:
                future.cancel()
            raise
        return futures

    def ask(self, request: Request, seconds: float = PATIENCE_SECONDS) -> Reply:
        return self.ask_all([request], seconds)[0]

    def ask_all(self, requests: Sequence[Request], seconds: float = PATIENCE_SECONDS) -> list[Reply]:
        futures, deadline = self.submit(requests), time.monotonic() + seconds
        for future in futures:
            while not future.done():
                if time.monotonic() > deadline:
                    for each in futures:
                        each.cancel()
                    raise Unavailable(f"No agent answered within {seconds:g} s. Is `headrace serve` running?")
                self.pump(0.05)
        if any(isinstance(each, CATALOG_CHANGES) for each in requests):
            self.installation.mirror.catch_up()
        return [future.result() for future in futures]

    def poll(self, timeout: float) -> None:
        own, unclaimed = self._address.encode(), []
        for record in self._replies.poll(timeout):
            if record.key == own:
                with suppress(Unreadable, TooNew):
                    reply = self.installation.codec.decode(record)
                    if (future := self._waiting.get(reply.request)) is None:
                        unclaimed.append(reply)
                    elif future.set_running_or_notify_cancel():
                        future.set_result(reply)
        if unclaimed:
            self._listener(unclaimed)

    def close(self) -> None:
        self._replies.close()
