"""The ways in which an import overlaps its requests."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

REQUESTS_AT_ONCE = 8


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        return list(threads.map(work, items))


def one_ahead(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`, but it works on the next item while the caller uses a result."""
    with ThreadPoolExecutor(1) as thread:
        begun = []
        for item in items:
            begun.append(thread.submit(work, item))
            if len(begun) > 1:
                yield begun.pop(0).result()
        yield from (each.result() for each in begun)


@contextmanager
def meanwhile(steps: Iterable[None]) -> Iterator[None]:
    """Takes the steps during the block, and waits for the last. An error in the block stops them."""
    is_over = Event()
    with ThreadPoolExecutor(1) as thread:
        taken = thread.submit(any, (is_over.is_set() for _ in steps))
        try:
            yield
            taken.result()
        finally:
            is_over.set()
