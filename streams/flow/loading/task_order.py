"""Whether a template can find a task's outputs, judged by where the two stand in the flow."""

from collections.abc import Iterator, Sequence

from streams.flow.grammar.shapes import Node
from streams.flow.grammar.tasks import kind_of
from streams.flow.model import Kind
from streams.flow.problems import Path

_PHASES = {"errors": 1, "finally": 2, "outputs": 3, "listeners": 4, "afterExecution": 5}
_BRANCHES = ("then", "else", "cases", "defaults")
_REPEATING = (Kind.FOR_EACH, Kind.EACH_PARALLEL, Kind.LOOP_UNTIL)
_RENDERED_BEFORE_CHILDREN = ("condition", "value", "values", "runIf")


class TaskOrder:
    def __init__(self, tasks: Sequence[tuple[Path, Node]]) -> None:
        self._tasks = dict(tasks)
        self._dags: dict[Path, dict[str, Sequence[str]]] = {}  # what each task of a Dag depends on
        self._followers: dict[str, set[str]] = {}  # a task, and those that are known to come after it

    def around(self, path: Path) -> Iterator[tuple[Path, Node]]:
        """Yields the tasks that hold the path, the innermost first."""
        return ((at, self._tasks[at]) for n in range(len(path), 0, -1) if (at := path[:n]) in self._tasks)

    def is_disabled(self, path: Path) -> bool:
        return any(task.get("disabled") is True for _, task in self.around(path))

    def is_in_pass(self, reader: Path, loop: Path) -> bool:
        inside = ("tasks", "errors", "finally", "outputs", "breakWhen")
        return reader[: len(loop)] == loop and reader[len(loop)] in inside

    def obstacle(self, reader: Path, target: Path) -> tuple[str, str] | None:
        """Says why the template at `reader` cannot count on the task at `target`, and what to do."""
        if self.is_disabled(target):
            return "is disabled", "enable it, or give a fallback with `??`"
        for path, task in self.around(target[:-1]):
            if kind_of(task) is Kind.LOOP and not self.is_in_pass(reader, path):
                name = task.get("id")
                return f"is inside the Loop `{name}`, which hides it", f"add it to the `outputs` of `{name}`"
        pairs = enumerate(zip(reader, target, strict=False))
        fork = next((depth for depth, (one, other) in pairs if one != other), len(target))
        shared = list(self.around(target[:fork]))
        # An earlier round of a loop may have run it, and what stands outside the tasks has no set time.
        if any(kind_of(task) in _REPEATING and path != target for path, task in shared) or not (
            any(self.around(reader)) or reader[0] == "outputs"
        ):
            return None
        if fork == len(target):
            is_own = shared[0] == next(self.around(reader)) and kind_of(shared[0][1]) is Kind.WORKER
            is_early = is_own and reader[fork] != "retry"
            return ("is this very task, which has not ended", "name an earlier one") if is_early else None
        return self._in_the_way(reader, target, fork, shared[0][1] if shared else {})

    def _in_the_way(self, reader: Path, target: Path, fork: int, owner: Node) -> tuple[str, str] | None:
        mine, theirs, kind = reader[fork], target[fork], kind_of(owner)
        later = "runs only later", "move it up, or give a fallback with `??`"
        if isinstance(mine, int) and isinstance(theirs, int):
            word = reader[fork - 1]
            if kind is Kind.DAG and word == "tasks":
                items = owner["tasks"]
                name = items[theirs].get("task", {}).get("id")
                if not self._waits_for(reader[:fork], items, mine, name):
                    return "need not have run by then", f"add `{name}` to `dependsOn`"
                return None
            is_ordered = word != "listeners" and not (kind is Kind.PARALLEL and word == "tasks")
            return later if is_ordered and theirs > mine else None
        if reader[fork - 1 : fork] == ("cases",) or (mine in _BRANCHES and theirs in _BRANCHES):
            return "is in another branch", "give a fallback with `??`"
        if mine in _RENDERED_BEFORE_CHILDREN:
            return later
        is_block = mine in ("tasks", *_BRANCHES, *_PHASES)
        return later if is_block and _PHASES.get(str(theirs), 0) > _PHASES.get(str(mine), 0) else None

    def _waits_for(self, dag: Path, items: Sequence[Node], index: int, name: str) -> bool:
        """Whether the Dag's item depends on the task, however indirectly."""
        if dag not in self._dags:
            self._dags[dag] = {each.get("task", {}).get("id"): each.get("dependsOn", ()) for each in items}
        direct, seen = self._dags[dag], set[str]()
        nearest = set(items[index].get("dependsOn", ()))
        followers = self._followers.setdefault(name, {name})
        while nearest and nearest.isdisjoint(followers):
            seen |= nearest
            nearest = {further for each in nearest for further in direct.get(each, ())} - seen
        if nearest:
            followers.add(items[index]["task"].get("id"))
        return bool(nearest)
