"""Makes a test case of one execution's commands. Export and the comparison both start from it.

The commands go through the rules once more, with the flow that they ran. That shows which task each
result was for, so the result becomes that task's stub. The timeline keeps the order of everything.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from streams import exact_json
from streams.engine.context import RuleContext
from streams.engine.effects import CancelTimer, Effect, Journaled, SetTimer, Tombstone
from streams.engine.executions import commands as executor
from streams.engine.executions.lifecycle.controls import has_plain_limit
from streams.engine.ids import task_run_number
from streams.engine.records import commands
from streams.engine.records.base import flow_key
from streams.engine.records.commands import ChildEnded, Command, JobEnded, Restart, Start
from streams.engine.records.gates import FillPlace, RequestSlot
from streams.engine.records.jobs import Job, parse_job_id
from streams.engine.records.mailboxes import EventVerdict, KeyVerdict
from streams.engine.records.rows import ENTRIES, Execution, Gate, Link, Marker, Stage, link_key
from streams.engine.records.states import State
from streams.engine.times import iso_date, iso_duration
from streams.installation import Installation
from streams.runtime.codec import encode_json
from streams.runtime.errors import Unreadable
from streams.runtime.log import Record
from streams.testing.cases import Action, Case, Event, Stub, Verb, command_of
from streams.testing.offline_engine import START, action_name
from streams.testing.offline_worker import Unknown, digest_of
from streams.testing.trace import Trace, Wait

_ACTIONS = {getattr(commands, command_of(verb)): verb for verb in get_args(Verb)}
# These commands come from other executions and agents, so a test is given them unchanged.
_VERBATIM = (
    commands.SlotVerdict,
    commands.Copy,
    commands.Adopt,
    commands.Replay,
    ChildEnded,
    EventVerdict,
    KeyVerdict,
)
_NOT_IN_REPORT = ("job", "position", "value")
_NOT_IN_START = {
    "type",
    "executionId",
    "namespace",
    "flowId",
    "inputs",
    "labels",
    "request",
    "locks",
    "hasPlace",
    "trace",
}


class Stamped(NamedTuple):
    command: Command
    time: int
    as_of: int


@dataclass
class _Awaited:
    wait: Wait
    since: int
    stub: Stub


class _Booked(NamedTuple):
    """A timer or a next step."""

    name: str
    due: int
    timer: CancelTimer | None = None  # the effect that would cancel it


class Recording:
    def __init__(self, installation: Installation, start: Start, at: int) -> None:
        self.start = start
        self.trace = Trace(installation.catalog, start.key, start.flow_id)
        self._installation = installation
        self._began = self._now = at
        self._fields = {
            key: each for key, each in exact_json.to_builtins(start).items() if key not in _NOT_IN_START
        }
        self._stubs: dict[str, list[Stub]] = {}
        self._actions: list[Action] = []
        self._timeline: list[Event] = []
        self._awaited: dict[int | str, _Awaited] = {}  # by a job's number or a link's name
        self._booked: dict[bytes, _Booked] = {}  # by the command that it will send
        self._is_limited = self._has_running_limit = False

    @property
    def head(self) -> Execution | None:
        """The execution's head, or None until it has been admitted."""
        return self.trace.heads.get(self.start.key)

    def case(self, name: str) -> Case:
        start, head = self.start, self.head
        # Timers and steps that never ran come last, in the order in which they were due.
        never = sorted((max(due, self._now) - self._began, name) for name, due, _ in self._booked.values())
        if trigger := self._fields.get("trigger"):
            trigger.pop("variables", None)
        return Case(
            name=name,
            now=iso_date(self._began),
            execution_id=start.key,
            inputs=start.inputs,
            labels=start.labels,
            trigger=start.trigger.variables if start.trigger else None,
            stubs={subject: stubs for subject, stubs in self._stubs.items() if stubs},
            actions=self._actions,
            follow=False,
            start=self._fields | {"revision": head and head.revision},
            timeline=[*self._timeline, *(Event(at=at, of=name) for at, name in never)],
        )

    def apply(self, command: Command, time: int, as_of: int) -> None:
        installation, rows = self._installation, self.trace.rows
        self._now = max(self._now, time)
        before = rows.get(command.key, Execution)
        is_live = isinstance(before, Execution) and before.stage not in (Stage.PURGING, Stage.REVIVING)
        self._note_limit(max(as_of, before.catalog) if before and is_live else as_of)
        # Classify the command first: the rules change both it and the rows that say what it is for.
        given = _fields_of(command) if isinstance(command, (*_VERBATIM, commands.Recover)) else None
        is_result = isinstance(command, ChildEnded) and self._is_result(command)
        action = self._action(command) if is_live and type(command) in _ACTIONS else None
        context = RuleContext(
            rows, time, installation.catalog, as_of, installation.settings, shows_followers=True
        )
        effects = [each for each in executor.apply(context, command) if not _is_triggered(each)]
        if command is not self.start and (isinstance(command, commands.Purge) or not is_live):
            return  # A test purges nothing, so it never has to revive an execution.
        if command is self.start:
            self._add_event(START)
        elif action and any(type(each) is Journaled for each in effects):
            self._add_event(action_name(len(self._actions)))
            self._actions.append(action)
        elif is_result or hasattr(command, "job"):
            if is_result or effects:
                self._note_progress(command)
        elif self._booked and (booked := self._booked.pop(encode_json(command), None)):
            self._add_event(booked.name)
        elif given and "lane" not in given:
            self._add_event(None, given)
        for effect, wait in self.trace.watch(effects, self._now):
            self._note_effect(effect, wait)

    def _add_event(self, name: str | None, command: dict[str, Any] | None = None) -> None:
        self._timeline.append(Event(at=self._now - self._began, of=name, command=command))

    def _note_limit(self, as_of: int) -> None:
        start, catalog = self.start, self._installation.catalog
        key, head = flow_key(start.tenant, start.namespace, start.flow_id), self.head
        own = catalog.revision(key, head.revision if head else start.revision or 0, as_of) or catalog.latest(
            key, as_of
        )
        is_keyed = bool(own and "concurrency" in catalog.compile(own).keys)
        context = RuleContext(self.trace.rows, self._now, catalog, as_of, self._installation.settings)
        self._has_running_limit = context.settings.running_limit > 0
        if (limited := has_plain_limit(context, key, is_keyed=is_keyed)) != self._is_limited:
            self._is_limited = limited
            self._timeline.append(Event(at=self._now - self._began, limited=limited))

    def _action(self, command: Command) -> Action:
        fields: dict[str, Any] = {
            name: getattr(command, name, None) for name in ("inputs", "state", "labels", "actor")
        }
        if isinstance(command, commands.ChangeTaskState | commands.Resume) and command.task_run_id:
            number, runs = task_run_number(command.key, command.task_run_id), self.trace.runs(command.key)
            fields["task"] = next((name for name, run in runs.items() if run.number == number), command.key)
        action = Action(do=_ACTIONS[type(command)], at=iso_duration(self._now - self._began), **fields)
        if isinstance(command, commands.Resume):
            action.groups = command.groups or None
        if isinstance(command, commands.Kill) and not command.cascade:
            action.cascade = False
        return action

    def _is_result(self, ended: ChildEnded) -> bool:
        link = self.trace.rows.get(link_key(ended.key, ended.link), Link)
        is_last = ended.state is not None and not (ended.state is State.RETRIED and ended.successor)
        return is_last and ended.link in self._awaited and link is not None and link.child == ended.child

    def _note_progress(self, report: Any) -> None:
        key = report.link if isinstance(report, ChildEnded) else report.job
        if (awaited := self._awaited.get(key)) is None:
            return
        wait, stub = awaited.wait, awaited.stub
        if isinstance(report, commands.JobStarted | commands.JobNote | commands.JobLost):
            fields = _fields_of(report).items()
            self._add_event(wait.name, {name: each for name, each in fields if name not in _NOT_IN_REPORT})
            if isinstance(report, commands.JobLost):
                del self._awaited[key]
                self._stubs[wait.subject] = [each for each in self._stubs[wait.subject] if each is not stub]
        elif isinstance(report, JobEnded | ChildEnded):
            del self._awaited[key]
            self._add_event(wait.name)
            result = report if isinstance(report, JobEnded) else report.handover
            stub.state = str(report.state)  # type: ignore[assignment]
            stub.error = result.error if result else None
            stub.outputs = (
                report.value if isinstance(report, JobEnded) else (report.handover or report).outputs
            )
            stub.takes = iso_duration(self._now - awaited.since) if self._now > awaited.since else None

    def _note_effect(self, effect: Effect, wait: Wait | None) -> None:
        if wait is None:
            if isinstance(effect, Tombstone):
                self._awaited.pop(parse_job_id(effect.key)[1], None)
            elif isinstance(effect, CancelTimer):
                self._cancel(effect)
            elif self._has_running_limit and _gate_of(effect) in (*ENTRIES, Gate.INSTALLATION):
                self._timeline.append(Event(at=self._now - self._began, gated=True))
        elif isinstance(effect, SetTimer):
            self._booked[encode_json(effect.command)] = _Booked(
                wait.name, effect.due, CancelTimer(*effect[:2])
            )
        elif isinstance(effect, commands.Continue):
            self._booked[encode_json(effect)] = _Booked(wait.name, self._now)
        elif isinstance(effect, Job) and effect.question != "match":  # A match is for another flow's trigger.
            installation = self._installation
            digest = effect.question and digest_of(effect, installation.catalog, installation.settings)
            self._await(effect.number, wait, digest)
        elif isinstance(effect, Start | Restart) and effect.caller:
            self._await(effect.caller.link, wait, None)

    def _cancel(self, cancelled: CancelTimer) -> None:
        """A timer that was due, but came too late to count, must come too late in a test as well."""
        for key, booked in list(self._booked.items()):
            if booked.timer == cancelled:
                del self._booked[key]
                if booked.due <= self._now:
                    self._add_event(booked.name)

    def _await(self, key: int | str, wait: Wait, digest: str | None) -> None:
        stub = Stub(state="RUNNING", asked=digest)
        self._stubs.setdefault(wait.subject, []).append(stub)
        self._awaited[key] = _Awaited(wait, self._now, stub)


def stamped(installation: Installation, records: Iterable[Record]) -> Iterator[Stamped]:
    """Decodes the stamped records. One without a stamp was sent round again, and counts when it returns."""
    for each in records:
        if (as_of := installation.mirror.await_stamp(each)) is not None:
            with suppress(Unreadable):
                yield Stamped(installation.codec.decode(each), each.time, as_of)


def record(
    installation: Installation, own: Iterable[Stamped], stops: Callable[[Execution], bool] = lambda _: False
) -> Recording | None:
    """Records one execution's commands until `stops` accepts its head. Returns None without a start."""
    recording = None
    for command, time, as_of in _relevant(own):
        if isinstance(command, commands.SkipApplied):
            raise Unknown("the skip list ended it")
        if isinstance(command, Start) and (recording is None or _is_gone(recording)):
            recording = Recording(installation, command, time)
        if recording:
            revision = recording.head and recording.head.revision
            recording.apply(command, time, as_of)
            if (head := recording.head) and revision and head.revision != revision:
                raise Unknown("it has been migrated, so no one revision has run it")
            if head and head.held_at is not None and head.stage is Stage.ACTIVE:
                raise Unknown("a hold has stopped it on its way")
            if head and stops(head):
                break
    return recording


def _relevant(own: Iterable[Stamped]) -> Iterator[Stamped]:
    """Drops the commands that change no execution, and any cleanup that no other command follows."""
    cleanups = []
    for each in own:
        if isinstance(each.command, commands.Purge | commands.Forget):
            cleanups.append(each)
        elif not isinstance(
            each.command, commands.Describe | commands.CheckPlace | commands.Unpark | commands.Sweep
        ):
            yield from (*cleanups, each)
            cleanups.clear()


def _gate_of(effect: Effect) -> Gate | None:
    request = effect.request if isinstance(effect, FillPlace) else effect
    return request.gate if isinstance(request, RequestSlot) else None


def _is_triggered(effect: Effect) -> bool:
    """Whether another flow's trigger made this start, which is no doing of the recorded flow's."""
    return type(effect) is Start and effect.inputs_are == "untyped"


def _is_gone(recording: Recording) -> bool:
    """Whether the recorded execution's id is free to be used again."""
    return recording.trace.rows.get(recording.start.key, Marker) is None


def _fields_of(command: Command) -> dict[str, Any]:
    fields = exact_json.to_builtins(command)
    return {
        name: each
        for name, each in fields.items()
        if name not in ("executionId", "tenant", "request", "claim")
    }
