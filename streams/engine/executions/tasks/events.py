"""WaitForEvent, SendEvent and Emit. A wait's event and its timeout both come from its mailbox."""

from typing import Any

from msgspec.structs import replace

from streams.engine.effects import Refused
from streams.engine.executions import jobs
from streams.engine.executions.step import Step
from streams.engine.executions.tasks.attempts import end_attempt
from streams.engine.executions.tasks.runnables import Dispatch
from streams.engine.executions.work import Work
from streams.engine.questions import about_events
from streams.engine.questions.asking import Failure
from streams.engine.records.jobs import EMIT
from streams.engine.records.mailboxes import AwaitEvent, EventVerdict, mailbox_name, rendered_event
from streams.engine.records.rows import Awaiting, Stage, TaskRun
from streams.engine.records.states import State
from streams.engine.times import iso_date, iso_duration
from streams.flow.grammar.events import ENCODE_RECORD, needs_registry
from streams.flow.masking import MASK
from streams.flow.vault import is_hidden


class Await(Work, tag="await"):
    def do(self, step: Step, run: TaskRun) -> None:
        head, answer = step.head, jobs.ask(step, run, about_events.wait)
        run.awaits = wait = Awaiting(
            mailbox=mailbox_name(head.tenant, head.namespace, answer["name"], answer["digest"]),
            claim=f"{head.epoch}-{run.number}-{run.attempt_count}",
            name=answer["name"],
            key=answer["key"],
        )
        if answer["timeout"] is not None:
            run.timeout, wait.due = answer["timeout"], step.now + answer["timeout"]
        step.save(run)
        step.effects.append(
            AwaitEvent(flow=wait.mailbox, execution_id=head.id, claim=wait.claim, path=run.path, due=wait.due)
        )


def on_verdict(step: Step, verdict: EventVerdict) -> None:
    """If this refuses an event, that goes back to its mailbox."""
    run = step.runs.find(verdict.path)
    wait = run and run.awaits
    is_ending = step.head.stage is Stage.STOPPING or step.head.is_given_up
    if not (run and wait) or verdict.claim not in (None, wait.claim) or is_ending:
        raise Refused("conflict", "The wait has ended")
    run.awaits = None
    if event := verdict.event:
        outputs = {"body": step.charge(event.body), "eventId": event.event_id, "date": iso_date(event.at)}
        end_attempt(step, run, State.SUCCESS, outputs)
    else:
        awaited = f"`{wait.name}` with the key `{MASK if is_hidden(wait.key) else wait.key}`"
        end_attempt(
            step, run, State.FAILED, error=f"No event {awaited} came within {iso_duration(run.timeout)}"
        )


class Send(Work, tag="send"):
    def do(self, step: Step, run: TaskRun) -> None:
        step.effects.append(rendered_event(step.head.tenant, jobs.ask(step, run, about_events.event)))
        end_attempt(step, run, State.SUCCESS)


class Encode(Work, tag="encode"):
    """Has a worker encode an Emit's record, if that takes a schema registry."""

    def do(self, step: Step, run: TaskRun) -> None:
        if result := step.result:
            if result.state is State.FAILED:
                raise Failure(result.error)
            step.next(Emit(result.value), run)
        elif needs_registry(step.task(run).properties):
            run.worker_group = step.task(run).worker_group
            jobs.book(step, run, jobs.task_job(step, run, ENCODE_RECORD, None))
        else:
            step.next(Emit(), run)


class Emit(Work, tag="emit"):
    """Books a job that the executor itself does, in this step's transaction.

    Whether Kafka takes the record is not for a rule to know, so that comes back as the job's result.
    """

    encoded: Any = None

    def do(self, step: Step, run: TaskRun) -> None:
        answer = jobs.ask(step, run, about_events.record, self.encoded)
        if not step.context.settings.may_write(step.head.tenant, answer["topic"]):
            raise Failure(
                f"The tenant `{step.head.tenant}` may not write to the topic `{answer['topic']}`. "
                "An admin names its topics under `writableTopics` in the configuration"
            )
        job = jobs.new_job(step, run, None)
        job.plugin, job.argument = EMIT, answer
        step.planned = replace(step.planned, work=Dispatch())
        jobs.book(step, run, job)
