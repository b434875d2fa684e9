"""Finds what a flow uses beyond Kestra's own language."""

from collections.abc import Iterable

from streams.flow.grammar.events import OF_TRIGGERS
from streams.flow.grammar.shapes import Node
from streams.flow.grammar.tasks import APPROVAL, OWN, kind_of
from streams.flow.model import Kind
from streams.flow.spec import OWN_MODIFIERS

_OF_FLOWS = ("rate", "debounce", "pool", "priority", "dialect")
_OF_CONCURRENCY = ("key", "queueLimit")
_BEHAVIORS = ("REPLACE", "LATEST")


def own_words(flow: Node, tasks: Iterable[Node]) -> tuple[str, ...]:
    concurrency = flow.get("concurrency", {})
    words = {name for name in _OF_FLOWS if name in flow}
    words.update(f"concurrency.{name}" for name in _OF_CONCURRENCY if name in concurrency)
    words.update(
        f"concurrency.behavior: {each}" for each in _BEHAVIORS if concurrency.get("behavior") == each
    )
    words.update(name for trigger in flow.get("triggers", ()) for name in OF_TRIGGERS if name in trigger)
    words.update(["retry.when"] * ("when" in flow.get("retry", {})))
    for task in tasks:
        words.update(name for name in APPROVAL if name in task and kind_of(task) is Kind.PAUSE)
        words.update(["retry.when"] * ("when" in task.get("retry", {})))
        words.update(name for name in OWN_MODIFIERS if name in task)
        words.update([task["type"]] * task["type"].startswith(OWN))
    return tuple(sorted(words))
