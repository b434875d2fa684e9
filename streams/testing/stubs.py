"""What comes back for a job or a subflow: its stub, or the result of doing it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from streams.engine.catalog import Catalog
from streams.engine.executions.tasks.directories import CLOSE_DIRECTORY, OPEN_DIRECTORY
from streams.engine.questions.asking import Failure
from streams.engine.records.base import Message
from streams.engine.records.commands import ChildEnded, JobEnded, Restart, Start
from streams.engine.records.jobs import EMIT, Job
from streams.engine.records.rows import Handover
from streams.engine.records.states import State
from streams.engine.times import iso_duration
from streams.flow.fence import INTERNAL
from streams.flow.grammar.events import ENCODE_RECORD
from streams.flow.properties import PropertyError
from streams.flow.vault import is_hidden
from streams.testing.cases import FILE, Case, Stub, millis
from streams.testing.offline_worker import OfflineWorker, Rendered, Unknown, digest_of
from streams.testing.stub_patterns import SUBFLOW, best_pattern
from streams.testing.trace import Trace, Wait

_JOB_STATES = ("SUCCESS", "WARNING", "FAILED", "RUNNING")


class Result(NamedTuple):
    commands: Sequence[Message]  # There are none if it never ends.
    takes: int = 0


def is_same_work(job: Job, other: Job | None) -> bool:
    return other is not None and all(
        getattr(job, name) == getattr(other, name)
        for name in ("plugin", "properties", "timeout", "variables", "argument")
    )


class Stubs:
    def __init__(self, case: Case, worker: OfflineWorker, catalog: Catalog, original: Trace | None) -> None:
        self.unanswered: list[str] = []  # what was stubbed never to end
        self._case = case
        self._worker = worker
        self._catalog = catalog
        self._original = original
        self._used: Counter[tuple[str, str]] = Counter()
        self._rendered: dict[str, Rendered] = {}

    def packed(self, values: Any, owner: Start | Job) -> Any:
        """Returns the values as they would be on a topic. Recorded values already are."""
        if self._original or not values:
            return values
        execution = owner.namespace, owner.flow_id, owner.execution_id or ""
        return self._worker.vault(execution).fit(self._worker.with_files(values, execution))

    def rendered(self, job: Job) -> Rendered:
        if job.key not in self._rendered:
            self._rendered[job.key] = self._worker.render(job)
        return self._rendered[job.key]

    def for_job(self, job: Job, wait: Wait) -> Result:
        if job.plugin == ENCODE_RECORD and not self._original and self._case.timeline is None:
            return _ended(job, "SUCCESS", None)  # A test reaches no registry, so the record stays JSON.
        is_the_users = job.plugin not in (None, EMIT) and not (job.plugin or "").startswith(INTERNAL)
        stub = self._next(wait, job.execution_id, job.plugin if is_the_users else None)
        try:
            return self._for_question(job, wait, stub) if job.question else self._for_task(job, wait, stub)
        except Failure as failure:
            return _ended(job, "FAILED", error=str(failure))

    def for_subflow(self, start: Start | Restart, wait: Wait) -> Result | None:
        """Returns None if the subflow is really to run."""
        caller = start.caller
        stub = self._next(wait, caller.execution_id if caller else "", SUBFLOW)
        if stub is None and not self._case.follow:
            raise self._missing(wait)
        if stub is None or stub.run or caller is None:
            return None
        if stub.state == "RUNNING":
            self.unanswered.append(wait.subject)
            return Result([])
        outputs = self.packed(stub.outputs, start) if isinstance(start, Start) else stub.outputs
        ended = ChildEnded(
            execution_id=caller.execution_id,
            link=caller.link,
            child="",
            state=State(stub.state),
            handover=Handover(outputs=outputs, error=stub.error),
        )
        return Result([ended], stub.takes_millis())

    def _for_question(self, job: Job, wait: Wait, stub: Stub | None) -> Result:
        if stub:
            digest = digest_of(job, self._catalog, self._worker.settings)
            stub.asked = stub.asked or digest
            if stub.asked == digest:
                return self._as_stubbed(job, wait, stub, stub.outputs)
        try:
            return _ended(job, "SUCCESS", self._worker.answer(job))
        except Unknown as unknown:
            subject = wait.subject.rpartition("?")[0]
            raise Unknown(f"{f'the task `{subject}`' if subject else 'the flow'} {unknown}") from None

    def _for_task(self, job: Job, wait: Wait, stub: Stub | None) -> Result:
        if job.plugin == EMIT and not self._original and (stub is None or stub.run):
            stub = Stub(outputs={"topic": job.argument["topic"]})
        if stub is None and (self._original or not (job.plugin or "").startswith(INTERNAL)):
            raise self._missing(wait)
        stub = stub or Stub(run=job.plugin not in (OPEN_DIRECTORY, CLOSE_DIRECTORY) or self._runs_any())
        if stub.run:
            return Result(self._worker.run(job), stub.takes_millis())
        is_map = isinstance(stub.outputs, dict | None) or is_hidden(stub.outputs)
        if stub.state not in _JOB_STATES or not is_map:
            states = ", ".join(_JOB_STATES)
            raise Unknown(f"the stub of `{wait.subject}` must have a map of outputs, and one of {states}")
        if not self._goes_as_recorded(job, wait, stub):
            rendered = self.rendered(job)
            if rendered.error and stub.state != "FAILED":
                raise Failure(rendered.error)
            if (timeout := self._timeout(rendered, stub)) is not None:
                return _ended(job, "FAILED", error=f"Timeout after {iso_duration(timeout)}", takes=timeout)
        outputs = stub.outputs
        if stub.files:
            outputs = {
                **(outputs or {}),
                "outputFiles": {name: {FILE: text} for name, text in stub.files.items()},
            }
        return self._as_stubbed(job, wait, stub, self.packed(outputs, job))

    def _goes_as_recorded(self, job: Job, wait: Wait, stub: Stub) -> bool:
        if self._original:
            return is_same_work(job, self._original.jobs.get(wait.name))
        # No worker answered, so a template that would have failed never did.
        return self._case.timeline is not None and stub.state == "RUNNING"

    def _as_stubbed(self, job: Job, wait: Wait, stub: Stub, value: Any) -> Result:
        if stub.state == "RUNNING":
            self.unanswered.append(wait.subject)
            return Result([])
        error = stub.error or ("Its stub failed it" if stub.state == "FAILED" else None)
        return _ended(job, stub.state, value, error, stub.takes_millis())

    def _timeout(self, rendered: Rendered, stub: Stub) -> int | None:
        """Returns the timeout if the stub outlasts it. Recorded times include queueing, so do not count."""
        if self._case.timeline is not None or "timeout" not in rendered.properties:
            return None
        try:
            timeout = millis(self._worker.vault().reveal(rendered.properties["timeout"]))
        except PropertyError as error:
            raise Failure(str(error)) from None
        return timeout if stub.state == "RUNNING" or stub.takes_millis() > timeout else None

    def _next(self, wait: Wait, execution_id: str, type_: str | None) -> Stub | None:
        """A stub with fewer loop values serves the rest, and the last of a list serves further attempts.

        Only what has a `type_` can be served by a pattern.
        """
        stubs, key, owner = self._case.stubs, wait.subject, ""
        if other := self._case.others.get(execution_id):  # Each of them counts its own attempts.
            stubs, owner = stubs | other.stubs, execution_id
        attempt = self._used[owner, key]
        self._used[owner, key] += 1
        if key not in stubs and not self._original and key.endswith("]"):
            key = max((each for each in stubs if key.startswith(f"{each}[")), key=len, default=key)
        if key not in stubs and not self._original and type_:
            key = best_pattern(stubs, key.partition("[")[0], type_) or key
        if key not in stubs:
            return None
        given = stubs[key]
        if not isinstance(given, list):
            return given or Stub()
        return None if self._original and attempt >= len(given) else given[min(attempt, len(given) - 1)]

    def _runs_any(self) -> bool:
        maps = (self._case.stubs, *(other.stubs for other in self._case.others.values()))
        lists = (each if isinstance(each, list) else [each] for stubs in maps for each in stubs.values())
        return any(stub and stub.run for stubs in lists for stub in stubs)

    def _missing(self, wait: Wait) -> Unknown:
        if self._original:
            return Unknown(f"the task `{wait.subject}` has no recorded result")
        return Unknown(
            f"the task `{wait.subject}` has no stub; give it one, or `run: true` to let it run for real"
        )


def _ended(job: Job, state: str, value: Any = None, error: str | None = None, takes: int = 0) -> Result:
    ended = JobEnded(
        execution_id=job.execution_id,
        job=job.number,
        worker="test",
        state=State(state),
        value=value,
        error=error,
    )
    return Result([ended], takes)
