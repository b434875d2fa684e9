"""What a flow's source alone shows of a way across its fence. The rest is refused when it runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeGuard

from streams.flow.fence import Fence, Fenced
from streams.flow.model import Flow, Kind, Task, Trigger
from streams.flow.triggers.interests import interests
from streams.pebble import is_template

_CORE = "io.kestra.plugin.core."
# In other families, `namespace` may be Kubernetes' or a database's.
_NAME_A_NAMESPACE = tuple(f"{_CORE}{each}." for each in ("kv", "namespace", "execution", "trigger", "log"))
_PRIVILEGES = ("volumes", "privileged", "deviceRequests")


def check_flow(fence: Fence, flow: Flow) -> None:
    """Raises Fenced."""
    if fence.rules is None:
        return
    for lineage in flow.lineages.values():
        with _naming(f"The task `{lineage[-1].id}`"):
            _check_task(fence, lineage[-1], lineage[:-1])
    for trigger in flow.triggers:
        with _naming(f"The trigger `{trigger.id}`"):
            _check_trigger(fence, trigger)


def _check_task(fence: Fence, task: Task, above: Sequence[Task]) -> None:
    fence.check_type(task.type)
    namespace = task.properties.get("namespace")
    if _is_plain(namespace):
        is_named = task.type.startswith(_NAME_A_NAMESPACE) and not fence.is_below(namespace)
        if is_named or task.kind is not Kind.WORKER:
            fence.check_use(namespace)
    shares_worker = any(each.kind is Kind.WORKING_DIRECTORY for each in above)
    is_placed = task.kind in (Kind.WORKER, Kind.WORKING_DIRECTORY) and "$" not in task.type
    if is_placed and not shares_worker and _is_plain(group := task.worker_group or "default"):
        fence.check_worker_group(group)
    if isinstance(runner := task.properties.get("taskRunner"), Mapping) and "runner" not in task.properties:
        if _is_plain(runner.get("type")):
            fence.check_runner(runner["type"])
        for name in _PRIVILEGES:
            if runner.get(name) and not isinstance(runner[name], str):
                fence.check_privilege(name)
        if runner.get("networkMode") == "host":
            fence.check_privilege("networkMode")
        if runner.get("host") and _is_plain(runner["host"]):
            fence.check_privilege("host")


def _check_trigger(fence: Fence, trigger: Trigger) -> None:
    if trigger.kind == "outside":
        fence.check_type(trigger.type)
    if trigger.event and _is_plain(namespace := trigger.event.get("namespace")):
        fence.check_use(namespace)
    for kind, text in sorted(interests(trigger)) if trigger.kind == "flow" else ():
        if kind in ("flow", "namespace"):
            fence.check_use(text.partition("/")[0])


def _is_plain(value: Any) -> TypeGuard[str]:
    return isinstance(value, str) and not is_template(value)


@contextmanager
def _naming(culprit: str) -> Iterator[None]:
    try:
        yield
    except Fenced as error:
        raise Fenced(f"{culprit} is refused: {error}") from None
