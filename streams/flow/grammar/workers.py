"""The words that say which workers take a task. A flow's own are for every task that has none."""

from collections.abc import Iterator

from streams.flow.grammar.shapes import TEMPLATE, Field, ListOf, Node, Shape, Value, choice
from streams.flow.problems import Finding
from streams.flow.spec import Refused

_ALWAYS_WAITS = {
    "fallback": Refused("a job always waits for a worker of its group", lambda way: way == "WAIT")
}
_TAG = Value(str, r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", "lower-case letters, digits and `-`", max_length=63)


def worker_group(node: Node) -> str | None:
    """The template of the group that a task or a flow asks for."""
    return node.get("workerGroup", {}).get("key") or _selected(node.get("workerSelector", {})) or None


def _selected(selector: Node) -> str:
    """A worker serves one group, so the group of several tags is named for them all."""
    tags = [tag for tag in selector.get("tags", ()) if tag]
    return ".".join(tags[:1] if selector.get("match") == "ANY" else sorted(set(tags)))


def _names_its_group(selector: Node) -> Iterator[Finding]:
    if len(selector.get("tags", ())) > 1:
        message = f"a worker serves one group, so this waits for the group `{_selected(selector)}`"
        yield Finding(("tags",), message, "start a worker with that --worker-group", severity="warning")


PLACEMENT = {
    "workerGroup": Field(
        Shape(
            "workerGroup",
            {"key": Field(TEMPLATE, "Only workers of this group take the work.")},
            ignored=_ALWAYS_WAITS,
        ),
        "The group of workers that takes the work.",
    ),
    "workerSelector": Field(
        Shape(
            "workerSelector",
            {
                "tags": Field(ListOf(_TAG), "A tag names a group of workers."),
                "match": Field(choice("ALL", "ANY"), "ANY takes the first tag alone.", default="ALL"),
            },
            ignored=_ALWAYS_WAITS,
            rules=(_names_its_group,),
        ),
        "The tags of the workers that take the work.",
    ),
}
