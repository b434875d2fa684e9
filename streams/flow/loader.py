"""YAML to flows: read, merge the defaults, check, build."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from streams.flow.checker import Checker, unknown_property
from streams.flow.document import Document, Place, read_documents
from streams.flow.flow_builder import build_flow
from streams.flow.grammar.flow import FLOW, PLUGIN_DEFAULTS, Grammar
from streams.flow.grammar.shapes import Node, warning
from streams.flow.limits import MAX_ERRORS, Budget, LimitExceeded
from streams.flow.model import Flow
from streams.flow.plugin_defaults import PluginDefault, PluginDefaults
from streams.flow.problems import Finding, FlowError, Path, Problem
from streams.flow.properties import convert
from streams.flow.references import reference_faults
from streams.flow.spec import TaskSpec

__all__ = ["FlowError", "Loaded", "Problem", "load", "load_flow"]

# Only these are known wherever a flow is loaded, so only their old names may decide what it means.
_ENGINE_GRAMMAR = Grammar(None)


class Loaded(Struct, frozen=True):
    flows: tuple[Flow, ...]  # those without an error
    problems: tuple[Problem, ...]  # in the order of the source

    @property
    def errors(self) -> tuple[Problem, ...]:
        return tuple(problem for problem in self.problems if problem.severity == "error")


def load(
    source: bytes | str,
    *,
    specs: Mapping[str, TaskSpec] | None = None,
    defaults: Sequence[Mapping[str, Any]] = (),
) -> Loaded:
    """Every flow of a source, and everything that is wrong with them.

    `specs` are the installed worker tasks, by name and alias; with None, any type that the engine does
    not run is taken for one. `defaults` are the server's `pluginDefaults`; a malformed one raises
    `PropertyError`.
    """
    grammar, budget = Grammar(specs), Budget()
    server_defaults = convert(list(defaults), list[PluginDefault])
    flows: dict[tuple[str, str], Flow] = {}
    problems: list[Problem] = []
    index = errors = 0
    try:
        for document in read_documents(source, budget):
            node, findings = _check(document, grammar, server_defaults, budget)
            if (key := (node.get("namespace", ""), node.get("id", ""))) in flows:
                message = f"duplicate flow `{'.'.join(key)}`"
                findings.append(Finding(("id",), message, "rename or remove one of them", "duplicate"))
            found = [replace(problem, document=index) for problem in _problems(document, findings)]
            problems += sorted(found, key=lambda problem: (problem.line, problem.column))
            if new_errors := sum(problem.severity == "error" for problem in found):
                errors += new_errors
            else:
                flows[key] = build_flow(node, document.source, specs)
            index += 1
            if errors > MAX_ERRORS or any(finding.kind == "limit" for finding in findings):
                break
    except FlowError as error:
        problems += (replace(problem, document=index) for problem in error.problems)
    if not flows and not problems:
        problems.append(_at_start("there is no flow here", "a flow has `id`, `namespace` and `tasks`"))
    return Loaded(tuple(flows.values()), tuple(problems))


def load_flow(
    source: bytes | str,
    *,
    specs: Mapping[str, TaskSpec] | None = None,
    defaults: Sequence[Mapping[str, Any]] = (),
) -> Flow:
    """The one flow of a source. Raises `FlowError` with the errors."""
    loaded = load(source, specs=specs, defaults=defaults)
    if loaded.errors:
        raise FlowError(loaded.errors)
    if len(loaded.flows) > 1:
        raise FlowError([_at_start(f"expected one flow, got {len(loaded.flows)}", "give each on its own")])
    return loaded.flows[0]


def _at_start(message: str, way_out: str) -> Problem:
    return Problem(severity="error", kind="bad-value", line=1, column=1, message=message, way_out=way_out)


def _check(
    document: Document, grammar: Grammar, server_defaults: list[PluginDefault], budget: Budget
) -> tuple[Node, list[Finding]]:
    if not isinstance(document.value, dict):
        return {}, [Finding((), "a flow must be a map", "give it `id`, `namespace` and `tasks`")]
    checker = Checker(document, grammar)
    written = dict(document.value)
    try:
        own = (
            checker.check(written.pop("pluginDefaults", None) or [], PLUGIN_DEFAULTS, ("pluginDefaults",))
            or []
        )
        checker.note(_default_faults(own, grammar))
        entries = [
            PluginDefault(**each) for each in own if "type" in each and "values" in each
        ] + server_defaults
        merge = PluginDefaults([*entries, *_under_current_names(entries)], budget).apply
        node = checker.check({key: merge(value) for key, value in written.items()}, FLOW, ())
        checker.note(reference_faults(node, checker.tasks))
    except LimitExceeded as error:
        return {}, [*checker.findings, Finding((), str(error), kind="limit")]
    return node, checker.findings


def _under_current_names(entries: Sequence[PluginDefault]) -> Iterator[PluginDefault]:
    for entry in entries:
        if (shape := _ENGINE_GRAMMAR.plugin(entry.type)) and shape.name != entry.type:
            yield replace(entry, type=shape.name)


def _default_faults(entries: Sequence[Node], grammar: Grammar) -> Iterator[Finding]:
    """A default for a whole type must fit it; one for a prefix gives each type what that knows."""
    for index, entry in enumerate(entries):
        path = ("pluginDefaults", index)
        shape = grammar.plugin(entry.get("type", ""))
        for key, value in entry.get("values", {}).items():
            if value is None:
                yield Finding((*path, "values", key), f"`{key}` has no value", "give it one", "missing")
            elif shape and key not in {*shape.fields, *shape.old_spellings, *shape.ignored}:
                yield unknown_property((*path, "values", key), shape)
        if shape and shape.name != entry["type"] and not _ENGINE_GRAMMAR.plugin(entry["type"]):
            message = "this default reaches only tasks that spell their type in the same old way"
            yield warning((*path, "type"), message, f"write `{shape.name}` in both")


def _problems(document: Document, findings: Sequence[Finding]) -> Iterator[Problem]:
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
        )

    for key, place in document.repeated_keys[:MAX_ERRORS]:
        yield placed(Finding((), f"duplicate key `{key}`", "remove one of them", "duplicate"), place)
    for finding in findings:
        yield placed(finding, document.locate(finding.path)[0])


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
