"""A cache that is bounded by the memory of what it holds."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_BYTES = 64 * 1024 * 1024
_BYTES_PER_NODE = 600


class SourceCache(dict[str, T], Generic[T]):
    """What was built from each source. A hit is one dictionary look-up; when full, it starts afresh."""

    def __init__(self, build: Callable[[str], tuple[T, int]]) -> None:
        """`build` gives the result and the number of nodes in it."""
        self._build = build
        self._bytes = 0

    def __missing__(self, source: str) -> T:
        result, nodes = self._build(source)
        size = 2 * len(source) + (nodes + 2) * _BYTES_PER_NODE
        if self._bytes + size > MAX_BYTES:
            self.clear()
            self._bytes = 0
        self._bytes += size
        self[source] = result
        return result
