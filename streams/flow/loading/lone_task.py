"""Loads the one task that a TemplatedTask's `spec` holds."""

from collections.abc import Iterator, Mapping

from streams.flow.grammar.flow import Grammar
from streams.flow.grammar.shapes import Family, Node
from streams.flow.grammar.tasks import MODIFIERS, kind_of
from streams.flow.limits import Budget, LimitExceeded
from streams.flow.loading.checker import Checker
from streams.flow.loading.document import read_documents
from streams.flow.loading.task_builder import TaskBuilder
from streams.flow.model import TEMPLATED_TASK, Kind, Task
from streams.flow.problems import Finding, FlowError
from streams.flow.properties import PropertyError
from streams.flow.spec import TaskSpec
from streams.pebble import Dialect

_ALLOWED_MODIFIERS = ("id", "type", "description")
# The other kinds act inside the executor's step, which a worker cannot do.
_KINDS = (Kind.WORKER, Kind.LOG, Kind.RETURN, Kind.OUTPUT_VALUES, Kind.FAIL, Kind.ASSERT, Kind.SLEEP)


def load_task(source: str, specs: Mapping[str, TaskSpec], dialect: Dialect = "1.3") -> Task:
    """Raises `PropertyError` unless the source is one valid task that a worker can run."""
    try:
        documents = list(read_documents(source, Budget()))
        if len(documents) != 1 or not isinstance(documents[0].written, dict):
            raise PropertyError("it must be one task, as a map with a `type`")
        [document] = documents
        checker = Checker(document, Grammar(specs))
        node = checker.check({"id": "spec", **document.written}, Family("task"), ())
        checker.note(Finding((), f"duplicate key `{key}`") for key, _ in document.repeated_keys)
        checker.note(_faults(node))
    except (FlowError, LimitExceeded) as error:
        raise PropertyError(str(error)) from None
    if errors := [each for each in checker.findings if each.severity == "error"]:
        raise PropertyError(". ".join(map(_said, errors)))
    return TaskBuilder(specs, None, dialect).tasks([node])[0]


def _faults(node: Node) -> Iterator[Finding]:
    if kind_of(node) not in _KINDS or node.get("type") in TEMPLATED_TASK:
        yield Finding(("type",), f"a TemplatedTask cannot run {node['type']}", "make it a task of the flow")
    for name in MODIFIERS:
        if name in node and name not in _ALLOWED_MODIFIERS:
            yield Finding((name,), "it would have no effect here", "set it on the TemplatedTask")


def _said(finding: Finding) -> str:
    place = ".".join(map(str, finding.path))
    return "; ".join(
        filter(None, [f"`{place}`: {finding.message}" if place else finding.message, finding.way_out])
    )
