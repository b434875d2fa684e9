"""Where a partition's committed rows live: an ordered map of bytes, always a prefix of its changelog."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from sortedcontainers import SortedDict


class Store(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]: ...

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """Applies all of the changes or none; None deletes."""

    def wipe(self) -> None: ...

    def close(self) -> None: ...


# Opens the store of an agent's partition.
Stores = Callable[[str, int], Store]


class MemoryStore:
    def __init__(self, _agent: str = "", _partition: int = 0) -> None:
        self._rows: SortedDict[bytes, bytes] = SortedDict()

    def get(self, key: bytes) -> bytes | None:
        return self._rows.get(key)

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        return ((key, self._rows[key]) for key in self._rows.irange(start, stop, inclusive=(True, False)))

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items():
            if value is None:
                self._rows.pop(key, None)
            else:
                self._rows[key] = value

    def wipe(self) -> None:
        self._rows.clear()

    def close(self) -> None:
        pass
