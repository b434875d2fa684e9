"""Reads an execution's task runs and loop values from the table."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from streams.engine.effects import Rows
from streams.engine.records.rows import Block, Execution, TaskRun, Values
from streams.engine.records.states import State, Transition

R = TypeVar("R")

SCAN_ROWS = 500
_ROOT_HISTORY = [Transition(state=State.RUNNING, at=0)]


class Runs:
    def __init__(self, rows: Rows, head: Execution, written: Mapping[str, Any]) -> None:
        """`written` are the step's own rows. An execution's first step has no others to look for."""
        self.prefix = f"{head.id}/r"
        self.reads = 0
        # The flow is a flowable like any other, except that its block is kept in the head.
        self.root = TaskRun(path="", number=0, task_id="", history=_ROOT_HISTORY, block=head.block)
        self._rows = rows
        self._id = head.id
        self._written = written
        self._is_first = head.run_count == 0

    def find(self, path: str) -> TaskRun | None:
        self.reads += 1
        if not path:
            return self.root
        key = self.prefix + path
        return self._written.get(key) or (None if self._is_first else self._rows.get(key, TaskRun))

    def all(self) -> Iterable[TaskRun]:
        if self._is_first:
            return [row for row in self._written.values() if type(row) is TaskRun]
        return self.under("")

    def at(self, path: str) -> TaskRun:
        if (run := self.find(path)) is None:
            raise LookupError(f"the row of the task run {path} is missing")
        return run

    def ancestors(self, run: TaskRun) -> Iterator[TaskRun]:
        """Yields the nearest first, and leaves out the flow."""
        path = run.path
        while path := path.rpartition("/")[0]:
            yield self.at(path)

    def under(self, path: str) -> Iterator[TaskRun]:
        """Yields every descendant. That has no bound, so rules use `Step.scan_descendants` instead."""
        return self.every(f"{self.prefix}{path}/", TaskRun)

    def every(self, prefix: str, kind: type[R]) -> Iterator[R]:
        start = ""
        while True:
            found = self._rows.scan(prefix, start, SCAN_ROWS, kind)
            self.reads += len(found)
            yield from (row for _, row in found)
            if len(found) < SCAN_ROWS:
                return
            start = found[-1][0] + "\0"

    def values_key(self, path: str, page: int) -> str:
        return f"{self._id}/v{path}#{page}"

    def value(self, path: str, block: Block, iteration: int) -> str:
        page, place = self._page(path, block, iteration)
        return page.values[place]

    def item(self, loop: TaskRun, own: TaskRun) -> dict[str, Any]:
        """Describes one of a Loop's passes."""
        item = {"index": own.iteration, "value": own.value}
        page, place = self._page(loop.path, loop.block or Block(), own.iteration or 0)
        return item | {"key": page.keys[place]} if page.keys else item

    def _page(self, path: str, block: Block, iteration: int) -> tuple[Values, int]:
        page, place = divmod(iteration, block.page_size)
        if (found := self._rows.get(self.values_key(path, page), Values)) is None:
            raise LookupError(f"the values of the loop {path} are missing")
        return found, place
