"""A run on a terminal: the log scrolls, and the tree stays below it. Nothing is read as markup."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from streams.cli.printing import clock, one_line, span, task_name
from streams.cli.run.progress import Progress, Rows, note_on
from streams.cli.run.tree import Line, Tree
from streams.engine.records.events import LogLine
from streams.engine.records.rows import Execution
from streams.engine.records.states import FINAL
from streams.flow.vault import masked_if_sealed
from streams.terminal import harmless

FRAME_SECONDS = 0.1
LAST_FRAME_LINES = 200

_STYLES = {
    "green": "SUCCESS",
    "yellow": "WARNING WARN PAUSED RETRYING RETRIED QUEUED",
    "red": "FAILED ERROR KILLING KILLED",
    "cyan": "RUNNING RESTARTED INFO",
}
_STYLE_OF = {word: style for style, words in _STYLES.items() for word in words.split()}


class LiveTree(Progress):
    shows_rows = True

    def __init__(self) -> None:
        self._tree = Tree()
        self._console = Console()
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._unprinted: list[Text] = []
        self._drawn_at = 0.0

    def show(self, rows: Rows, lines: Sequence[LogLine]) -> None:
        self._tree.update(rows)
        self._unprinted += map(_log_text, lines)
        if time.monotonic() > self._drawn_at + FRAME_SECONDS:
            self._live.update(self._frame(max(3, self._console.height - 2)))
            self._live.start()
            self._print_log()
            self._live.refresh()
            self._drawn_at = time.monotonic()

    def notice(self, text: str) -> None:
        self._unprinted.append(Text(harmless(text), "yellow"))

    @contextmanager
    def suspended(self) -> Iterator[None]:
        self.close()
        yield

    def close(self) -> None:
        self._live.stop()
        self._print_log()
        if frame := self._frame(LAST_FRAME_LINES):
            self._console.print(frame, no_wrap=True, overflow="ellipsis")

    def _print_log(self) -> None:
        if self._unprinted:
            self._console.print(Text("\n").join(self._unprinted), soft_wrap=True)
            self._unprinted.clear()

    def _frame(self, height: int) -> Text:
        now = time.time() * 1000
        rows = (_row_text(line, now) for line in self._tree.lines(height))
        return Text("\n", no_wrap=True, overflow="ellipsis").join(rows)


def _log_text(line: LogLine) -> Text:
    return Text.assemble(
        (f"{clock(line.at)} ", "dim"),
        (f"{line.level:<5} ", _STYLE_OF.get(line.level, "dim")),
        (f"{line.task_id or line.flow_id} ", "bold"),
        harmless(line.message),
    )


def _row_text(line: Line, now: float) -> Text:
    if line.node is None or (row := line.node.row) is None:
        return Text(f"{line.indent}… {line.hidden}", "dim")
    if isinstance(row, Execution):
        name, note = (f"{row.namespace}.{row.flow_id}", "bold"), note_on(row)
    else:
        name, note = (task_name(row.task_id, masked_if_sealed(row.value)), ""), row.error
        if row.attempt_count > 1:
            name = f"{name[0]} (attempt {row.attempt_count})", ""
    end = row.history[-1].at if row.state in FINAL else now
    return Text.assemble(
        (line.indent, "dim"),
        name,
        (f"  {row.state}", _STYLE_OF.get(row.state, "dim")),
        (f"  {span(max(0, end - row.history[0].at))}", "dim"),
        f"  {one_line(note, 200)}" if note else "",
    )
