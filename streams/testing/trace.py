"""Watches the executor's effects, and gives names to what an execution waits for.

A name comes from the flow and its data, never from a number that the engine has counted. So it means
the same thing to a recording, to a test, and to a flow that has been edited in between.

    fetch[a][b]      a task run, with its values in the loops around it
    check?branch     a question about a task run that only a worker can answer
    pack/label       a task run of another flow's execution
    fetch[a][b]#2    the second time that it is waited for
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from streams import exact_json
from streams.engine.catalog import Catalog
from streams.engine.effects import Effect, Journaled, SetTimer
from streams.engine.executions.jobs import booking_key, page_key
from streams.engine.ids import task_run_id
from streams.engine.questions.about_events import plain_key
from streams.engine.records.commands import Continue, Overdue, Restart, Start, Wake
from streams.engine.records.events import LogLine
from streams.engine.records.jobs import Job
from streams.engine.records.rows import Awaiting, Booking, Caller, Execution, Link, TaskRun, Text, link_key
from streams.engine.records.states import State
from streams.engine.times import iso_duration
from streams.flow.model import Flow, Kind
from streams.runtime.store import MemoryStore
from streams.runtime.table import Table

NOT_STARTED = "NOT_STARTED"  # the state of a start that its trigger's conditions refused

Outcome = dict[str, Any]  # in the form of a test's `expect`

_NO_ROWS = MemoryStore()


class Wait(NamedTuple):
    subject: str  # the key of its stub
    name: str  # the subject, told apart from earlier waits for it


def subject_of(name: str) -> tuple[str, str]:
    """Returns the ids of the flow and the task in a name. Either may be empty."""
    flow_id, _, task_id = re.split(r"[\[?#]", name)[0].rpartition("/")
    return flow_id, task_id


def _awaited(task: str, wait: Awaiting) -> str:
    key = plain_key(wait.key)
    return f"{task} waits for the event `{wait.name}` with the key `{key}`, which `events` has not given it"


class Trace:
    """The record of one run. All of its rows stay in one transaction, which is never committed."""

    def __init__(self, catalog: Catalog, execution_id: str, flow_id: str) -> None:
        self.rows = Table(_NO_ROWS)
        self.heads: dict[str, Execution] = {}
        self.jobs: dict[str, Job] = {}  # tasks' jobs, by the name of the wait
        self.started: list[Start] = []
        self._catalog = catalog
        self._id = execution_id
        self._flow_id = flow_id
        self._runs: defaultdict[str, dict[str, TaskRun]] = defaultdict(dict)
        self._last_jobs: dict[str, Job] = {}
        self._awaited: dict[str, Outcome] = {}  # by task run, the event that it last waited for
        self._lines: defaultdict[str | None, list[str]] = defaultdict(list)
        self._counts: Counter[str] = Counter()
        self._began: dict[str, int] = {}  # when each execution first ran, in that order

    def watch(self, effects: list[Effect], now: int) -> Iterator[tuple[Effect, Wait | None]]:
        """Yields one step's effects, each with a `Wait` if the execution waits for what comes of it."""
        for effect in effects:
            if type(effect) is Journaled:
                self._keep(effect)
        for effect in effects:
            wait = None
            match effect:
                case Job():
                    effect = self._loaded(effect)
                    wait = self._wait(self._subject_of(effect))
                    if effect.plugin:
                        self.jobs[wait.name] = self._last_jobs[effect.task_run_id] = effect
                case Start() | Restart():
                    if isinstance(effect, Start) and effect.parent_id is None:
                        self.started.append(effect)
                    wait = self._wait(self._caller_name(effect.caller)) if effect.caller else None
                case SetTimer(due, _, Wake() as wake):
                    wait = self._wait(
                        f"timer {self._name(wake.key, wake.path)} {iso_duration(max(0, due - now))}"
                    )
                case SetTimer(due, _, Overdue()):
                    wait = self._wait(f"sla {iso_duration(max(0, due - now))}")
                case Continue():
                    wait = self._wait("next step")
                case LogLine():
                    self._lines[effect.task_run_id].append(effect.message)
            yield effect, wait

    def flow(self, head: Execution) -> Flow | None:
        revision = self._catalog.revision(head.flow_key, head.revision, head.catalog)
        return self._catalog.compile(revision) if revision else None

    def runs(self, execution_id: str) -> dict[str, TaskRun]:
        """Returns the task runs by name, in order of creation."""
        named: dict[str, TaskRun] = {}
        for run in sorted(self._runs[execution_id].values(), key=attrgetter("number")):
            name = first = run.task_id + self._values(execution_id, run.path)
            count = 1
            while name in named:  # An `onPause` runs once for each pause.
                name = f"{first}#{(count := count + 1)}"
            named[name] = run
        return named

    def outcome(self, properties: Callable[[Job], Any] | None = None) -> Outcome:
        """Sealed and stored values stay closed in the outcome. Jobs have `properties` only if given."""
        started = [
            {
                "flow": f"{start.namespace}.{start.flow_id}",
                "inputs": start.inputs or {},
                "labels": _user_labels(start.labels),
                **self._execution(start.key, properties),
            }
            for start in self.started
        ]
        found = {
            "state": NOT_STARTED,
            "tasks": {},
            **self._execution(self._id, properties),
            "started": started,
        }
        plain: Outcome = exact_json.decode(exact_json.encode(found))
        return plain

    def turns(self, others: Collection[str], since: int, properties: Callable[[Job], Any]) -> Outcome:
        """Returns how the execution and the `others` took turns. A recording of one alone cannot tell."""

        def turn(execution_id: str) -> Outcome:
            head, began = self.heads.get(execution_id), self._began.get(execution_id)
            started_at = None if began is None else iso_duration(began - since)
            waits = [
                _awaited(name, run.awaits) for name, run in self.runs(execution_id).items() if run.awaits
            ]
            return {"startedAt": started_at, "supersededBy": head and head.superseded_by, "waits": waits}

        found = {
            **turn(self._id),
            "order": [each for each in self._began if each == self._id or each in others],
            "others": {
                each: {"state": NOT_STARTED, "tasks": {}, **self._execution(each, properties), **turn(each)}
                for each in others
            },
        }
        plain: Outcome = exact_json.decode(exact_json.encode(found))
        return plain

    def _execution(self, execution_id: str, properties: Callable[[Job], Any] | None) -> Outcome:
        if (head := self.heads.get(execution_id)) is None:
            return {}
        flow, tasks = self.flow(head), {}
        for name, run in self.runs(execution_id).items():
            run_id, task = task_run_id(execution_id, run.number), flow and flow.task(run.task_id)
            tasks[name] = found = {
                "state": run.state,
                "type": task and task.type,
                "attempts": run.attempt_count,
                "outputs": run.outputs or {},
                "error": run.error,
            }
            if task and task.kind is Kind.LOG:
                found["logs"] = self._lines[run_id]
            if run_id in self._awaited:
                found["properties"] = self._awaited[run_id]
            if properties and run_id in self._last_jobs:
                found["properties"] = properties(self._last_jobs[run_id])
        return {
            "state": head.state,
            "reason": head.reason,
            "inputs": head.inputs or {},
            "outputs": head.outputs or {},
            "labels": _user_labels(head.labels),
            "tasks": tasks,
        }

    def _keep(self, journaled: Journaled) -> None:
        for key, row in journaled.rows.items():
            if type(row) is Execution:
                self.heads[key] = row
                if key not in self._began:
                    running = [each.at for each in row.history if each.state is State.RUNNING]
                    self._began.update((key, at) for at in running[:1])
                continue
            execution_id, is_run, path = key.partition("/r/")
            if type(row) is TaskRun:
                self._runs[execution_id][row.path] = row
                if wait := row.awaits:
                    timeout = row.timeout and iso_duration(row.timeout)
                    awaited = {"name": wait.name, "key": wait.key, "timeout": timeout}
                    self._awaited[task_run_id(execution_id, row.number)] = awaited
            elif is_run and row is None and "/" not in execution_id:
                self._runs[execution_id].pop(f"/{path}", None)

    def _loaded(self, job: Job) -> Job:
        """Returns the job with the parts that were too large for its record."""
        if not job.pages:
            return job
        pages = (
            self.rows.get(page_key(job.execution_id, job.number, "load", n), Text) for n in range(job.pages)
        )
        properties, argument, variables = exact_json.decode("".join(page.text for page in pages if page))
        return replace(job, properties=properties, argument=argument, variables=variables, pages=0)

    def _wait(self, subject: str) -> Wait:
        self._counts[subject] = count = self._counts[subject] + 1
        return Wait(subject, subject if count == 1 else f"{subject}#{count}")

    def _subject_of(self, job: Job) -> str:
        booking = self.rows.get(booking_key(job.execution_id, job.number), Booking)
        values = self._values(job.execution_id, booking.work.path) if booking and booking.work else ""
        question = f"?{job.question}" if job.question else ""
        return f"{self._flow_prefix(job.flow_id)}{job.task_id}{values}{question}"

    def _caller_name(self, caller: Caller) -> str:
        head = self.heads[caller.execution_id]
        link = self.rows.get(link_key(head.id, caller.link), Link)
        if link is None or link.call is None:
            return self._flow_prefix(head.flow_id)
        run, flow = self._runs[head.id].get(link.call.path), self.flow(head)
        is_batch = run and flow and flow.task(run.task_id).kind is Kind.BATCH_SUBFLOWS
        name = self._flow_prefix(head.flow_id) + self._name(head.id, link.call.path)
        return f"{name}[{link.call.argument}]" if is_batch else name

    def _flow_prefix(self, flow_id: str) -> str:
        return "" if flow_id == self._flow_id else f"{flow_id}/"

    def _name(self, execution_id: str, path: str) -> str:
        run = self._runs[execution_id].get(path)
        return run.task_id + self._values(execution_id, path) if run else ""

    def _values(self, execution_id: str, path: str) -> str:
        values = ""
        while ":" in path:  # Only the path of a run inside a loop has a colon.
            if (run := self._runs[execution_id].get(path)) and run.value is not None:
                values = f"[{run.value}]{values}"
            path = path.rpartition("/")[0]
        return values


def _user_labels(labels: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in labels.items() if not key.startswith("system.")}
