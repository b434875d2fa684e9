"""Which variables a render could read, so that a job carries only those.

A template is reduced once to a plan: the paths that it names outright, and the reads that depend on a value.
Those get a trial render, in which whatever could differ in the real one raises `NeedsWorker`: the clock,
randomness, the outside world and the names that the template binds. A path stops at a step that fails.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from streams.pebble.cache import SourceCache
from streams.pebble.compiler import compile_node
from streams.pebble.dialects import DIALECTS, Dialect
from streams.pebble.errors import NeedsWorker, TemplateError
from streams.pebble.functions.general import ERROR_LOGS, loop_values
from streams.pebble.functions.outside import NAMESPACED
from streams.pebble.host import Host, SteadyHost
from streams.pebble.limits import Budget
from streams.pebble.printing import java_string
from streams.pebble.renderer import Evaluate, Renderer
from streams.pebble.syntax.nodes import Node
from streams.pebble.syntax.parser import parse
from streams.pebble.templates import TEMPLATES, is_template, render_pass
from streams.pebble.values import List, weigh

Path = tuple[str, ...]
EVERYTHING: Path = ()

_IMPLICIT: dict[str, list[Path]] = {
    **{name: [("flow", "namespace")] for name in NAMESPACED},
    "currentEachOutput": [("parents",), ("taskrun", "value")],
    "env": [("envs",)],
    "errorLogs": [(ERROR_LOGS,)],
    "fetchContext": [EVERYTHING],
    "printContext": [EVERYTHING],
    "subflow": [("labels", "system")],
    "tasksWithState": [("tasks",)],
}
_UNKNOWABLE = (TemplateError, NeedsWorker, RecursionError)
# Each key of `a[b[c[d]]]` is compiled by itself, so the depth tried is bounded to keep planning linear.
_MAX_PROBE_DEPTH = 12
_MAX_RENDER_LEVELS = 12


@dataclass(frozen=True)
class RenderedTwice:
    """Marks a value whose rendered text may hold templates, which are then rendered in their turn."""

    value: Any


def references(value: Any, variables: Mapping[str, Any], host: Host) -> set[Path]:
    """The paths that `render_value` could read on any branch. The empty path means everything."""
    search = _Search(variables, host)
    for source in _templates_in(value):
        search.add(source, frozenset(), 0)
    for each in value if isinstance(value, list) else ():
        if isinstance(each, RenderedTwice) and any(
            map(search.may_write_templates, _templates_in(each.value))
        ):
            return {EVERYTHING}
    return search.paths


def _templates_in(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            if is_template(item):
                yield item
        elif isinstance(item, List):
            pending += item
        elif isinstance(item, Mapping):
            pending += (*item, *item.values())


class _Plan:
    def __init__(self, tree: Node) -> None:
        self.paths: set[Path] = set()
        # Paths of which some steps are computed. Such a step gives a list of keys.
        self.chains: list[list[str | Evaluate]] = []
        # The argument of each `render`, and whether its result may be rendered again.
        self.renders: list[tuple[Evaluate, bool]] = []
        self.bound: set[str] = set()
        self._pending = [(tree, False)]
        while self._pending:
            self._visit(*self._pending.pop())

    def _visit(self, node: Node, in_macro: bool) -> None:
        steps: list[str | Evaluate] = []
        while step := self._last_step(node, in_macro):
            steps = step if node.is_headers else steps + step  # A header's name may be in any case.
            node = node.children[0]
        if node.kind == "variable":
            self._add_chain([node.value, *reversed(steps)])
        elif node.kind == "for":
            self.bound |= {node.value, "loop"}
        elif node.kind == "set":
            self.bound.add(node.value)
            # Whether a variable of this name exists decides how long the new value lasts.
            self.paths.add((node.value,))
        elif node.kind == "call":
            self._add_call(node, in_macro)
        self._pending += [(child, in_macro or node.kind == "macro") for child in node.children]

    def _last_step(self, node: Node, in_macro: bool) -> list[str | Evaluate]:
        """The step by which the node goes down into its first child, if it does."""
        if node.kind == "call" and node.value.name == "currentEachOutput" and len(node.children) == 1:
            self._add_call(node, in_macro)
            return [_loop_keys]
        if node.kind != "attribute":
            return []
        key = node.children[1]
        if key.kind == "constant":
            return [java_string(Budget(), key.value)]
        self._pending.append((key, in_macro))
        probe = _probe(key, in_macro)
        return [lambda renderer: [java_string(renderer, probe(renderer))]]

    def _add_chain(self, steps: list[str | Evaluate]) -> None:
        keys = tuple(step for step in steps if isinstance(step, str))
        if keys[0] == "_context":
            self.paths.add(EVERYTHING)
        elif len(keys) == len(steps):
            self.paths.add(keys)
        else:
            self.chains.append(steps)

    def _add_call(self, node: Node, in_macro: bool) -> None:
        name, keywords = node.value
        self.paths.update(_IMPLICIT.get(name, ()))
        if name in ("render", "renderOnce"):
            names = [*["toRender"] * (len(node.children) - len(keywords)), *keywords]
            for parameter, argument in zip(names, node.children, strict=True):
                if parameter == "toRender":
                    self.renders.append((_probe(argument, in_macro), name == "render"))


def _loop_keys(renderer: Renderer) -> list[str]:
    return [java_string(renderer, value) for value in loop_values(renderer)]


def _unknown(*_: object) -> Any:
    raise NeedsWorker("a value that is known only in the real render")


def _probe(node: Node, in_macro: bool) -> Evaluate:
    return _unknown if in_macro or node.depth > _MAX_PROBE_DEPTH else compile_node(node)


def _build(dialect: Dialect, source: str) -> tuple[_Plan | None, int]:
    try:
        tree = parse(source, dialect)
    except TemplateError:
        return None, 0
    return _Plan(tree), tree.size


_PLANS = {dialect: SourceCache(partial(_build, dialect)) for dialect in DIALECTS}


class _Search:
    def __init__(self, variables: Mapping[str, Any], host: Host) -> None:
        self.variables = variables
        self.host = host
        self.paths: set[Path] = set()
        self.budget = Budget()
        self.budget.steps = host.steps

    def add(self, source: str, bound: frozenset[str], levels: int) -> None:
        plan = _PLANS[self.host.dialect][source]
        if plan is None:
            return
        self.paths |= plan.paths
        if not plan.chains and not plan.renders:
            return
        bound |= plan.bound
        for chain in plan.chains:
            self.paths.add(self.follow(chain, source, bound))
        for argument, recursive in plan.renders:
            try:
                value = self.evaluate(argument, source, bound)
                weigh(self.budget, value)
                for text in _templates_in(value):
                    self.add_rendered(text, bound, levels + 1, recursive=recursive)
            except _UNKNOWABLE:
                self.paths.add(EVERYTHING)

    def may_write_templates(self, source: str) -> bool:
        try:
            return is_template(
                self.evaluate(lambda renderer: render_pass(renderer, source), source, frozenset())
            )
        except _UNKNOWABLE:
            return True

    def follow(self, chain: list[str | Evaluate], source: str, bound: frozenset[str]) -> Path:
        path: list[str] = []
        with suppress(*_UNKNOWABLE):
            for step in chain:
                path += [step] if isinstance(step, str) else self.evaluate(step, source, bound)
        return tuple(path)

    def add_rendered(self, source: str, bound: frozenset[str], levels: int, *, recursive: bool) -> None:
        if levels > _MAX_RENDER_LEVELS:
            _unknown()
        self.budget.spend(len(source) * 10)
        self.add(source, bound, levels)
        if recursive:
            result = self.evaluate(lambda renderer: render_pass(renderer, source), source, bound)
            if result != source and is_template(result):
                self.add_rendered(result, bound, levels + 1, recursive=True)

    def evaluate(self, probe: Evaluate, source: str, bound: frozenset[str]) -> Any:
        renderer = Renderer(self.variables, _ProbingHost(self.host), TEMPLATES[self.host.dialect][source])
        renderer.steps = self.budget.steps
        if bound:
            renderer.variables = _Unbound(self.variables, bound)
        try:
            return probe(renderer)
        finally:
            self.budget.steps = renderer.steps


class _ProbingHost(SteadyHost):
    def __init__(self, host: Host) -> None:
        self.dialect = host.dialect
        self._host = host

    def match_timeout(self) -> float:
        return self._host.match_timeout()


class _Unbound(Mapping[str, Any]):
    """The variables, less those that the template may have bound by the time it reads them."""

    def __init__(self, variables: Mapping[str, Any], bound: frozenset[str]) -> None:
        self._variables = variables
        self._bound = bound

    def __getitem__(self, name: str) -> Any:
        return _unknown() if name in self._bound else self._variables[name]

    __iter__ = __len__ = _unknown
