"""The variables `outputs` and `tasks`. They read a row only when a template reaches for it."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streams.engine.executions.places import Place, digest_in, digest_of, places_of
from streams.engine.executions.runs import Runs
from streams.engine.records.rows import Execution, TaskRun
from streams.flow.model import Flow, Kind
from streams.flow.vault import Vault


class Lookup:
    """Finds runs from the point of view of the one whose template is being rendered."""

    def __init__(self, head: Execution, flow: Flow, runs: Runs, viewer: TaskRun, vault: Vault) -> None:
        self.head = head
        self.places = places_of(flow)
        self.lists_every_run = flow.dialect == "2.0"  # There, a run without outputs has an empty map.
        self.runs = runs
        self.viewer = viewer
        self.vault = vault

    def own_iteration(self, loop_path: str) -> TaskRun | None:
        """The viewer, or its ancestor, that is directly inside this loop."""
        if not self.viewer.path.startswith(loop_path + "/"):
            return None
        segment = self.viewer.path[len(loop_path) + 1 :].partition("/")[0]
        run = self.runs.at(f"{loop_path}/{segment}")
        return run if run.value is not None else None

    def digests(self, loop: TaskRun) -> Iterator[tuple[str, str]]:
        """Yields each value, opened, with its digest."""
        if block := loop.block:
            width = len(self.places[loop.task_id].task.tasks)
            pairs = self.places[loop.task_id].task.kind is Kind.EACH_PARALLEL
            for iteration in range(block.size // width if pairs and width else block.size):
                value = self.runs.value(loop.path, block, iteration)
                yield self.vault.open(value), digest_of(value)

    def digest(self, loop: TaskRun, value: str) -> str:
        if not (loop.block and loop.block.hidden):
            return digest_of(value)
        own = self.own_iteration(loop.path)
        if own and self.vault.open(own.value) == value:
            return digest_in(own.path)
        return next((digest for each, digest in self.digests(loop) if each == value), "?:")

    def outputs(self, path: str, lineage: Sequence[Place]) -> Any:
        """The outputs at the end of the lineage, with a level for each loop on the way."""
        for depth, place in enumerate(lineage):
            if place.is_per_value:
                if (loop := self.runs.find(path)) is None:
                    raise KeyError(place.task.id)
                return _OutputsByValue(self, loop, lineage[depth:])
            path = self._own_pass(path, place) if place.task.kind is Kind.PASS else f"{path}/{place.task.id}"
        run = self.runs.find(path)
        if run is None or (run.outputs is None and not self.lists_every_run):
            raise KeyError(path)
        return {} if run.outputs is None else run.outputs

    def nearest(self, lineage: Sequence[Place]) -> TaskRun:
        """Returns the lineage's run in the viewer's own iterations, or else in the last ones that began."""
        run = self.runs.root
        for place in lineage:
            digest = ""
            if place.task.kind is Kind.PASS:
                run = self.runs.at(self._own_pass(run.path, place))
                continue
            if place.is_per_value and (own := self.own_iteration(run.path)):
                digest = digest_in(own.path)
            elif place.is_per_value and run.block and run.block.next:
                width = (
                    len(place.parent.tasks) if place.parent and place.parent.kind is Kind.EACH_PARALLEL else 1
                )
                digest = digest_of(self.runs.value(run.path, run.block, (run.block.next - 1) // width))
            if (child := self.runs.find(f"{run.path}/{digest}{place.task.id}")) is None:
                raise KeyError(place.task.id)
            run = child
        return run

    def _own_pass(self, loop_path: str, place: Place) -> str:
        """What happens in a pass is seen only from inside it."""
        if (own := self.own_iteration(loop_path)) is None:
            raise KeyError(place.task.id)
        return own.path


class _Lazy(Mapping[str, Any]):
    """A map whose keys are the candidates that turn out to have a value."""

    @abstractmethod
    def _candidates(self) -> Iterator[str]: ...

    def __iter__(self) -> Iterator[str]:
        for key in self._candidates():
            value = self.get(key)
            if value is not None and not (isinstance(value, _Lazy) and next(iter(value), None) is None):
                yield key

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _ByTask(_Lazy):
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup

    def _candidates(self) -> Iterator[str]:
        return (
            name for name, place in self._lookup.places.items() if name and place.task.kind is not Kind.PASS
        )

    def _lineage(self, task_id: str) -> tuple[Place, ...]:
        if not task_id:
            raise KeyError(task_id)
        place = self._lookup.places[task_id]
        return (*place.above, place)


class Outputs(_ByTask):
    def __getitem__(self, task_id: str) -> Any:
        lineage, lookup = self._lineage(task_id), self._lookup
        if lineage[-1].in_loop and not (lookup.lists_every_run or task_id in lookup.head.looped):
            raise KeyError(task_id)
        return lookup.outputs("", lineage)


class _ByValue(_Lazy):
    def __init__(self, lookup: Lookup, loop: TaskRun, lineage: Sequence[Place]) -> None:
        self._lookup = lookup
        self._loop = loop
        self._lineage = lineage

    def _candidates(self) -> Iterator[str]:
        return (value for value, _ in self._lookup.digests(self._loop))

    def _child(self, value: str) -> TaskRun:
        if isinstance(value, str):
            digest = self._lookup.digest(self._loop, value)
            if run := self._lookup.runs.find(f"{self._loop.path}/{digest}{self._lineage[0].task.id}"):
                return run
        raise KeyError(value)


class _OutputsByValue(_ByValue):
    def __getitem__(self, value: str) -> Any:
        return self._lookup.outputs(self._child(value).path, self._lineage[1:])


class _StatesByValue(_ByValue):
    def __getitem__(self, value: str) -> Any:
        return {"state": self._child(value).state.value}


class TaskStates(_ByTask):
    """As in Kestra, only a task's own loop adds a level here."""

    def __getitem__(self, task_id: str) -> Any:
        lineage = self._lineage(task_id)
        if not lineage[-1].is_per_value:
            return {"state": self._lookup.nearest(lineage).state.value}
        states = _StatesByValue(self._lookup, self._lookup.nearest(lineage[:-1]), lineage[-1:])
        if next(iter(states), None) is None:
            raise KeyError(task_id)
        return states
