"""Handing work to a worker, and asking the questions that may need one."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from streams import exact_json
from streams.engine.effects import Tombstone
from streams.engine.executions import notes
from streams.engine.executions.step import Step
from streams.engine.executions.variables import Variables, idempotency_key, project
from streams.engine.executions.work import kind_of
from streams.engine.ids import task_run_id
from streams.engine.questions.asking import Asked, Failure, Question, core_host
from streams.engine.records.commands import JobEnded
from streams.engine.records.jobs import DEFAULT_GROUP, Job, job_id
from streams.engine.records.rows import Booking, Note, TaskRun, Text
from streams.engine.records.states import State
from streams.flow.fence import Fence
from streams.flow.model import Kind, Task
from streams.flow.named_files import named_files, parts_with_uris
from streams.flow.vault import Opened, Vault, size_of
from streams.pebble import NeedsWorker, TemplateError, references

RENDER_STEPS_PER_UNIT = 10  # This many steps of a template cost one unit of a step's budget.
JOB_BYTES_MAX = 500_000  # Past this, the worker fetches its load page by page.
LOAD_BYTES_MAX = 64_000_000
PAGE_CHARACTERS = 200_000  # A character of JSON takes at most four bytes in a record.


class Deferred(Exception):
    """A job has been booked. The work is done again when its result comes."""


def ask(step: Step, run: TaskRun, question: Question, argument: Any = None) -> Any:
    """Returns the answer. Raises Failure if there is none, and Deferred if a worker must give it."""
    if result := step.result:
        if result.state is State.FAILED:
            raise Failure(result.error)
        return step.charge(result.value)
    asked = _asked(step, run, argument)
    try:
        return step.charge(question(asked))
    except NeedsWorker:
        pass
    finally:
        step.spent += asked.host.spent // RENDER_STEPS_PER_UNIT
    asked = _asked(step, run, argument)
    job = new_job(step, run, run.worker_group)
    job.question, job.argument = question.name, argument
    job.timeout = asked.task.timeout if question.name == "perform" else None
    with asked.for_another(question.author(asked), asked.fence) as for_author:
        job.variables = _variables_for(for_author, [question.templates(asked), job.timeout])
    book(step, run, job)
    raise Deferred


def task_job(step: Step, run: TaskRun, plugin: str, directory: TaskRun | None) -> Job:
    """`directory` is the WorkingDirectory that the job belongs to, if any."""
    task = step.task(run)
    job = new_job(step, run, (directory or run).worker_group)
    set_task(job, task, plugin)
    job.dialect = step.flow.dialect
    outside = parts_with_uris(step.head.trigger and step.head.trigger.variables)
    job.variables = _variables_for(_asked(step, run, None), task.templates, *outside)
    job.named_files = named_files(step.flow, step.head.inputs)
    if directory:
        job.worker, job.directory = directory.worker, task_run_id(step.head.id, directory.number)
        job.idempotency_key = None if step.is_first_level else idempotency_key(step.head, run, directory)
    return job


def set_task(job: Job, task: Task, plugin: str) -> None:
    job.plugin, job.properties, job.timeout = plugin, dict(task.properties), task.timeout
    job.log_level, job.log_to_file, job.at_most_once = task.log_level, task.log_to_file, task.at_most_once


def new_job(step: Step, run: TaskRun, group: str | None) -> Job:
    head = step.head
    return Job(
        execution_id=head.id,
        number=head.job_count + 1,
        group=group or DEFAULT_GROUP,
        tenant=head.tenant,
        namespace=head.namespace,
        flow_id=head.flow_id,
        revision=head.revision,
        catalog=step.context.as_of,
        task_id=run.task_id,
        task_run_id=task_run_id(head.id, run.number),
        attempt=max(0, run.attempt_count - 1),
        at=step.now,
        trace=head.trace,
        priority=head.priority,
    )


def book(step: Step, run: TaskRun, job: Job, note: Note | None = None) -> None:
    """Sends the job on behalf of the work that is being done, with the note of an earlier delivery."""
    head = step.head
    if note:
        job.note, job.idempotency_key = note.value, note.idempotency_key
        job.ran_for = note.lasts_since and step.now - note.lasts_since
        step.rows.put(notes.key_of(step, run.path), replace(note, job=job.number, worker=None, number=0))
    if (size := size_of(job)) > LOAD_BYTES_MAX:
        raise Failure(f"Its templates name {size:,} bytes of variables; a job carries {LOAD_BYTES_MAX:,}")
    if size > JOB_BYTES_MAX:
        job.followers = []
        pages = split_pages([job.properties, job.argument, job.variables])
        for number, text in enumerate(pages):
            step.rows.put(page_key(head.id, job.number, "load", number), Text(text=text))
        job = replace(job, properties={}, argument=None, variables=None, pages=len(pages))
    head.job_count = run.job = job.number
    head.open_jobs += 1
    booking = Booking(
        group=job.group,
        work=step.planned.saved(),
        delivery=step.delivery,
        pinned=job.worker is not None,
        has_note=note is not None,
    )
    if job.plugin:  # Its code may outlast its task run, and the slot is for the code.
        booking.slot, run.slot = run.slot, None
    if job.followers:
        head.chain, booking.last_run = job.number, job.followers[-1].number
    step.rows.put(booking_key(head.id, job.number), booking)
    step.effects.append(job)
    step.spent += 2
    step.charge_bytes(size)
    step.save(run)


def follow(step: Step, run: TaskRun, result: JobEnded) -> None:
    """Moves a chain's booking on to the task that its worker has gone on with."""
    step.chained, run.job = None, result.job
    if booking := open_booking(step, result.job):
        moved = Booking(
            group=booking.group,
            work=step.planned.saved(),
            position=result.goes_on_to,
            last_run=booking.last_run,
        )
        step.rows.put(booking_key(step.head.id, result.job), moved)
    step.save(run)


def settle(step: Step, number: int, booking: Booking, *, keeps_note: bool = False) -> None:
    """No result counts for this job from now on. Its booking stays as long as the job's record does."""
    head = step.head
    head.open_jobs -= 1
    step.release_slot(booking)
    if not keeps_note:
        notes.discard(step, number, booking)
    if are_kept(step):
        step.rows.put(booking_key(head.id, number), Booking(group=booking.group))
    else:
        forget(step, number, Booking(group=booking.group))


def are_kept(step: Step) -> bool:
    """Whether a job's record outlasts its result, until the purge."""
    return step.is_first_level or step.context.settings.keep_jobs > 0


def cancel(step: Step, run: TaskRun, *, only_pinned: bool = False) -> None:
    booking = open_booking(step, run.job) if run.job else None
    if run.job and booking and (booking.pinned or not only_pinned):
        revoke(step, run.job, booking)
        run.job = None
        step.save(run)


def cancel_last_of_flow(step: Step) -> None:
    """No task run names the job that renders a flow's inputs or outputs, but it is the last one booked."""
    booking = open_booking(step, step.head.job_count) if step.head.open_jobs else None
    if booking and booking.work and not booking.work.path and not kind_of(booking.work.verb).is_lasting:
        revoke(step, step.head.job_count, booking)


def revoke(step: Step, number: int, booking: Booking) -> None:
    """Stops an open job, wherever it is."""
    step.head.open_jobs -= 1
    if booking.last_run:  # Its worker may yet begin a follower, whose idempotency key no other task must get.
        step.head.run_count, step.head.revoked_chain = max(step.head.run_count, booking.last_run), number
    forget(step, number, booking)


def forget(step: Step, number: int, booking: Booking) -> None:
    notes.discard(step, number, booking)
    step.release_slot(booking)
    step.rows.delete(booking_key(step.head.id, number))
    step.effects.append(
        Tombstone(job_id(step.head.id, number, booking.group), booking.group, is_done=booking.work is None)
    )


def open_booking(step: Step, number: int) -> Booking | None:
    booking = step.rows.get(booking_key(step.head.id, number), Booking)
    return booking if booking and booking.work else None


def booking_key(execution_id: str, number: int) -> str:
    return f"{execution_id}/j/{number}"


def page_key(execution_id: str, job: int, of: str, number: int) -> str:
    return f"{execution_id}/s/{job}/{of}/{number}"


def split_pages(value: Any) -> list[str]:
    text = exact_json.encode(value).decode()
    return [text[start : start + PAGE_CHARACTERS] for start in range(0, len(text), PAGE_CHARACTERS)]


def _asked(step: Step, run: TaskRun, argument: Any) -> Asked:
    head, context, settings = step.head, step.context, step.context.settings
    vault = Vault(settings.cipher, head.tenant)
    variables = Variables(head, step.flow, settings, vault, step.runs, run)
    step.spent += 1
    host = core_host(step.now, partial(_seed, step, run))
    return Asked(
        head.tenant,
        step.flow,
        step.task(run),
        argument,
        variables,
        vault,
        host,
        context.catalog,
        context.as_of,
        fence=fence_in(step),
    )


def fence_in(step: Step) -> Fence:
    return step.context.catalog.fence(step.head.flow_key, step.head.revision, step.context.as_of)


def _seed(step: Step, run: TaskRun) -> str:
    """Names the question by its place, so that `uuid()` gives the same however the steps are cut."""
    head, work, place = step.head, step.planned.work, step.place(run)
    if step.is_first_level:
        return f"{head.id}/{head.sequence}/{step.spent}"
    seed = f"{head.id}/{head.attempt_number}{run.path}/{run.attempt_count}/{work.verb()}"
    if isinstance(batch := work.argument(), int):
        seed += f"/{batch}"
    if place.task.kind is Kind.LOOP_UNTIL:
        seed += f"/{run.outputs}"
    return f"{seed}/{run.number}" if place.recurs else seed


def _variables_for(asked: Asked, templates: Any, *more: tuple[str, ...]) -> Any:
    paths = references(templates, Opened(asked.variables, asked.vault), asked.host)
    try:
        # A key can be a loop's value, so if a secret had to be opened to find one, all of it is sealed.
        return asked.vault.seal_packed(project(asked.variables, {*paths, *more, ("taskrun", "value")}))
    except NeedsWorker:
        raise Failure(
            "The outputs of a loop whose values are too large for a record cannot be listed"
        ) from None
    except TemplateError as error:
        raise Failure(str(error)) from None
