"""Follows executions through the journal and the log topic, from now on."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from streams import exact_json
from streams.engine.journal import decode_row, execution_of, is_head, is_task_run
from streams.engine.records.events import ExecutionView, LogLine
from streams.engine.records.rows import Execution, TaskRun
from streams.engine.views import execution_view
from streams.installation import Installation
from streams.runtime.errors import Unreadable
from streams.runtime.log import Reader


class Watcher:
    """Keeps the rows of the executions that `wants` accepts. Task runs stay encoded until asked for."""

    def __init__(self, installation: Installation, wants: Callable[[str], bool] = lambda _: True) -> None:
        self.heads: dict[str, Execution] = {}
        self._installation = installation
        self._wants = wants
        self._runs: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._last_lines: dict[str, int] = {}
        self._journal = self._from_end("execution-journal")
        self._log = self._from_end("task-log")

    def poll(self, timeout: float) -> list[tuple[str, Execution | bytes]]:
        """Returns the changed heads, and task runs still encoded (see `decode_row`), with their ids."""
        changes: list[tuple[str, Execution | bytes]] = []
        for journal in self._decoded(self._journal, timeout):
            for key, row in journal.rows.items():
                if not self._wants(execution_id := execution_of(key)):
                    continue
                if is_head(key) and row is None:
                    self.heads.pop(key, None)
                    self._runs.pop(key, None)
                elif is_head(key):
                    self.heads[key] = decode_row(row)
                    changes.append((key, self.heads[key]))
                elif is_task_run(key) and row is None:
                    self._runs[execution_id].pop(key, None)
                elif is_task_run(key):
                    self._runs[execution_id][key] = row
                    changes.append((execution_id, row))
        return changes

    def lines(self, timeout: float = 0) -> list[LogLine]:
        """Returns the new log lines, with sealed messages opened."""
        lines = self._sealed_lines(timeout)
        for line in lines:
            line.message = self._installation.vault(line.tenant).reveal(line.message)
        return lines

    def runs(self, execution_id: str) -> Iterator[TaskRun]:
        return map(decode_row, self._runs[execution_id].values())

    def view(self, execution_id: str) -> ExecutionView:
        head, catalog = self.heads[execution_id], self._installation.catalog
        self._installation.mirror.reach(head.catalog)
        revision = catalog.revision(head.flow_key, head.revision, head.catalog)
        variables = catalog.compile(revision, head.catalog).variables if revision else None
        return execution_view(head, self.runs(execution_id), variables)

    def json(self, execution_id: str) -> Any:
        """Returns the execution as the API shows it: sealed and stored values opened, SECRET inputs not."""
        view = self.view(execution_id)
        return self._installation.vault(view.tenant_id).reveal(exact_json.to_builtins(view))

    def close(self) -> None:
        self._journal.close()
        self._log.close()

    def _sealed_lines(self, timeout: float) -> list[LogLine]:
        lines = self._decoded(self._log, timeout)
        wanted = (line for line in lines if line.metric is None and self._wants(line.execution_id))
        return [line for line in wanted if self._is_new(line)]

    def _is_new(self, line: LogLine) -> bool:
        """A delivery that attaches to a container writes that container's lines again."""
        if "/" not in line.source:
            return True
        last = self._last_lines.get(line.source, 0)
        self._last_lines[line.source] = max(last, line.line)
        return line.line > last

    def _from_end(self, topic: str) -> Reader:
        log = self._installation.log
        return log.reader(topic, log.ends(topic, range(log.partitions(topic))))

    def _decoded(self, reader: Reader, timeout: float) -> Iterator[Any]:
        for record in reader.poll(timeout):
            with suppress(Unreadable):
                yield self._installation.codec.decode(record)
