"""What edited flows would have done with the recorded starts and task results.

An execution's records are held until its first purge shows that it is over, so memory grows with the
executions that are live at once, and not with the log.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from streams.engine.effects import Cipher
from streams.engine.questions.asking import Failure
from streams.engine.records.commands import Forget, Purge, Start
from streams.engine.records.jobs import Job
from streams.engine.records.rows import TaskRun
from streams.flow.model import Flow, Kind
from streams.replay.partition import Past
from streams.replay.reading import COMMANDS, Beginning, batches, end_of, is_a, key_of
from streams.replay.recording import Recording, record
from streams.runtime.errors import SetupError, Unavailable, Unreadable
from streams.runtime.log import Record
from streams.testing.differences import ABSENT, Difference, differences, show
from streams.testing.offline import OfflineWorker, Unknown
from streams.testing.sandbox import Sandbox, Setting
from streams.testing.shelf import Shelf
from streams.testing.stubs import is_same_work
from streams.testing.trace import Outcome

_LOOP_VALUES = re.compile(r"\[.*\]|#\d+$", re.DOTALL)
_CHOICES = (
    ["state"],
    ["attempts"],
    ["type"],
    ["outputs", "evaluationResult"],
)  # of a task; they have few values


class Kinship(NamedTuple):
    """What makes two differences equal. Data differs from one execution to the next, so it is no part of it."""

    flow: str
    what: str


@dataclass
class Group:
    example: str  # an execution's id
    difference: Difference | None  # in that execution; None for an unknown rest
    count: int = 0  # of executions


@dataclass
class Comparison:
    compared: int = 0
    different: int = 0
    unknown: int = 0
    unedited: int = 0  # their flow is not among those given, or is the same
    unfinished: int = 0
    groups: dict[Kinship, Group] = field(default_factory=dict)


def compare(
    past: Past,
    flows: Sequence[Flow],
    tenant: str,
    beginning: Beginning,
    progress: Callable[[int], None] = lambda _: None,
) -> Comparison:
    with TemporaryDirectory(prefix="headrace-") as scratch:
        comparer = _Comparer(past, flows, tenant, Path(scratch))
        for partition in range(past.log.partitions(COMMANDS)):
            start, end = (
                beginning.offset(past.log, COMMANDS, partition),
                end_of(past.log, COMMANDS, partition),
            )
            for batch in batches(past.log, COMMANDS, partition, start, end):
                before = comparer.result.compared + comparer.result.unedited
                comparer.read(batch)
                progress(comparer.result.compared + comparer.result.unedited - before)
            comparer.finish()
        return comparer.result


class _Comparer:
    def __init__(self, past: Past, flows: Sequence[Flow], tenant: str, scratch: Path) -> None:
        self.result = Comparison()
        self._past = past
        self._tenant = tenant
        self._live: dict[bytes | None, list[Record]] = {}
        past.settings = replace(past.settings, cipher=_Insisting(past.settings.cipher))
        shelf = Shelf(flows, past.plugin_defaults, past.catalog)
        self._setting = Setting(shelf, past.settings, scratch, past.services.files)

    def read(self, batch: list[Record]) -> None:
        for each in batch:
            if (held := self._live.get(each.key)) is None:
                if is_a(each, Start) and self._is_edited(each):
                    self._live[each.key] = [each]
            elif not is_a(each, Purge) and not is_a(each, Forget):
                held.append(each)
            elif self._compare(held) or is_a(each, Forget):
                del self._live[each.key]

    def finish(self) -> None:
        self.result.unfinished += sum(not self._compare(held) for held in self._live.values())
        self._live.clear()

    def _is_edited(self, first: Record) -> bool:
        try:
            start, as_of = self._past.codec.decode(first), self._past.mirror.reach_stamp(first)
        except Unreadable:
            return False
        if as_of is None or start.tenant != self._tenant:
            return False
        catalog, key = self._past.catalog, f"{start.tenant}:{start.namespace}:{start.flow_id}"
        ran = catalog.revision(key, start.revision, as_of) if start.revision else catalog.latest(key, as_of)
        edited = self._setting.shelf.names.get(f"{start.namespace}.{start.flow_id}")
        is_edited = bool(ran and edited and ran.source != edited.source)
        self.result.unedited += not is_edited
        return is_edited

    def _compare(self, held: list[Record]) -> bool:
        """False if the execution is not over."""
        start = self._past.codec.decode(held[0])
        name, found, unknown = f"{start.namespace}.{start.flow_id}", list[Difference](), None
        try:
            recording = record(self._past, held)
            if recording is None or recording.head is None:  # it was turned away, or is not admitted yet
                return True
            if not recording.head.is_over:
                return False
            found, unknown = _Trial(self._past, self._setting, recording).run(self._setting.shelf.names[name])
        except (SetupError, Unavailable):
            raise
        except Exception as error:  # one execution must not cost the answer for all the others
            unknown = str(error) if isinstance(error, Unknown) else f"it cannot be replayed: {error!r}"
        result = self.result
        result.compared += 1
        result.different += bool(found)
        result.unknown += bool(unknown)
        kinds: dict[str, Difference | None] = {_kind_of(each): each for each in reversed(found)}
        if unknown:
            kinds[f"the rest is unknown: {_LOOP_VALUES.sub('', unknown)}"] = None
        for what, difference in kinds.items():
            result.groups.setdefault(Kinship(name, what), Group(key_of(held[0]), difference)).count += 1
        return True


class _Trial:
    """One recorded execution, on the edited flow."""

    def __init__(self, past: Past, setting: Setting, recording: Recording) -> None:
        self._past = past
        self._setting = setting
        self._original = recording.trace
        self._start = recording.start
        self._case = recording.case("")

    def run(self, flow: Flow) -> tuple[list[Difference], str | None]:
        """The differences and, if it could not be taken to its end, why not."""
        sandbox, unknown = Sandbox(self._setting, flow, self._case, self._original), None
        try:
            sandbox.run()
        except Unknown as error:
            unknown = str(error)
        head = sandbox.trace.heads.get(self._start.key)
        if unknown is None and sandbox.stubs.unanswered and not (head and head.is_over):
            unknown = f"the task `{sandbox.stubs.unanswered[-1]}` has no recorded result"
        was, now = self._original.outcome(), sandbox.trace.outcome()
        if unknown:
            was, now = self._as_far_as_known(was, now, sandbox, flow)
        found = [] if was == now else list(map(_briefly, differences(was, now)))
        return [*found, *self._properties(sandbox)], unknown

    def _as_far_as_known(
        self, was: Outcome, now: Outcome, sandbox: Sandbox, flow: Flow
    ) -> tuple[Outcome, Outcome]:
        """The task runs that are new, the branches that were chosen, and the runs that have ended as often."""
        before, runs = self._original.runs(self._start.key), sandbox.trace.runs(self._start.key)
        then, since = {}, {}
        for name, run in runs.items():
            if name not in before:
                since[name] = now["tasks"][name]
            elif _is_same_try(before[name], run):
                chose = run.outputs and flow.task(run.task_id).kind in (Kind.IF, Kind.SWITCH)
                fields = now["tasks"][name] if run.is_final else ["outputs"] if chose else []
                then[name] = {each: was["tasks"][name].get(each) for each in fields}
                since[name] = {each: now["tasks"][name][each] for each in fields}
        return {"tasks": then}, {"tasks": since}

    def _properties(self, sandbox: Sandbox) -> Iterator[Difference]:
        for name, job in sandbox.trace.jobs.items():
            if (original := self._original.jobs.get(name)) and not is_same_work(job, original):
                setting, home = self._setting, (job.tenant, job.namespace)
                worker = OfflineWorker(
                    self._case, home, self._past.catalog, setting.settings, setting.scratch, setting.recorded
                )
                was, now = _rendered(worker.render, original), _rendered(sandbox.stubs.rendered, job)
                yield from differences(was, now, ("tasks", name, "properties"))


class _Insisting:
    """To the rules a missing key is a failed template, and the execution would seem to have gone that way."""

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def encrypt(self, text: str, context: str) -> str:
        return self._insist(self._cipher.encrypt, text, context)

    def decrypt(self, token: str, context: str) -> str:
        return self._insist(self._cipher.decrypt, token, context)

    def _insist(self, operation: Callable[[str, str], str], text: str, context: str) -> str:
        try:
            return operation(text, context)
        except ValueError as error:
            raise Unknown(str(error)) from None


def _rendered(render: Callable[[Job], Any], job: Job) -> Any:
    try:
        return render(job).properties
    except (Failure, Unknown):
        return job.properties


def _is_same_try(before: TaskRun, run: TaskRun) -> bool:
    """The recording has only the last pass of a LoopUntil, and the last attempt after a restart."""
    return (before.history[0].at, before.attempt_count) == (run.history[0].at, run.attempt_count)


def _briefly(difference: Difference) -> Difference:
    path, was, now = difference
    if path == ("started",):
        return Difference(path, [each["flow"] for each in was], [each["flow"] for each in now])
    if len(path) == 2 and path[0] == "tasks":
        return Difference(path, *(each if each is ABSENT else each["state"] for each in (was, now)))
    return difference


def _kind_of(difference: Difference) -> str:
    path, was, now = difference
    steps = [str(step) for step in path if not isinstance(step, int)]
    if steps[0] == "tasks":
        steps[:2] = [f"task {_LOOP_VALUES.sub('', steps[1])}"]
        if len(steps) == 1:
            return f"{steps[0]} would {'have run' if was is ABSENT else 'not have run'}"
    where = " ".join(steps[:3])
    is_choice = steps[1:] in _CHOICES or steps == ["state"]
    return f"{where}: {show(was)} → {show(now)}".replace('"', "") if is_choice else where
