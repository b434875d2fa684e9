"""One client for all the threads that need one at the same time, since each has a consumer of its own."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock

from streams.client.requests import Client
from streams.installation import Installation

_lock = Lock()
_clients: dict[Installation, Client] = {}
_users = Counter[Installation]()


@contextmanager
def shared_client(installation: Installation) -> Iterator[Client]:
    """The last user closes it, or it would fall behind the replies to others."""
    with _lock:
        if installation not in _clients:
            _clients[installation] = made = Client(installation)
            made.pump = partial(_poll_or_wait, made, Lock())
        _users[installation] += 1
        client = _clients[installation]
    try:
        yield client
    finally:
        with _lock:
            _users[installation] -= 1
            if not _users[installation]:
                del _users[installation], _clients[installation]
                client.close()


def _poll_or_wait(client: Client, turn: Lock, seconds: float) -> None:
    if not turn.acquire(blocking=False):
        time.sleep(seconds)
        return
    try:
        client.poll(seconds)
    finally:
        turn.release()
