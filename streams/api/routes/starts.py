"""Starting an execution."""

from collections.abc import Sequence

from streams.api.errors import ApiError
from streams.api.executions.creation import (
    BREAKPOINTS,
    IDEMPOTENCY_KEY,
    accept_start,
    form_inputs,
    start_once,
)
from streams.api.executions.lookup import Execution
from streams.api.http.route_call import Call
from streams.api.http.routing import MULTIPART, Instant, Number, Routes, unsupported
from streams.engine.records.commands import Days, Key, Priority, Start
from streams.engine.records.events import Reply
from streams.engine.times import to_millis
from streams.flow.model import DEDUPLICATION_DAYS
from streams.flow.properties import parse_instant

routes = Routes()

_CALLERS_SYSTEM_LABELS = ("system.correlationId", "system.from")
_EXTRAS = (IDEMPOTENCY_KEY, BREAKPOINTS, unsupported("kind", "NORMAL"))


@routes.on("POST /executions/{namespace}/{flow_id}", takes=MULTIPART, extras=_EXTRAS)
async def start_execution(
    call: Call,
    namespace: str,
    flow_id: str,
    labels: tuple[str, ...] = (),
    wait: bool = False,
    revision: Number | None = None,
    schedule_date: Instant | None = None,
    priority: Priority | None = None,
    deduplication_key: Key | None = None,
    deduplication_days: Days | None = None,
) -> Execution:
    """Start an execution, with a part for each input. With `wait`, answer once it is over."""
    if deduplication_days and deduplication_key is None:
        raise ApiError(422, "`deduplicationDays` needs a `deduplicationKey`")
    given_labels = {"system.from": "api"} | _labels(labels)
    due = None if schedule_date is None else to_millis(parse_instant(schedule_date))
    chosen = await call.chosen_revision(namespace, flow_id, revision)

    async def start(execution_id: str) -> Reply:
        async with form_inputs(call, (namespace, flow_id, execution_id), call.flow(chosen).inputs) as inputs:
            command = Start(
                execution_id=execution_id,
                namespace=namespace,
                flow_id=flow_id,
                revision=chosen.revision,  # This revision decided which inputs are secret.
                inputs=inputs,
                labels=given_labels,
                schedule_date=due,
                priority=priority,
                deduplication_key=deduplication_key,
                deduplication_days=deduplication_days or DEDUPLICATION_DAYS,
            )
            reply = await call.ask(command, call.installation.catalog.offset)  # `revision` has caught up.
            return accept_start(call, reply)

    return await start_once(call, chosen, start, wait=wait)


def _labels(given: Sequence[str]) -> dict[str, str]:
    labels = {}
    for label in given:
        key, _, value = (part.strip() for part in label.partition(":"))
        if not key or not value:
            raise ApiError(422, f"A label is written key:value, not {label!r}")
        if key.startswith("system.") and key not in _CALLERS_SYSTEM_LABELS:
            raise ApiError(422, f"`{key}` is a system label, which only the engine can set")
        labels[key] = value
    return labels
