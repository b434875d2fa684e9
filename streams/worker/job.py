"""One job on a worker, from its assignment to its result. It runs on a thread of its own."""

import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from queue import Empty, SimpleQueue
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from streams import exact_json
from streams.engine.executions.jobs import JOB_BYTES_MAX, split_pages
from streams.engine.executions.variables import server_variables
from streams.engine.ids import derived_id
from streams.engine.levels import FIRST_LEVEL
from streams.engine.questions import QUESTIONS
from streams.engine.questions.asking import USER_ERRORS, Asked, Failure, log_line
from streams.engine.records.base import Message, flow_key
from streams.engine.records.commands import FetchPage, JobEnded, JobNote, JobPage
from streams.engine.records.events import LEVELS, LogLine, Measure
from streams.engine.records.jobs import Job, Noted, Page
from streams.engine.records.states import State
from streams.engine.times import iso_date, iso_duration, to_millis
from streams.flow.fence import INTERNAL
from streams.flow.named_files import uris_in
from streams.flow.properties import parse_duration
from streams.flow.vault import Opened, size_of
from streams.installation import Installation
from streams.pebble import to_text
from streams.runtime.errors import Blocked
from streams.tasks import Cancelled, Context, Identity, run_task
from streams.worker.chain import Chain

if TYPE_CHECKING:
    from streams.tasks.controls import Controls
    from streams.tasks.deployments import Deployments
    from streams.tasks.history import History
    from streams.tasks.metrics import Metrics

LOG_CHARACTERS_MAX = 64_000_000  # An attempt's log is cut here, with a line that says so.
ASK_AGAIN_SECONDS = 5
ATTACH_MS = 10_000  # A late delivery gets this long to collect work that may have ended in time.

Answer = TypeVar("Answer", Page, Noted)


class Ending(NamedTuple):
    result: JobEnded
    pages: Sequence[JobPage] = ()  # These go first, if the value is large.
    follower: Job | None = None


class RunningJob:
    """`send` hands a message to the worker's own thread, which fills `answers`. Any thread may `cancel`."""

    def __init__(
        self,
        installation: Installation,
        worker: str,
        job: Job,
        send: Callable[[Message], None],
        chain: Chain | None = None,
    ) -> None:
        self.job = job
        self.flow = flow_key(job.tenant, job.namespace, job.flow_id)
        self.chain = chain or (Chain(installation, job) if job.followers else None)
        self.is_unannounced = job.plugin is not None
        self.began = time.monotonic()
        self.deadline: float | None = None
        self.has_thread = False
        self.has_begun = False  # whether any of its code may have run
        self.answers: SimpleQueue[Page | Noted | None] = SimpleQueue()  # None is a cancel.
        self._installation = installation
        self._worker = worker
        self._send = send
        self._timeout = 0
        self._source = f"{job.key}#{job.task_run_id}" if job.position else job.key
        self._lines = 0
        self._characters = 0
        self._log_lock = Lock()  # Two threads read a script's two streams.
        self._log_file: list[str] | None = [] if job.log_to_file else None
        self._note, self._notes = job.note, 0
        self.idempotency_key = key = job.idempotency_key or f"{job.task_run_id}-{job.attempt}"
        execution = job.namespace, job.flow_id, job.execution_id
        identity = Identity(
            job.tenant, *execution, job.task_id, job.task_run_id, job.attempt, key, job.dialect, job.trace
        )
        self._context = Context(installation.services, identity, {}, self._log, job.directory, self)
        self._vault = installation.vault(job.tenant, execution, self._context.secrets_used)

    @cached_property
    def history(self) -> "History | None":
        if (source := self._installation.history) is None:
            return None
        from streams.worker.task_history import TaskHistory

        return TaskHistory(self._installation, source, self._context, self._vault)

    @property
    def deployments(self) -> "Deployments":
        from streams.worker.deployments import TaskDeployments

        return TaskDeployments(self._installation, self._context.identity, self._context.fence)

    @property
    def controls(self) -> "Controls":
        from streams.worker.controls import TaskControls

        return TaskControls(self._installation, self._context, self._vault)

    @property
    def note(self) -> dict[str, Any] | None:
        note: dict[str, Any] | None = self._vault.reveal(self._note)
        return note

    def leave_note(self, note: dict[str, Any] | None, lasts: bool) -> None:
        job = self.job
        self._note, self._notes = note and self._packed(note), self._notes + 1
        if self._context.services.installation_id:
            left = JobNote(
                execution_id=job.execution_id,
                job=job.number,
                worker=self._worker,
                number=self._notes,
                value=self._note,
                lasts=lasts,
                position=job.position,
            )
            self._ask({left.number: left}, Noted)

    def log_once(self, stream: str, number: int, level: str, message: str) -> None:
        self._log(level, message, (f"{self.idempotency_key}/{stream}", number))

    @property
    def live_threads(self) -> int:
        """Counts the job's own thread, and those of blocking calls that a cancel has left behind."""
        return self.has_thread + sum(each.is_alive() for each in self._context.left_behind)

    def cancel(self, let_go: bool) -> None:
        may_come_again = self._context.services.installation_id is not None and not self.job.at_most_once
        self._context.cancel(let_go=let_go and may_come_again)

    def run(self) -> Ending:
        """It never raises."""
        try:
            result = self._run()
        except Failure as failure:
            result = self.failed(str(failure))
        except (Cancelled, *USER_ERRORS) as error:
            result = self.failed(log_line(self._vault, str(error)))
        except Exception as error:
            result = self.failed(log_line(self._vault, f"The worker could not do it: {error!r}"))
        finally:
            self._context.close()
            self._vault.unload()
        if self.deadline and self._context.cancelled:
            return Ending(self.timed_out())
        if result.value is None or size_of(result.value) <= JOB_BYTES_MAX:
            return Ending(result, follower=self._follower(result))
        pages = split_pages(result.value)
        result.value, result.pages = None, len(pages)
        page = partial(
            JobPage, execution_id=self.job.execution_id, job=self.job.number, position=self.job.position
        )
        return Ending(result, [page(page=n, text=text) for n, text in enumerate(pages)])

    def timed_out(self) -> JobEnded:
        return self.failed(f"Timeout after {iso_duration(self._timeout)}")

    def failed(self, error: str) -> JobEnded:
        return self._result(State.FAILED, None, error)

    def _run(self) -> JobEnded:
        job, context, vault = self.job, self._context, self._vault
        properties, argument, variables = (
            self._fetch() if job.pages else (job.properties, job.argument, job.variables)
        )
        installation = self._installation
        while True:
            try:
                installation.mirror.reach(job.catalog)
                break
            except Blocked:  # A replica of a newer release has read further.
                context.sleep(1)
        settings = installation.shared_settings(job.catalog)
        # An older executor keeps no notes, so no work may outlive its worker.
        if settings.level == FIRST_LEVEL:
            context.services = context.services._replace(installation_id=None)
        context.set_fence(installation.catalog.fence(self.flow, job.revision, job.catalog))
        if job.plugin and not job.plugin.startswith(INTERNAL):
            context.fence.check_worker_group(job.group)
        shared = server_variables(settings)
        shared["envs"] = {**shared["envs"], **installation.settings.envs}  # A worker may have its own.
        variables = ChainMap(vault.unwrapped(variables) or {}, shared)
        context.variables = Opened(variables, vault)
        context.named_files = {*job.named_files, *uris_in(exact_json.encode(properties).decode())}
        if job.timeout is not None:
            self._timeout = to_millis(parse_duration(context.render(job.timeout)))
            left = max(self._timeout - job.ran_for, min(self._timeout, ATTACH_MS))
            self.deadline = time.monotonic() + left / 1000
        if job.question:
            return self._result(State.SUCCESS, self._answer(job.question, argument, variables), None)
        if job.at_most_once:  # Without a note, the executor knows that a lost delivery never began.
            self.leave_note(self.note, lasts=False)
        outcome = run_task(job.plugin or "", {**properties, **vault.reveal(argument or {})}, context)
        if context.metrics and not context.is_let_go:
            self._report(context.metrics)
        outputs = outcome.outputs and self._packed(outcome.outputs)
        result = self._result(State(outcome.state), outputs, outcome.error and log_line(vault, outcome.error))
        if self._log_file:
            result.log_file = vault.store_log("".join(self._log_file))
        return result

    def _follower(self, result: JobEnded) -> Job | None:
        if self.chain is None or result.state is not State.SUCCESS:
            return None
        try:
            return self.chain.after(self.job, result.value)
        except Exception:  # The executor will meet the same trouble, and blame the right task.
            return None

    def _packed(self, values: Mapping[str, Any]) -> Any:
        return self._vault.fit({key: self._vault.seal(each) for key, each in values.items()})

    def _answer(self, question: str, argument: Any, variables: Mapping[str, Any]) -> Any:
        job, catalog = self.job, self._installation.catalog
        revision = catalog.revision(self.flow, job.revision, job.catalog)
        if revision is None:
            raise LookupError(f"the catalog has no revision {job.revision} of {job.namespace}.{job.flow_id}")
        flow = catalog.compile(revision, job.catalog)
        task, host = flow.task(job.task_id), self._context.host
        self._context.run_subflow = partial(self._run_subflow, count())
        asked = Asked(job.tenant, flow, task, argument, variables, self._vault, host, catalog, job.catalog)
        asked.fence, asked.fence_host = self._context.fence, self._context.set_fence
        return QUESTIONS[question](asked)

    def _run_subflow(self, calls: Iterator[int], call: Mapping[str, Any]) -> dict[str, Any]:
        from streams.worker.subflows import run_subflow

        return run_subflow(self._installation, self._context, derived_id(self.job.key, next(calls)), call)

    def _fetch(self) -> Any:
        job = self.job
        fetch = partial(FetchPage, execution_id=job.execution_id, job=job.number, worker=self._worker)
        pages = self._ask({number: fetch(page=number) for number in range(job.pages)}, Page)
        return exact_json.decode("".join(pages[number].text for number in range(job.pages)))

    def _ask(self, requests: Mapping[int, Message], kind: type[Answer]) -> dict[int, Answer]:
        """Returns the executor's answer to each numbered request, unless a cancel comes first."""
        answers: dict[int, Answer] = {}
        with self._context.on_cancel(lambda: self.answers.put(None)):
            while missing := requests.keys() - answers.keys():
                for number in sorted(missing):
                    self._send(requests[number])
                with suppress(Empty):
                    while len(answers) < len(requests):
                        if (answer := self.answers.get(timeout=ASK_AGAIN_SECONDS)) is None:
                            raise Cancelled
                        is_stale = isinstance(answer, Noted) and answer.position != self.job.position
                        if isinstance(answer, kind) and answer.number in requests and not is_stale:
                            answers[answer.number] = answer
        return answers

    def _result(self, state: State, value: Any, error: str | None) -> JobEnded:
        return JobEnded(
            execution_id=self.job.execution_id,
            job=self.job.number,
            position=self.job.position,
            worker=self._worker,
            state=state,
            value=value,
            error=error,
            took=round((time.monotonic() - self.began) * 1000),
        )

    def _log(self, level: str, message: object, place: tuple[str, int] | None = None) -> None:
        job = self.job
        if LEVELS.get(level, LEVELS["INFO"]) < LEVELS[job.log_level] or self._characters > LOG_CHARACTERS_MAX:
            return
        text = to_text(message).encode(errors="replace").decode()
        with self._log_lock:
            self._lines += 1
            self._characters += len(text) + 100
            if self._characters > LOG_CHARACTERS_MAX:
                level = "WARN"
                text = f"The log has reached {LOG_CHARACTERS_MAX:,} characters; the rest is dropped"
            place, now = place or (self._source, self._lines), self._installation.log.now()
        if self._log_file is not None:
            self._log_file.append(f"{iso_date(now)} {level} {self._vault.mask(text)}\n")
            return
        self._send_line(place, now, level if level in LEVELS else "INFO", log_line(self._vault, text))

    def _report(self, metrics: "Metrics") -> None:
        def plain(text: str) -> str:
            return self._vault.mask(text.encode(errors="replace").decode())

        source = f"{self.idempotency_key}/{self.job.task_run_id}/metrics"  # So two deliveries count once.
        for number, metric in enumerate(metrics, 1):
            tags = {plain(tag): plain(text) for tag, text in metric.tags.items()}
            measure = Measure(type=metric.type, name=plain(metric.name), value=metric.value, tags=tags)
            self._send_line((source, number), self._installation.log.now(), "TRACE", "", measure)

    def _send_line(
        self, place: tuple[str, int], at: int, level: str, message: str, metric: Measure | None = None
    ) -> None:
        job = self.job
        self._send(
            LogLine(
                tenant=job.tenant,
                namespace=job.namespace,
                flow_id=job.flow_id,
                execution_id=job.execution_id,
                source=place[0],
                line=place[1],
                at=at,
                level=level,
                message=message,
                task_id=job.task_id or None,
                task_run_id=job.task_run_id if job.task_id else None,
                attempt=job.attempt,
                metric=metric,
            )
        )
