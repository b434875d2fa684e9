"""What edited flows would have done with the recorded starts and task results."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from streams.engine.records.base import flow_key
from streams.engine.records.commands import Start
from streams.flow.model import Flow
from streams.flow.vault import Cipher
from streams.ops.log_replay.partition import ReplayInstallation
from streams.ops.log_replay.reading import COMMANDS, StartPoint, by_execution, scratch_store
from streams.ops.log_replay.recording import Stamped, record, stamped
from streams.ops.log_replay.trial import Trial
from streams.runtime.errors import SetupError, Unavailable
from streams.testing.differences import ABSENT, Difference, show
from streams.testing.harness import Harness
from streams.testing.offline_catalog import OfflineCatalog
from streams.testing.offline_worker import Unknown

_ALL = slice(None)
_LOOP_VALUES = re.compile(r"\[.*\]|#\d+$", re.DOTALL)
# These fields of a task have few values, so a change from one to another is a kind of its own.
_CHOICES = (["state"], ["attempts"], ["type"], ["outputs", "evaluationResult"])


class DifferenceKind(NamedTuple):
    """What makes two differences equal. Data, which differs between executions, is no part of it."""

    flow: str
    what: str


@dataclass
class Group:
    example: str  # an execution's id
    difference: Difference | None  # the example's difference; None if the rest of it is unknown
    count: int = 0  # executions


@dataclass
class Comparison:
    compared: int = 0
    different: int = 0
    unknown: int = 0
    unedited: int = 0  # executions whose flow is not given, or is unchanged
    unfinished: int = 0
    groups: dict[DifferenceKind, Group] = field(default_factory=dict)

    def count(self, flow: str, execution_id: str, found: list[Difference], unknown: str | None) -> None:
        self.compared += 1
        self.different += bool(found)
        self.unknown += bool(unknown)
        kinds: dict[str, Difference | None] = {_kind_of(each): each for each in reversed(found)}
        if unknown:
            kinds[f"the rest is unknown: {_LOOP_VALUES.sub('', unknown)}"] = None
        for what, difference in kinds.items():
            self.groups.setdefault(DifferenceKind(flow, what), Group(execution_id, difference)).count += 1

    def add(self, other: "Comparison") -> None:
        self.compared += other.compared
        self.different += other.different
        self.unknown += other.unknown
        self.unedited += other.unedited
        self.unfinished += other.unfinished
        for kind, group in other.groups.items():
            self.groups.setdefault(kind, replace(group, count=0)).count += group.count


def compare(
    installation: ReplayInstallation,
    flows: Sequence[Flow],
    tenant: str,
    start_point: StartPoint,
    progress: Callable[[int], None] = lambda _: None,
    share: slice = _ALL,
) -> Comparison:
    """Tries the flows on the recorded executions of the partitions that `share` selects."""
    with TemporaryDirectory(prefix="headrace-") as scratch:
        comparer = _Comparer(installation, flows, tenant, Path(scratch))
        for partition in range(installation.log.partitions(COMMANDS))[share]:
            with scratch_store() as store:
                for own in by_execution(installation.log, partition, start_point, store):
                    comparer.take(list(stamped(installation, own)))
                    progress(1)
        return comparer.result


class _Comparer:
    def __init__(
        self, installation: ReplayInstallation, flows: Sequence[Flow], tenant: str, scratch: Path
    ) -> None:
        self.result = Comparison()
        self._installation = installation
        self._tenant = tenant
        self._cipher = _StrictCipher(installation.settings.cipher)
        installation.settings = replace(installation.settings, cipher=self._cipher)
        catalog = OfflineCatalog(flows, installation.plugin_defaults, installation.catalog)
        self._harness = Harness(catalog, installation.settings, scratch, installation.services.files)

    def take(self, commands: list[Stamped]) -> None:
        """Compares one execution, given its commands. It is passed over if they lack its start."""
        for start, _, as_of in commands:
            if isinstance(start, Start) and start.tenant == self._tenant:
                if flow := self._edited(start, as_of):
                    self._compare(start.key, flow, commands)
                else:
                    self.result.unedited += 1
                return

    def _edited(self, start: Start, as_of: int) -> Flow | None:
        catalog, key = self._installation.catalog, flow_key(start.tenant, start.namespace, start.flow_id)
        ran = catalog.revision(key, start.revision, as_of) if start.revision else catalog.latest(key, as_of)
        flow = self._harness.catalog.names.get(f"{start.namespace}.{start.flow_id}")
        return flow if ran and flow and (ran.source, ran.dialect) != (flow.source, flow.dialect) else None

    def _compare(self, execution_id: str, flow: Flow, commands: list[Stamped]) -> None:
        result, found, unknown = self.result, list[Difference](), None
        try:
            recording = record(self._installation, commands)
            if recording is None or recording.head is None:  # The start was refused, or is not admitted yet.
                return
            if not recording.head.is_over:
                result.unfinished += 1
                return
            then = self._installation.catalog.settings(recording.head.catalog) or self._installation.settings
            harness = replace(self._harness, settings=replace(then, cipher=self._cipher))
            found, unknown = Trial(self._installation.catalog, harness, recording).run(flow)
        except (SetupError, Unavailable):
            raise
        except Exception as error:  # One execution must not cost the answer for all the others.
            unknown = str(error) if isinstance(error, Unknown) else f"it cannot be replayed: {error!r}"
        result.count(f"{flow.namespace}.{flow.id}", execution_id, found, unknown)


class _StrictCipher:
    """Raises Unknown for a missing key, which the rules would take for a failed template and go on."""

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def encrypt(self, text: str, context: str) -> str:
        return self._or_unknown(self._cipher.encrypt, text, context)

    def decrypt(self, token: str, context: str) -> str:
        return self._or_unknown(self._cipher.decrypt, token, context)

    def _or_unknown(self, operation: Callable[[str, str], str], text: str, context: str) -> str:
        try:
            return operation(text, context)
        except ValueError as error:
            raise Unknown(str(error)) from None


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
