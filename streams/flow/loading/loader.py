"""Loads flows in four steps: read the YAML, merge the plugin defaults, check, and build the model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streams.flow.grammar.flow import FLOW, PLUGIN_DEFAULTS, Grammar
from streams.flow.grammar.shapes import Node, warning
from streams.flow.limits import MAX_ERRORS, MAX_FLOW_SIZE, Budget, LimitExceeded
from streams.flow.loading.checker import Checker, unknown_property
from streams.flow.loading.cross_checks import reference_faults
from streams.flow.loading.dialects import Dialects, choose_dialect
from streams.flow.loading.document import Document, Place, read_documents
from streams.flow.loading.flow_builder import build_flow
from streams.flow.loading.mistakes import mistakes
from streams.flow.loading.own_words import own_words
from streams.flow.loading.plugin_defaults import PluginDefault, PluginDefaults
from streams.flow.model import Flow
from streams.flow.problems import Finding, FlowError, Path, Problem
from streams.flow.properties import convert
from streams.flow.spec import TaskSpec
from streams.pebble import Dialect

__all__ = ["FlowError", "Loaded", "Problem", "load", "load_flow"]

# Plugins differ between replicas, so only the old names of built-in types may change a flow's meaning.
_ENGINE_GRAMMAR = Grammar(None)
_DOUBTS = ("dialect", "reference")


class Loaded(Struct, frozen=True):
    flows: tuple[Flow, ...]  # those without an error
    problems: tuple[Problem, ...]  # in the order of the source
    doubts: tuple[Problem, ...] = ()  # warnings that are shown only to someone who validates

    @property
    def errors(self) -> tuple[Problem, ...]:
        return tuple(problem for problem in self.problems if problem.severity == "error")


def load(
    source: bytes | str,
    *,
    specs: Mapping[str, TaskSpec] | None = None,
    defaults: Sequence[Mapping[str, Any]] = (),
    dialect: Dialect | Dialects | None = None,
) -> Loaded:
    """Every flow of a source, and everything that is wrong with them.

    `specs` are the installed worker tasks, by name and alias; with None, any type that the engine does
    not run is taken for one. `defaults` are the server's `pluginDefaults`; a malformed one raises
    `PropertyError`. `dialect` is that of a stored revision, or else the configuration, which decides for a
    flow whose words do not.
    """
    loader = _Loader(Grammar(specs), convert(list(defaults), list[PluginDefault]), dialect or {})
    found = tuple(loader.read(source))
    problems = tuple(each for each in found if each.kind not in _DOUBTS)
    if not loader.flows and not problems:
        problems = (_at_start("there is no flow here", "a flow has `id`, `namespace` and `tasks`"),)
    return Loaded(
        tuple(loader.flows.values()), problems, tuple(each for each in found if each.kind in _DOUBTS)
    )


def load_flow(
    source: bytes | str,
    *,
    specs: Mapping[str, TaskSpec] | None = None,
    defaults: Sequence[Mapping[str, Any]] = (),
    dialect: Dialect | Dialects | None = None,
) -> Flow:
    """The one flow of a source. Raises `FlowError` with the errors."""
    loaded = load(source, specs=specs, defaults=defaults, dialect=dialect)
    if loaded.errors:
        raise FlowError(loaded.errors)
    if len(loaded.flows) > 1:
        raise FlowError([_at_start(f"expected one flow, got {len(loaded.flows)}", "give each on its own")])
    return loaded.flows[0]


def _at_start(message: str, way_out: str) -> Problem:
    return Problem(severity="error", kind="bad-value", line=1, column=1, message=message, way_out=way_out)


class _Loader:
    """Reads one source, whose flows share the limits."""

    def __init__(
        self, grammar: Grammar, server_defaults: list[PluginDefault], dialect: Dialect | Dialects
    ) -> None:
        self.flows: dict[str, Flow] = {}
        self._grammar = grammar
        self._server_defaults = server_defaults
        self._dialect = dialect
        self._budget = Budget()

    def read(self, source: bytes | str) -> Iterator[Problem]:
        index = errors = 0
        try:
            for document in read_documents(source, self._budget):
                problems = list(_problems(document, self._load(document), index))
                yield from sorted(problems, key=lambda problem: (problem.line, problem.column))
                index += 1
                errors += sum(problem.severity == "error" for problem in problems)
                if errors > MAX_ERRORS or any(problem.kind == "limit" for problem in problems):
                    return
        except FlowError as error:
            yield from (replace(problem, document=index) for problem in error.problems)

    def _load(self, document: Document) -> list[Finding]:
        if not isinstance(document.value, dict):
            return [Finding((), "a flow must be a map", "give it `id`, `namespace` and `tasks`")]
        checker = Checker(document, self._grammar)
        try:
            node = checker.check(self._with_defaults(document.written, checker), FLOW, ())
            checker.note(reference_faults(node, checker.tasks))
            if not isinstance(dialect := self._dialect, str):
                dialect, findings = choose_dialect(document.value, checker.members, dialect)
                checker.note(findings)
            if self._grammar.specs is not None:
                faulty = {each.path for each in checker.findings if each.severity == "error"}
                checker.note(it for it in mistakes(node, checker, dialect) if it.path not in faulty)
            if (name := f"{node.get('namespace')}/{node.get('id')}") in self.flows:
                checker.note(
                    [Finding(("id",), f"duplicate flow `{name}`", "rename one of them", "duplicate")]
                )
            if len(msgspec.json.encode(document.source)) > MAX_FLOW_SIZE:
                message = f"this flow is over the limit of {MAX_FLOW_SIZE:,} bytes"
                checker.note([Finding((), message, "move its scripts and data to namespace files", "limit")])
            if not document.repeated_keys and all(each.severity != "error" for each in checker.findings):
                words = own_words(node, (task for _, task in checker.tasks))
                self.flows[name] = build_flow(node, document.source, self._grammar.specs, words, dialect)
        except LimitExceeded as error:
            return [*checker.findings, Finding((), str(error), kind="limit")]
        return checker.findings

    def _with_defaults(self, written: Node, checker: Checker) -> Node:
        word = "taskDefaults" if written.get("pluginDefaults") is None else "pluginDefaults"
        own = checker.check(written.get(word) or [], PLUGIN_DEFAULTS, (word,)) or []
        checker.note(_default_faults(own, self._grammar), (word,))
        entries = [PluginDefault(**each) for each in own if "type" in each and "values" in each]
        entries += self._server_defaults
        defaults = PluginDefaults([*entries, *_under_current_names(entries)], self._budget)
        return {key: defaults.apply(value) for key, value in written.items() if key != word}


def _under_current_names(entries: Sequence[PluginDefault]) -> Iterator[PluginDefault]:
    for entry in entries:
        if (shape := _ENGINE_GRAMMAR.plugin(entry.type)) and shape.name != entry.type:
            yield replace(entry, type=shape.name)


def _default_faults(entries: Sequence[Node], grammar: Grammar) -> Iterator[Finding]:
    """Checks the defaults that name a whole type. One for a prefix may have keys that some types lack."""
    for index, entry in enumerate(entries):
        path = (index,)
        shape = grammar.plugin(entry.get("type", ""))
        for key in entry.get("values", ()):
            if shape and key not in {*shape.fields, *shape.old_spellings, *shape.ignored}:
                yield unknown_property((*path, "values", key), shape)
        if shape and shape.name != entry["type"] and not _ENGINE_GRAMMAR.plugin(entry["type"]):
            message = "this default reaches only tasks that spell their type in the same old way"
            yield warning((*path, "type"), message, f"write `{shape.name}` in both")


def _problems(document: Document, findings: Sequence[Finding], index: int) -> Iterator[Problem]:
    def placed(finding: Finding, place: Place) -> Problem:
        return Problem(
            severity=finding.severity,
            kind=finding.kind,
            line=place.line,
            column=place.column,
            path=_spell(finding.path, document.value),
            message=finding.message,
            way_out=finding.way_out,
            type=finding.type,
            document=index,
        )

    for key, place in document.repeated_keys[:MAX_ERRORS]:
        yield placed(Finding((), f"duplicate key `{key}`", "remove one of them", "duplicate"), place)
    for finding in findings:
        place = document.locate(finding.path)[0]
        if finding.text_line and place.text_start:
            place = Place(place.text_start + finding.text_line - 1, place.column)
        yield placed(finding, place)


def _spell(path: Path, value: Any) -> str:
    """The path as text, naming an item of a list by its id if it has one."""
    spelled = ""
    for step in path:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
            spelled += f".{step}"
        else:
            value = value[step] if isinstance(value, list) and step < len(value) else None
            name = value.get("id") if isinstance(value, dict) else None
            spelled += f"[{name if name and isinstance(name, str) else step}]"
    return spelled.removeprefix(".")
