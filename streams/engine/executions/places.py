"""Where a task stands in its flow, and the paths of its runs.

A run's path is its parent's, a slash, and its task's id. Directly inside a loop the id has a digest
of the value in front: `/each/3fa9c2:download`. A Loop's pass has its index there.
So any run is found without an index.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from weakref import WeakKeyDictionary

from streams.engine.records.rows import Phase
from streams.flow.model import Flow, Kind, Retry, Task

LOOPS = (Kind.FOR_EACH, Kind.EACH_PARALLEL)
FLOWABLES = (
    *LOOPS,
    Kind.LOOP,
    Kind.PASS,
    Kind.SEQUENTIAL,
    Kind.ALLOW_FAILURE,
    Kind.PARALLEL,
    Kind.DAG,
    Kind.IF,
    Kind.SWITCH,
    Kind.LOOP_UNTIL,
    Kind.PAUSE,
    Kind.WORKING_DIRECTORY,
)
_SERIAL = (Kind.SEQUENTIAL, Kind.ALLOW_FAILURE, Kind.IF, Kind.SWITCH, Kind.FOR_EACH, Kind.LOOP, Kind.PASS)


@dataclass(frozen=True, slots=True)
class Place:
    task: Task
    parent: Task | None  # None for the flow itself, and for an `onPause`, which nothing waits for.
    phase: Phase
    index: int  # Its position in its parent's list for that phase.
    above: tuple["Place", ...]  # Its ancestors, outermost first, without the flow.
    is_per_value: bool
    in_loop: bool
    in_pass: bool  # It is a Loop's pass, or inside one.
    recurs: bool  # One run after another may have its path, as in a LoopUntil or a handler.
    is_serial: bool  # Unless a loop above it runs values at once, nothing else runs while it does.
    retry: Retry | None  # Its own policy, or the nearest above it.
    dependents: list[str] = field(default_factory=list)  # In a Dag, the tasks that wait for it.

    @property
    def is_judged(self) -> bool:
        """Whether it is a pass with something to render once its tasks have ended."""
        return self.task.kind is Kind.PASS and bool(self.task.outputs or self.task.properties)

    @property
    def in_handler(self) -> bool:
        return any(each.phase is not Phase.MAIN or each.parent is None for each in (*self.above, self))


Places = Mapping[str, Place]


_KNOWN: WeakKeyDictionary[Flow, Places] = WeakKeyDictionary()


def places_of(flow: Flow) -> Places:
    if (places := _KNOWN.get(flow)) is None:
        places = _KNOWN[flow] = _find_places(flow)
    return places


def _find_places(flow: Flow) -> Places:
    root = Place(
        flow.root,
        None,
        Phase.MAIN,
        0,
        (),
        False,
        False,
        False,
        False,
        not _has_watchers(flow),
        flow.root.retry,
    )
    places = {"": root}

    def visit(tasks: Iterable[Task], parent: Place, phase: Phase, *, awaited: bool = True) -> None:
        above = () if parent is root else (*parent.above, parent)
        is_per_value = phase is Phase.MAIN and parent.task.kind in LOOPS
        recurs = parent.recurs or phase is not Phase.MAIN or parent.task.kind is Kind.LOOP_UNTIL
        is_serial = parent.is_serial and phase is Phase.MAIN and parent.task.kind in _SERIAL
        for index, task in enumerate(tasks):
            owner = parent.task if awaited else None
            in_loop, retry = is_per_value or parent.in_loop, task.retry or parent.retry
            in_pass = parent.in_pass or task.kind is Kind.PASS
            places[task.id] = Place(
                task, owner, phase, index, above, is_per_value, in_loop, in_pass, recurs, is_serial, retry
            )
            visit_children(places[task.id])

    def visit_children(place: Place) -> None:
        task = place.task
        for tasks in (task.tasks, *task.cases.values()):
            visit(tasks, place, Phase.MAIN)
        visit(task.errors, place, Phase.ERRORS)
        visit(task.finally_, place, Phase.FINALLY)
        if task.on_pause:
            visit([task.on_pause], root, Phase.MAIN, awaited=False)

    visit_children(root)
    visit(
        [*(task for each in flow.listeners for task in each.tasks), *flow.after_execution], root, Phase.AFTER
    )
    for place in places.values():
        for need in set(place.task.depends_on) & places.keys():
            places[need].dependents.append(place.task.id)
    return places


def _has_watchers(flow: Flow) -> bool:
    """An SLA's assertion is tested after each task, and an `onPause` runs beside the others."""

    def has_hook(task: Task) -> bool:
        return task.on_pause is not None or any(map(has_hook, task.children()))

    return has_hook(flow.root) or any(each.assertion for each in flow.sla)


def digest_of(value: str) -> str:
    return blake2b(value.encode(errors="replace"), digest_size=10).hexdigest() + ":"


def pass_path(loop_path: str, index: int, pass_id: str) -> str:
    return f"{loop_path}/{index}:{pass_id}"


def parent_path(path: str) -> str:
    return path.rpartition("/")[0]


def digest_in(path: str) -> str:
    """Returns the digest in the last part of the path, which has one if its run is directly inside a loop."""
    digest, colon, _ = path.rpartition("/")[2].rpartition(":")
    return digest + colon
