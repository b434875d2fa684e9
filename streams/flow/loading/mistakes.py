"""Warns of templates that name what the flow does not have, or not yet, and of conditions that test nothing.

Kestra finds these only in a run, if at all.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import chain, islice

from streams import pebble
from streams.flow.grammar.inputs import leaves
from streams.flow.grammar.shapes import Node
from streams.flow.grammar.tasks import GENERATED_SUFFIXES, kind_of
from streams.flow.grammar.triggers import TRIGGER_KINDS, TRIGGER_VARIABLES
from streams.flow.limits import MAX_ERRORS
from streams.flow.loading.checker import Checker, texts
from streams.flow.loading.cross_checks import is_for_each_item
from streams.flow.loading.task_order import TaskOrder
from streams.flow.model import Kind
from streams.flow.problems import Finding, Path, did_you_mean
from streams.pebble.errors import excerpt
from streams.pebble.mentions import Called, Read, mentions, stray_text

_NOT_RENDERED = ("description", "displayName", "extend")
_SINGULARS = {"input": "inputs", "output": "outputs", "var": "vars", "variables": "vars"}
_ROOTS = ("trigger", "execution", "taskrun", "inputs", "outputs")  # A slip in a shorter name may be a word.
_ITEM_PARTS = ("value", "index", "key", "parent", "parents")
_IN_A_LOOP = {  # what a ForEach's tasks read, and what a Loop's read instead
    ("taskrun", "value"): "item.value",
    ("taskrun", "iteration"): "item.index",
    ("parent", "taskrun", "value"): "item.parent.value",
}
_COMPARISONS_MAX = 50_000  # It bounds the search for the nearest names in a huge flow.

Complaint = tuple[str, str]  # a message, and the way out


def mistakes(flow: Node, checker: Checker, dialect: pebble.Dialect) -> Iterator[Finding]:
    order = TaskOrder(checker.tasks)
    conditions = (each for each in checker.conditions if not order.is_disabled(each[0]))
    names = _Names(flow, checker.tasks, order)
    return islice(chain(_fixed_conditions(conditions, dialect), names.findings(dialect)), MAX_ERRORS)


def _fixed_conditions(
    conditions: Iterable[tuple[Path, str, bool]], dialect: pebble.Dialect
) -> Iterator[Finding]:
    for path, text, holds in conditions:
        if (stray := stray_text(text, dialect)) is None:
            continue
        cause = f"`{excerpt(stray)}` is only text" if stray else "it joins its answers as text"
        message = f"this condition {'always' if holds else 'never'} holds, since {cause}"
        yield Finding(path, message, "put the whole test inside one `{{ }}`", "reference", "warning")


class _Names:
    def __init__(self, flow: Node, tasks: Sequence[tuple[Path, Node]], order: TaskOrder) -> None:
        self._flow = flow
        self._comparisons = 0
        self._order = order
        triggers = flow.get("triggers", ())
        self._trigger_kinds = [TRIGGER_KINDS.get(each.get("type"), "outside") for each in triggers]
        self._all_trigger_kinds = set(self._trigger_kinds)
        self._loop_outputs = {
            task["id"]: [each["id"] for each in task.get("outputs", ()) if "id" in each]
            for _, task in tasks
            if "id" in task and kind_of(task) is Kind.LOOP
        }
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
            if isinstance(each, Called):
                complaint = _judge_call(path, each)
            else:
                complaint = self._judge(path, each.steps, is_guarded=each.steps[:2] in guarded)
                complaint = complaint or self._judge_loop_output(path, each)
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
        if root == "trigger" and keys and not is_a_childs:
            return self._judge_trigger(path, keys[0], is_guarded=is_guarded)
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
        if (instead := _IN_A_LOOP.get(tuple(steps[:3]))) and not is_guarded and self._is_in_loop(path):
            return f"a Loop sets no `{'.'.join(steps[:3])}`", f"did you mean `{instead}`?"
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

    def _judge_trigger(self, path: Path, name: str, *, is_guarded: bool) -> Complaint | None:
        is_own = path[0] == "triggers"
        kinds = {self._trigger_kinds[int(path[1])]} if is_own else self._all_trigger_kinds
        # The `when` of a Flow trigger sees what started the other flow.
        if "outside" in kinds or (is_own and kinds == {"flow"} and path[-1] == "when"):
            return None
        known = [each for kind in sorted(kinds) for each in TRIGGER_VARIABLES[kind]]
        if name in known or (not is_own and name in TRIGGER_VARIABLES["subflow"]):
            return None
        # A task may allow for other ways to start its flow, so there only a near miss counts.
        return self._lacks("variable", name, known, is_guarded=is_guarded or not is_own, owner="the trigger")

    def _judge_loop_output(self, path: Path, read: Read) -> Complaint | None:
        match read.steps:
            case ("outputs", loop, "outputs", _, "outputs", name, *_) if path[0] != "triggers":
                declared = self._loop_outputs.get(loop)
                if declared is not None and name not in (*declared, "uri"):  # Stored outputs are a `uri`.
                    owner = f"the Loop `{loop}`"
                    return self._lacks("output", name, declared, is_guarded=read.is_guarded, owner=owner)
        return None

    def _lacks(
        self, noun: str, name: str, known: Collection[str], *, is_guarded: bool, owner: str = "the flow"
    ) -> Complaint | None:
        """A template that allows for a name's absence may serve many flows, so only a near miss counts."""
        self._comparisons += len(known)
        nearest = did_you_mean(name, known) if self._comparisons <= _COMPARISONS_MAX else ""
        return None if is_guarded and not nearest else (f"{owner} has no {noun} `{name[:200]}`", nearest)

    def _is_in_loop(self, path: Path) -> bool:
        loops = (at for at, task in self._order.around(path) if kind_of(task) is Kind.LOOP)
        return any(self._order.is_in_pass(path, each) for each in loops)


def _judge_call(path: Path, call: Called) -> Complaint | None:
    # An input's declaration may render one of the flow's variables.
    is_for_an_input = path[0] in ("inputs", "variables") or "onResume" in path
    if call.name == "subflow" and not call.fault and not is_for_an_input:
        return "only the declaration of an input may call `subflow`", "use a Subflow task"
    return (call.fault, "") if call.fault else None


def _overlap(input_id: str, keys: Sequence[str]) -> bool:
    """An id with dots is a path of keys, which a template may follow in part, or go beyond."""
    return all(
        one == other for one, other in zip(input_id.split("."), ".".join(keys).split("."), strict=False)
    )
