"""A Loop's passes, as the executions that Kestra 2.0 makes of them. Each has the id of its task run."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.executions import lookup
from streams.api.executions.lookup import Execution, Found, LoopItem, LoopRun
from streams.api.executions.stored import stored_runs
from streams.api.http import searches
from streams.api.http.route_call import Call
from streams.api.http.routing import PATH_PARTS
from streams.engine.executions.runs import Runs
from streams.engine.ids import owner_of_task_run, task_run_id
from streams.engine.records import rows
from streams.engine.records.rows import TaskRun
from streams.engine.views import state_view, task_run_view
from streams.flow.model import PASS_SUFFIX
from streams.history import Filter, HistoryUnavailable, Page
from streams.runtime.errors import Unavailable

KIND = "LOOP"


async def find(call: Call, execution_id: str) -> Found:
    """Finds an execution or a pass."""
    return await find_pass(call, execution_id) or await lookup.find(call, execution_id)


async def find_head(call: Call, execution_id: str) -> Found:
    return await find_pass(call, execution_id) or await lookup.find_head(call, execution_id)


async def find_pass(call: Call, pass_id: str) -> Found | None:
    if not (passes := await _passes_around(call, pass_id)) or not (run := passes.by_id.get(pass_id)):
        return None
    return Found(await run_in_threadpool(passes.view, run), run.is_final, passes.sequence)


class Scope(NamedTuple):
    """The execution under whose id something is stored and, for a pass, the task runs that are its own."""

    execution_id: str
    task_run_ids: frozenset[str] | None = None

    def has(self, task_run_id: str | None) -> bool:
        return self.task_run_ids is None or task_run_id in self.task_run_ids

    def filters(self) -> list[Filter]:
        runs = [Filter("taskRunId", "IN", sorted(self.task_run_ids))] if self.task_run_ids else []
        return [Filter("executionId", "EQUALS", self.execution_id), *runs]


async def scope_of(call: Call, execution_id: str) -> Scope:
    if (found := await find_pass(call, execution_id)) is None:
        return Scope(execution_id)
    own = {execution_id, *(run.id for run in found.execution.task_run_list)}
    return Scope(owner_of_task_run(execution_id) or "", frozenset(own))


def are_wanted(filters: Sequence[Filter]) -> bool:
    return any(
        each.field == "kind"
        and each.operation in ("EQUALS", "IN")
        and KIND in ",".join(each.value).split(",")
        for each in filters
    )


async def search(call: Call, sort: Sequence[str], page: int, size: int) -> Page[Execution]:
    given = {(each.field, each.operation): each.value for each in searches.filters_of(call)}
    if ("parentId", "EQUALS") not in given:
        raise ApiError(422, "A search for the kind LOOP needs filters[parentId][EQUALS]")
    parent_id = given["parentId", "EQUALS"][0]
    passes = await _passes_around(call, parent_id)
    if not (passes and parent_id in passes.by_id):
        passes = await _passes_of(call, parent_id)
    if passes is None:
        return Page([], 0)
    return await run_in_threadpool(passes.search, call, parent_id, sort, page, size)


class _Passes:
    def __init__(self, owner: Found, head: rows.Execution, runs: Runs) -> None:
        self.sequence = head.sequence
        self.by_id: dict[str, TaskRun] = {}
        self._owner = replace(owner.execution, task_run_list=[], truncated=False)
        self._head, self._runs = head, runs
        self._children = defaultdict[int, list[TaskRun]](list)
        for run in sorted(runs.all(), key=attrgetter("number")):
            self._children[run.parent_number].append(run)
            if _is_pass(run):
                self.by_id[self._id_of(run)] = run

    def view(self, run: TaskRun, *, with_runs: bool = True) -> Execution:
        pass_id, outer = self._id_of(run), [each for each in self._runs.ancestors(run) if _is_pass(each)]
        parent = self.view(outer[0], with_runs=False) if outer else self._owner
        own = sorted(self._inside(run), key=attrgetter("number")) if with_runs else []
        views = [replace(task_run_view(self._head, each), execution_id=pass_id) for each in own]
        return replace(
            self._owner,
            id=pass_id,
            original_id=pass_id,
            kind=KIND,
            parent_id=parent.id,
            state=state_view(run.history),
            task_run_list=[
                replace(each, parent_task_run_id=None) if each.parent_task_run_id == pass_id else each
                for each in views
            ],
            inputs=None,
            trigger=None,
            reason=run.error,
            outputs=run.outputs or None,
            loop_run=LoopRun(
                **self._item(run),
                parent=parent,
                task_id=_loop_of(run),
                task_run_id=task_run_id(self._head.id, run.parent_number),
                parents=[LoopItem(**self._item(each)) for each in reversed(outer)],
            ),
        )

    def search(
        self, call: Call, parent_id: str, sort: Sequence[str], page: int, size: int
    ) -> Page[Execution]:
        parent, head = self.by_id.get(parent_id, self._runs.root), self._head
        own = (each for run in self._inside(parent) for each in self._children[run.number] if _is_pass(each))
        fields: dict[str, Any] = {
            "id": self._id_of,
            "kind": lambda _: KIND,
            "parentId": lambda _: parent_id,
            "namespace": lambda _: head.namespace,
            "flowId": lambda _: head.flow_id,
            "taskId": _loop_of,
            "loopRunIndex": attrgetter("iteration"),
            "state": attrgetter("state"),
            "state.current": attrgetter("state"),
            "state.startDate": attrgetter("number"),
        }
        found = searches.search(call, sorted(own, key=attrgetter("number")), fields, sort, page, size)
        return Page([self.view(each) for each in found.results], found.total)

    def _inside(self, parent: TaskRun) -> Iterator[TaskRun]:
        """Leaves out the passes of inner Loops, whose task runs are their own."""
        for run in self._children[parent.number]:
            if not _is_pass(run):
                yield run
                yield from self._inside(run)

    def _item(self, run: TaskRun) -> dict[str, Any]:
        return self._runs.item(next(self._runs.ancestors(run)), run)

    def _id_of(self, run: TaskRun) -> str:
        return task_run_id(self._head.id, run.number)


async def _passes_around(call: Call, pass_id: str) -> _Passes | None:
    """An execution whose own id only looks like a pass's must be found as ever, whatever is down."""
    if not (owner_id := owner_of_task_run(pass_id)) or await _is_known(call, pass_id):
        return None
    return await _passes_of(call, owner_id) if await _is_known(call, owner_id) else None


async def _is_known(call: Call, execution_id: str) -> bool:
    with suppress(ApiError, HistoryUnavailable, Unavailable):
        return bool(await lookup.find_head(call, execution_id))
    return False


async def _passes_of(call: Call, execution_id: str) -> _Passes | None:
    if not re.fullmatch(PATH_PARTS["execution_id"], execution_id):
        return None
    try:
        owner = await lookup.find_head(call, execution_id)
    except ApiError:
        return None
    return await run_in_threadpool(_Passes, owner, *await stored_runs(call, execution_id, owner.sequence))


def _is_pass(run: TaskRun) -> bool:
    return run.task_id.endswith(PASS_SUFFIX)


def _loop_of(run: TaskRun) -> str:
    return run.task_id.removesuffix(PASS_SUFFIX)
