"""History as a task sees it: one tenant's, and never older than the task itself."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any

from streams import exact_json
from streams.client.causes import causes_of, first_batch
from streams.client.execution_files import ExecutionFiles
from streams.client.requests import Client
from streams.client.shared import shared_client
from streams.engine.records.commands import Delete
from streams.engine.records.events import ExecutionView
from streams.engine.times import to_millis
from streams.engine.views import execution_view
from streams.flow.vault import Vault
from streams.history import BadQuery, Filter, History, HistoryUnavailable, Stored, purging
from streams.history.entries import log_entry
from streams.indexer.writer import ends_of_input
from streams.installation import Installation
from streams.runtime.errors import Unavailable
from streams.tasks import Context, TaskError
from streams.tasks.history import Level, Parts, Purged, Scope

CATCH_UP_SECONDS = 60.0
LINES_AT_ONCE = 1000

_PAUSE_SECONDS_MAX = 0.5


class TaskHistory:
    """The vault is the job's own, so a secret that is read here stays hidden in what the task gives."""

    def __init__(
        self, installation: Installation, source: Callable[[], History], context: Context, vault: Vault
    ) -> None:
        self._installation = installation
        self._source = source
        self._context = context
        self._vault = vault
        self._tenant = context.identity.tenant
        self._files = ExecutionFiles(installation, self._tenant)
        self._history: History | None = None

    def execution(self, execution_id: str) -> dict[str, Any] | None:
        with self._caught_up() as history:
            stored = history.execution(self._tenant, execution_id)
        if stored:
            self._context.fence.check_use(stored.head.namespace)
        return None if stored is None else self._view(stored)

    def causes(self, execution_id: str) -> list[dict[str, Any]]:
        with self._caught_up() as history:

            def find(each: str) -> ExecutionView | None:
                stored = history.execution(self._tenant, each)
                is_shown = stored and self._context.fence.may_use(stored.head.namespace)
                return execution_view(stored.head, stored.runs) if stored and is_shown else None

            execution, find_batch = find(execution_id), partial(first_batch, history, self._tenant)
            causes = causes_of(self._installation, execution, find, find_batch) if execution else []
        return [self._opened(each) for each in causes]

    def executions(
        self,
        *,
        namespace: str | None = None,
        flow_id: str | None = None,
        states: Sequence[str] = (),
        labels: Mapping[str, str] | None = None,
        since: datetime | None = None,
        limit: int = 100,
    ) -> list[dict[str, Any]]:
        if namespace:
            self._context.fence.check_use(namespace)
        filters = _given(
            *_names(namespace, flow_id),
            Filter("namespace", "WITHIN", list(self._context.fence.usable or ())),
            Filter("state", "IN", list(states)),
            Filter("labels", "EQUALS", labels),
            Filter("startDate", "GREATER_THAN_OR_EQUAL_TO", since),
        )
        with self._caught_up() as history:
            page = history.search(self._tenant, filters, size=limit, with_runs=False)
        return [self._view(stored) for stored in page.results]

    def count(
        self,
        namespace: str,
        flow_id: str | None,
        states: Sequence[str],
        since: datetime,
        until: datetime | None,
    ) -> int:
        self._context.fence.check_use(namespace)
        narrower = _given(
            Filter("flowId", "EQUALS", flow_id),
            Filter("state", "IN", list(states)),
            Filter("startDate", "GREATER_THAN_OR_EQUAL_TO", since),
            Filter("startDate", "LESS_THAN_OR_EQUAL_TO", until),
        )
        with self._caught_up() as history:
            filters = [Filter("namespace", "EQUALS", namespace), *narrower]
            return history.search(self._tenant, filters, size=0, with_runs=False).total

    def logs(
        self, execution_id: str, *, level: Level = "TRACE", task_id: str | None = None
    ) -> Iterator[dict[str, Any]]:
        if self._context.fence.usable is not None and self.execution(execution_id) is None:
            return  # Lines may outlast their execution, and then nothing says whose they are.
        cursor = None
        while True:
            with self._caught_up() as history:
                read = partial(history.logs, self._tenant, execution_id, min_level=level, task_id=task_id)
                lines = read(after=cursor, limit=LINES_AT_ONCE)
            yield from (self._opened(log_entry(each.line)) for each in lines)
            if len(lines) < LINES_AT_ONCE:
                return
            cursor = lines[-1].cursor

    def purge_executions(self, scope: Scope, states: Sequence[str], parts: Parts) -> Purged:
        filters = _given(*self._within(scope), Filter("state", "IN", list(states)))
        totals = Purged()
        with self._caught_up() as history, shared_client(self._installation) as client:
            for batch in purging.ended_executions(history, self._tenant, filters, to_millis(scope.end_date)):
                self._context.check_cancelled()
                purged = self._purge(history, client, batch, parts)
                totals = Purged(*map(sum, zip(totals, purged, strict=True)))
        self._history = None  # The next read must wait until history has the deletions.
        if parts.storage and (notes := self._files.notes()):
            with self._caught_up() as history:
                deleted = self._files.delete_unused_values(history, notes)
                totals = totals._replace(files=totals.files + deleted)
        return totals

    def purge_logs(self, scope: Scope, levels: Sequence[Level], execution_id: str | None) -> int:
        filters, total = _given(*self._within(scope), Filter("executionId", "EQUALS", execution_id)), 0
        with self._caught_up() as history:
            while count := purging.remove_some_lines(history, self._tenant, filters, levels):
                self._context.check_cancelled()
                total += count
        return total

    def _purge(self, history: History, client: Client, batch: list[purging.Ended], parts: Parts) -> Purged:
        counts = purging.count_lines(history, [each.id for each in batch])
        notes = {}
        if parts.execution and parts.storage:
            with_values = filter(self._files.has_values, batch)
            notes = {each: self._files.note_for(history, each) for each in with_values}
        if parts.execution:
            # The executor decides, since one may have been restarted meanwhile. History then follows it.
            delete = partial(Delete, keep_log=not parts.log, keep_metrics=not parts.metrics)
            replies = client.ask_all([delete(tenant=self._tenant, execution_id=each.id) for each in batch])
            batch = [each for each, reply in zip(batch, replies, strict=True) if reply.verdict == "done"]
        else:
            ids = [each.id for each in batch]
            purging.remove_lines_of(history, ids, log=parts.log, metrics=parts.metrics)
        return Purged(
            len(batch) if parts.execution else 0,
            sum(counts[each.id, False] for each in batch) if parts.log else 0,
            sum(counts[each.id, True] for each in batch) if parts.metrics else 0,
            sum(self._files.delete(each, notes.get(each)) for each in batch) if parts.storage else 0,
        )

    def _within(self, scope: Scope) -> tuple[Filter, ...]:
        """A purge that names no namespace covers the flow's own."""
        if scope.namespace:
            self._context.fence.check_change(scope.namespace)
        return (
            *_names(scope.namespace, scope.flow_id),
            Filter("namespace", "WITHIN", list(self._context.fence.own or ())),
            Filter("startDate", "GREATER_THAN_OR_EQUAL_TO", scope.start_date),
            Filter("endDate", "LESS_THAN_OR_EQUAL_TO", scope.end_date),
        )

    def _view(self, stored: Stored) -> dict[str, Any]:
        return self._opened(execution_view(stored.head, stored.runs))

    def _opened(self, record: object) -> dict[str, Any]:
        opened: dict[str, Any] = self._vault.reveal(exact_json.to_builtins(record))
        return opened

    @contextmanager
    def _caught_up(self) -> Iterator[History]:
        try:
            self._context.check_cancelled()
            self._history = self._history or self._wait()
            yield self._history
        except (BadQuery, HistoryUnavailable, Unavailable) as error:
            raise TaskError(str(error)) from None

    def _wait(self) -> History:
        ends = ends_of_input(self._installation.log)
        deadline, pause = time.monotonic() + CATCH_UP_SECONDS, 0.01
        while True:
            cause = "Is an indexer running, on the same database?"
            try:
                if (history := self._source()).has_read(ends):
                    return history
            except HistoryUnavailable as error:
                cause = str(error)
            if time.monotonic() > deadline:
                raise TaskError(f"history has not caught up within {CATCH_UP_SECONDS:g} s. {cause}")
            time.sleep(pause := min(2 * pause, _PAUSE_SECONDS_MAX))
            self._context.check_cancelled()


def _names(namespace: str | None, flow_id: str | None) -> tuple[Filter, Filter]:
    in_namespace = Filter("namespace", "EQUALS" if flow_id else "PREFIX", namespace)
    return in_namespace, Filter("flowId", "EQUALS", flow_id)


def _given(*filters: Filter) -> list[Filter]:
    return [each for each in filters if each.value]
