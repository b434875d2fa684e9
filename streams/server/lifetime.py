"""Sets up a long-running process: its signals, its log and its garbage collector."""

import gc
import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streams.ops.logging.json_format import JsonFormatter

POLL_SECONDS = 0.1


class Signals:
    """Counts SIGTERM and Ctrl-C, so that a command stops at a point of its own choosing.

    With `second_interrupts`, only the first waits for that; the second raises KeyboardInterrupt.
    """

    def __init__(self, *, second_interrupts: bool = False) -> None:
        self.count = 0
        self._second_interrupts = second_interrupts
        self._interrupts = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._receive)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # Under nohup it must stay ignored.
            signal.signal(signal.SIGHUP, self._receive)

    def wait(self, has_ended: Callable[[], bool]) -> None:
        while not self.count and not has_ended():
            time.sleep(POLL_SECONDS)

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Lets a signal raise KeyboardInterrupt in the block, which must be safe to abandon."""
        self._interrupts = True
        try:
            if self.count:
                raise KeyboardInterrupt
            yield
        finally:
            self._interrupts = False

    def _receive(self, *_: object) -> None:
        self.count += 1
        if self._interrupts or (self._second_interrupts and self.count == 2):
            self._interrupts = False
            raise KeyboardInterrupt


def start_logging(form: str = "text", level: str = "info") -> None:
    """`level` applies to Headrace's own loggers. Libraries always log at WARNING."""
    handler = logging.StreamHandler()
    if form == "json":
        handler.setFormatter(JsonFormatter())
        logging.captureWarnings(True)
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING, handlers=[handler]
    )
    logging.getLogger("streams").setLevel(level.upper())


def settle_memory() -> None:
    """Start-up's objects live for ever, so no collection need look at them again."""
    gc.freeze()
