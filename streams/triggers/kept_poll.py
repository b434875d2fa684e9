"""A poll of a Java trigger, which may delete or acknowledge what it finds before it tells us of it.

Such a poll cannot be made again, so its result is kept in the storage and offered until the cursor names it.
The same file says which poll is under way. Without that, two polls could find the same thing, and both
results would be kept.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from threading import Event as Flag
from threading import Thread
from typing import Any

import msgspec

from streams import exact_json
from streams.storage.uris import ROOT, execution_uri
from streams.tasks import Cancelled, TaskError
from streams.tasks.triggers.plugin import Event
from streams.triggers.call import TriggerCall

POLLS_FOLDER = "headrace.polls"  # It stands in a tenant's place, so no flow can reach it.
CLAIM_MILLIS = 30_000
RENEW_SECONDS = 5.0


class _Poll(msgspec.Struct):
    id: str = ""  # that of the execution which it starts, and which owns its files
    until: int = 0  # Its replica counts as lost from then on, unless there is a result.
    result: Any = None  # the events and the plugin's cursor, sealed


class KeptPollCall(TriggerCall):
    """The stored cursor is a pair: the id of the last poll that fired, and the plugin's own cursor."""

    def __init__(self, *known: Any) -> None:
        super().__init__(*known, exclusive=True)
        self._files = self._client.installation.services.files
        self._uri = ROOT + sha256(f"{self._revision.flow}/{self._trigger.id}".encode()).hexdigest()
        self._id = self.identity.execution_id
        self._last_fired: str | None = None
        self._has_claim = self._is_polling = self._is_stopping = False
        self._is_closed = Flag()

    def stop(self) -> None:
        """A poll that has begun goes on until its result is kept."""
        self._is_stopping = True
        if not self._is_polling:
            self.cancel()

    def prepare(self) -> bool:
        may_poll, version = super().prepare(), self._row.version
        if isinstance(self.cursor, list):
            self._last_fired, self.cursor = self.cursor
        if not may_poll:
            return False
        earlier = self._change(lambda poll: self._renewed() if self._is_over(poll) else poll)
        if earlier.result and earlier.id != self._last_fired:
            self.identity = self.identity._replace(execution_id=earlier.id)
            self._offer(*self._vault.reveal(earlier.result))
            return False
        if not self._has_claim:
            raise Cancelled
        if earlier.id and not earlier.result:
            self._warn_of_loss(earlier.id)
        Thread(target=self._renew_claim, daemon=True).start()
        if self.read_cursor().version != version:  # Another poll has come between the read and the claim.
            raise Cancelled
        self._is_polling = True
        return True

    def commit(self, events: Sequence[Event] = (), cursor: Any = None, **changes: Any) -> None:
        if events:
            kept = _Poll(self._id, result=self._vault.seal([list(events), cursor]))
            with suppress(OSError):  # The commit may succeed all the same.
                self._change(lambda poll: kept if poll.id == self._id else poll)
        self._is_polling = False
        if self._is_stopping:
            self.cancel()
        self._offer(events, cursor)

    def conclude(self, error: str | None) -> None:
        with suppress(OSError):
            if error and self._is_polling and self._files.list(self.identity.tenant, self.uri("")):
                self._warn_of_loss(self._id)
        super().conclude(error)

    def close(self) -> None:
        self._is_closed.set()
        if self._has_claim:
            with suppress(OSError):  # The claim runs out by itself.
                self._change(lambda poll: _Poll() if self._is_own_claim(poll) else poll)
        super().close()

    def _offer(self, events: Sequence[Event], cursor: Any) -> None:
        fired = self.identity.execution_id if events else self._last_fired
        try:
            super().commit(events, [fired, self.cursor if cursor is None else cursor])
        except TaskError as error:
            kept = f". Its event waits in {self._files.address(POLLS_FOLDER, self._uri)}" if events else ""
            raise TaskError(f"{error}{kept}") from None
        if events:
            with suppress(OSError):  # The next poll sees that it has fired.
                self._change(lambda poll: _Poll() if poll.id == fired else poll)

    def _warn_of_loss(self, poll_id: str) -> None:
        folder = execution_uri(self.identity.namespace, self.identity.flow_id, poll_id)
        self.log("WARN", f"A poll was cut short. Any files that it had stored are in {folder}")

    def _is_over(self, poll: _Poll) -> bool:
        if poll.result:
            return poll.id == self._last_fired
        return poll.until <= self._client.installation.log.now()

    def _is_own_claim(self, poll: _Poll) -> bool:
        return poll.id == self._id and not poll.result

    def _renewed(self) -> _Poll:
        return _Poll(self._id, self._client.installation.log.now() + CLAIM_MILLIS)

    def _renew_claim(self) -> None:
        while not self._is_closed.wait(RENEW_SECONDS):
            with suppress(OSError):
                self._change(lambda poll: self._renewed() if self._is_own_claim(poll) else poll)

    def _change(self, change: Callable[[_Poll], _Poll]) -> _Poll:
        """Returns what the file held before. An empty poll stands for no file."""
        before = after = _Poll()

        def rewritten(stored: bytes | None) -> bytes | None:
            nonlocal before, after
            before = exact_json.decode(stored, type=_Poll) if stored else _Poll()
            after = change(before)
            return exact_json.encode(after) if after.id else None

        self._files.rewrite(POLLS_FOLDER, self._uri, rewritten)
        self._has_claim = self._is_own_claim(after)
        return before
