"""Warns of templates that name what the flow does not have, or not yet. Kestra finds these only in a run."""

from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from itertools import islice

from streams import pebble
from streams.flow.grammar.inputs import leaves
from streams.flow.grammar.shapes import Node
from streams.flow.grammar.tasks import GENERATED_SUFFIXES, kind_of
from streams.flow.limits import MAX_ERRORS
from streams.flow.loading.checker import texts
from streams.flow.loading.cross_checks import is_for_each_item
from streams.flow.loading.task_order import TaskOrder
from streams.flow.model import Kind
from streams.flow.problems import Finding, Path, did_you_mean
from streams.pebble.mentions import BadCall, Read, mentions

_NOT_RENDERED = ("description", "displayName", "extend")
_SINGULARS = {"input": "inputs", "output": "outputs", "var": "vars", "variables": "vars"}
_ROOTS = ("trigger", "execution", "taskrun", "inputs", "outputs")  # A slip in a shorter name may be a word.
_ITEM_PARTS = ("value", "index", "key", "parent", "parents")
_COMPARISONS_MAX = 50_000  # It bounds the search for the nearest names in a huge flow.

Complaint = tuple[str, str]  # a message, and the way out


def mistakes(flow: Node, tasks: Sequence[tuple[Path, Node]], dialect: pebble.Dialect) -> Iterator[Finding]:
    return islice(_Names(flow, tasks).findings(dialect), MAX_ERRORS)


class _Names:
    def __init__(self, flow: Node, tasks: Sequence[tuple[Path, Node]]) -> None:
        self._flow = flow
        self._comparisons = 0
        self._order = TaskOrder(tasks)
        self._inputs = [each["id"] for _, each in leaves(flow.get("inputs", ())) if "id" in each]
        self._paths = {
            task["id"] + suffix: path
            for path, task in tasks
            if "id" in task
            for suffix in ("", *GENERATED_SUFFIXES * is_for_each_item(task))
        }
        # A plugin's task may hold tasks of its own.
        plugins = (task for _, task in tasks if kind_of(task) is Kind.WORKER)
        self._nested = {
            text for task in plugins for path, text in texts(task, ()) if path[1:][-1:] == ("id",)
        }
        self._sets_variables = any(kind_of(task) is Kind.SET_VARIABLES for _, task in tasks)

    def findings(self, dialect: pebble.Dialect) -> Iterator[Finding]:
        found = [
            (path, each)
            for path, text in texts(self._flow, ())
            if pebble.is_template(text)
            and not any(step in _NOT_RENDERED for step in path)
            and not self._order.is_disabled(path)
            for each in mentions(text, dialect)
        ]
        # A test of a name in one template, such as a `runIf`, may be what protects the others.
        guarded = {each.steps[:2] for _, each in found if isinstance(each, Read) and each.is_guarded}
        said = set()
        for path, each in found:
            if isinstance(each, BadCall):
                complaint: Complaint | None = each.message, ""
            else:
                complaint = self._judge(path, each.steps, is_guarded=each.steps[:2] in guarded)
            if complaint and (path, complaint) not in said:
                said.add((path, complaint))
                yield Finding(path, *complaint, "reference", "warning", text_line=each.line)

    def _judge(self, path: Path, steps: Sequence[str], *, is_guarded: bool) -> Complaint | None:
        root, *keys = steps
        task = next(self._order.around(path), None)
        is_a_childs = task and kind_of(task[1]) is Kind.SUBFLOW and path[len(task[0])] == "outputs"
        if (
            keys
            and root not in _ROOTS
            and (meant := _SINGULARS.get(root) or "".join(get_close_matches(root, _ROOTS, 1, 0.85)))
        ):
            return f"there is no variable `{root}`", f"did you mean `{meant}`?"
        if not keys or path[0] == "triggers" or is_a_childs:  # These may see another flow's execution.
            return None
        if (
            root == "item"
            and keys[0] in _ITEM_PARTS
            and task
            and not is_guarded
            and not self._is_in_loop(path)
        ):
            return "`item` exists only inside a Loop", "a ForEach's value is `taskrun.value`"
        if root == "inputs" and not any(_overlap(each, keys) for each in self._inputs):
            length = 1 + any(each.startswith(f"{keys[0]}.") for each in self._inputs)
            return self._lacks("input", ".".join(keys[:length]), self._inputs, is_guarded=is_guarded)
        variables = self._flow.get("variables", {})
        if root == "vars" and keys[0] not in variables and not self._sets_variables:
            return self._lacks("variable", keys[0], variables, is_guarded=is_guarded)
        if root not in ("outputs", "tasks") or keys[0] in self._nested:
            return None
        if (target := self._paths.get(keys[0])) is None:
            return self._lacks("task", keys[0], self._paths, is_guarded=is_guarded)
        if root == "outputs" and not is_guarded and (obstacle := self._order.obstacle(path, target)):
            return f"this reads the outputs of `{keys[0]}`, which {obstacle[0]}", obstacle[1]
        return None

    def _lacks(self, noun: str, name: str, known: Collection[str], *, is_guarded: bool) -> Complaint | None:
        """A template that allows for a name's absence may serve many flows, so only a near miss counts."""
        self._comparisons += len(known)
        nearest = did_you_mean(name, known) if self._comparisons <= _COMPARISONS_MAX else ""
        return None if is_guarded and not nearest else (f"the flow has no {noun} `{name[:200]}`", nearest)

    def _is_in_loop(self, path: Path) -> bool:
        loops = (at for at, task in self._order.around(path) if kind_of(task) is Kind.LOOP)
        return any(self._order.is_in_pass(path, each) for each in loops)


def _overlap(input_id: str, keys: Sequence[str]) -> bool:
    """An id with dots is a path of keys, which a template may follow in part, or go beyond."""
    return all(
        one == other for one, other in zip(input_id.split("."), ".".join(keys).split("."), strict=False)
    )
