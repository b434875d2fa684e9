"""What a template can see, made only as far as it looks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from streams.engine.effects import Settings
from streams.engine.executions.outputs import Lookup, Outputs, TaskStates
from streams.engine.executions.places import Places, parent_path, places_of
from streams.engine.executions.runs import Runs
from streams.engine.ids import task_run_id
from streams.engine.levels import FIRST_LEVEL
from streams.engine.records.rows import Execution, Phase, Stage, TaskRun
from streams.engine.records.states import FINAL, State
from streams.engine.times import iso_date
from streams.flow.model import Flow, Kind
from streams.flow.vault import Vault, is_hidden, quoted
from streams.pebble import ERROR_LOGS, NeedsWorker

ERROR_LOGS_MAX = 100


class Variables(Mapping[str, Any]):
    """What a template sees, with sealed and stored values unopened. Without `runs`, it has only the head."""

    def __init__(
        self,
        head: Execution,
        flow: Flow,
        settings: Settings,
        vault: Vault,
        runs: Runs | None = None,
        run: TaskRun | None = None,
    ) -> None:
        self._head = head
        self._flow = flow
        self._settings = settings
        self._vault = vault
        self._runs = runs
        self._run = run if run and run.path else None

    def __getitem__(self, name: str) -> Any:
        if (value := _MAKERS[name](self)) is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name, make in _MAKERS.items() if name == ERROR_LOGS or make(self) is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _execution(self) -> dict[str, Any]:
        head = self._head
        found = {
            "id": head.id,
            "state": head.state.value,
            "startDate": iso_date(head.start_date or head.history[0].at),
            "originalId": head.original_id or head.id,
        }
        if self._flow.dialect == "2.0" and head.state in FINAL:
            found["endDate"] = iso_date(head.history[-1].at)
        return found if head.outputs is None else found | {"outputs": head.outputs}

    def _lookup(self) -> Lookup:
        if self._runs is None:
            raise NeedsWorker("task runs")
        return Lookup(self._head, self._flow, self._runs, self._run or self._runs.root, self._vault)

    def _task(self) -> dict[str, Any] | None:
        run = self._run
        return {"id": run.task_id, "type": self._flow.task(run.task_id).type} if run else None

    def _directory_run(self) -> TaskRun | None:
        """A WorkingDirectory's children stand in its place: they have its value and its parents."""
        if self._run and self._runs:
            parent = places_of(self._flow)[self._run.task_id].parent
            if parent and parent.kind is Kind.WORKING_DIRECTORY:
                return next(self._runs.ancestors(self._run))
        return None

    def _describe(self, run: TaskRun) -> dict[str, Any]:
        is_trying = bool(run.attempts) and run.attempts[-1].history[-1].state in (
            State.CREATED,
            State.RUNNING,
        )
        found: dict[str, Any] = {
            "id": task_run_id(self._head.id, run.number),
            "startDate": iso_date(run.history[0].at),
            "attemptsCount": run.attempt_count - is_trying,
        }
        if run.parent_number:
            found["parentId"] = task_run_id(self._head.id, run.parent_number)
        if run.value is not None and self._flow.task(run.task_id).kind is not Kind.PASS:
            found |= {"value": run.value, "iteration": run.iteration}
        return found

    def _task_run(self) -> dict[str, Any] | None:
        if self._run is None:
            return None
        found, directory = self._describe(self._run), self._directory_run()
        if directory and directory.value is not None:
            found["value"] = directory.value
        if self._flow.task(self._run.task_id).kind is Kind.WORKER and self._settings.level > FIRST_LEVEL:
            is_inside = places_of(self._flow)[self._run.task_id].phase is Phase.MAIN
            found["idempotencyKey"] = idempotency_key(self._head, self._run, directory if is_inside else None)
        return found

    def _parents(self) -> list[Any] | None:
        if not (self._run and self._runs):
            return None
        parents = []
        for run in self._runs.ancestors(self._directory_run() or self._run):
            if self._flow.task(run.task_id).kind is Kind.PASS:
                break
            entry = {"outputs": run.outputs} if run.outputs else {}
            if self._flow.dialect == "2.0":
                entry = {"task": {"id": run.task_id}}
            if run.value is not None:
                entry["taskrun"] = {"value": run.value}
            if entry:
                parents.append(entry)
        return parents

    def _item(self) -> dict[str, Any] | None:
        if not (self._run and (runs := self._runs)):
            return None
        passes = passes_around(places_of(self._flow), runs, self._run)
        items = [runs.item(runs.at(parent_path(each.path)), each) for each in passes]
        return (
            items[0] | {"parent": items[1], "parents": items[:0:-1]} if items[1:] else next(iter(items), None)
        )

    def _vars(self) -> Any:
        head, changed = self._head, self._head.variables
        if self._run and self._runs:
            changed = changed_variables(head, places_of(self._flow), self._runs, self._run)
        return (self._flow.variables or None) if changed is None else changed

    def _error_logs(self) -> list[Any]:
        head, runs = self._head, self._lookup().runs
        failed = sorted((run for run in runs.under("") if run.error), key=lambda run: run.number)
        errors = [
            (run.task_id, task_run_id(head.id, run.number), run.attempt_count, run.history[-1].at, run.error)
            for run in failed[:ERROR_LOGS_MAX]
        ]
        if head.reason and head.stage is Stage.ACTIVE:  # Its trigger's event has failed it, before any task.
            errors.insert(0, ("", "", 0, head.history[-1].at, head.reason))
        return [
            {
                "tenantId": head.tenant,
                "namespace": head.namespace,
                "flowId": head.flow_id,
                "taskId": task_id,
                "executionId": head.id,
                "taskRunId": run_id,
                "attemptNumber": max(0, attempts - 1),
                "timestamp": iso_date(at),
                "level": "ERROR",
                "message": message,
            }
            for task_id, run_id, attempts, at, message in errors
        ]


def passes_around(places: Places, runs: Runs, run: TaskRun) -> Iterator[TaskRun]:
    """Yields the Loops' passes that the run is, or is inside, the nearest first."""
    if places[run.task_id].in_pass:
        yield from (
            each for each in (run, *runs.ancestors(run)) if places[each.task_id].task.kind is Kind.PASS
        )


def changed_variables(head: Execution, places: Places, runs: Runs, run: TaskRun) -> Any:
    """Returns None if the run sees the flow's own."""
    changed = (each.variables for each in passes_around(places, runs, run) if each.variables is not None)
    return next(changed, head.variables)


def idempotency_key(head: Execution, run: TaskRun, directory: TaskRun | None) -> str:
    """A WorkingDirectory that starts over makes its children anew, so their keys derive from its own."""
    attempt = max(0, run.attempt_count - 1)
    if directory is None or directory is run:
        return f"{task_run_id(head.id, run.number)}-{attempt}"
    return f"{idempotency_key(head, directory, None)}-{run.task_id}-{attempt}"


def describe_flow(tenant: str, flow: Flow, revision: int) -> dict[str, Any]:
    return {"id": flow.id, "namespace": flow.namespace, "revision": revision, "tenantId": tenant}


def nest(labels: Mapping[str, str]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in labels.items():
        *outer, last = name.split(".")
        level: Any = nested
        for key in outer:
            level = level.setdefault(key, {}) if isinstance(level, dict) else None
        if isinstance(level, dict):
            level.setdefault(last, value)
    return nested


def server_variables(settings: Settings) -> dict[str, Any]:
    """Every process has these, so no job carries them."""
    return {"envs": settings.envs, "globals": settings.globals, "kestra": settings.kestra}


_MAKERS: Mapping[str, Callable[[Variables], Any]] = {
    "flow": lambda self: describe_flow(self._head.tenant, self._flow, self._head.revision),
    "execution": Variables._execution,
    "inputs": lambda self: self._head.inputs or None,
    "vars": Variables._vars,
    "item": Variables._item,
    "labels": lambda self: quoted(nest(self._head.labels)),
    "trigger": lambda self: self._head.trigger and self._head.trigger.variables,
    "schedule": lambda self: _schedule(self._head),
    "outputs": lambda self: Outputs(self._lookup()),
    "tasks": lambda self: TaskStates(self._lookup()),
    "task": Variables._task,
    "taskrun": Variables._task_run,
    "workerTaskrun": lambda self: (run := self._directory_run()) and self._describe(run),
    "parents": Variables._parents,
    "parent": lambda self: next(iter(self._parents() or ()), None),
    "envs": lambda self: self._settings.envs,
    "globals": lambda self: self._settings.globals,
    "kestra": lambda self: self._settings.kestra,
    ERROR_LOGS: Variables._error_logs,
}
SERVERS = ("envs", "globals", "kestra")

_Wanted = dict[str, "_Wanted | None"]  # None stands for the whole value.


class Awaited(Mapping[str, Any]):
    """Stands for the outputs of a task run that has yet to end, or for the wanted parts of them."""

    def __init__(self, source: int, wanted: _Wanted | None = None) -> None:
        self.source = source
        self.wanted = wanted

    def __getitem__(self, *_: object) -> Any:
        raise NeedsWorker("outputs that are yet to come")

    __iter__ = __len__ = __getitem__


def _schedule(head: Execution) -> Any:
    return head.trigger.variables if head.trigger and ".Schedule" in head.trigger.type else None


def project(variables: Mapping[str, Any], paths: Iterable[tuple[str, ...]]) -> dict[str, Any]:
    """Returns the named parts of the variables as plain JSON, for a job. The empty path names them all."""
    wanted: _Wanted = {}
    for path in sorted(paths):
        if not path:
            wanted = dict.fromkeys(_MAKERS)
            break
        level: _Wanted | None = wanted
        for key in path[:-1]:
            level = None if level is None else level.setdefault(key, {})
        if level is not None:
            level[path[-1]] = None
    picked: dict[str, Any] = pick(variables, {name: wanted[name] for name in wanted if name not in SERVERS})
    return picked


def pick(value: Any, wanted: _Wanted | None) -> Any:
    if type(value) is Awaited:
        return Awaited(value.source, wanted)
    if not isinstance(value, Mapping) or is_hidden(value) or (wanted is None and type(value) is dict):
        return value
    picked = {}
    for key in value if wanted is None else wanted:
        try:
            picked[key] = pick(value[key], wanted and wanted[key])
        except KeyError:
            continue
    return picked
