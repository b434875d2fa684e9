"""`http.SseRequest`: reads a stream of server-sent events to its end."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

from streams import exact_json
from streams.pebble import to_text
from streams.tasks import Context, Inline, TaskError, task
from streams.tasks.core.http import Call, one_body

if TYPE_CHECKING:
    import httpx

_LINE = re.compile(r"(?!\Z)([^\r\n:]*):? ?([^\r\n]*)(?:\r\n?|\n|\Z)")
_FIELDS = {"": "comment", "event": "name", "id": "id"}


@task("io.kestra.plugin.core.http.SseRequest", rules=[one_body])
def sse_request(
    context: Context,
    *,
    call: Annotated[Call, Inline],
    concat_jq_expression: str | None = None,
    failed_on_missing_jq: bool = True,
) -> dict[str, Any]:
    """Makes an HTTP request, and outputs the events of its response, or one text joined from them."""
    from streams.tasks.http.call import read_text

    def read(response: "httpx.Response") -> str:
        return read_text(response, call.settings)

    events = list(_events(context, call.send(context, read, context.identity.idempotency_key)))
    context.metric("size", len(events))
    outputs = {"uri": call.uri, "size": len(events)}
    if concat_jq_expression and (
        pieces := list(_pieces(context, concat_jq_expression, events, is_strict=failed_on_missing_jq))
    ):
        return outputs | {"result": "".join(pieces)}
    return outputs | {"events": events}


def _events(context: Context, stream: str) -> Iterator[dict[str, Any]]:
    """An event needs data, and the empty line that ends it."""
    event: dict[str, Any] = {}
    data: list[str] = []
    for line in _LINE.finditer(stream):
        name, value = line.groups()
        if line[0][0] in "\r\n":
            context.check_cancelled()
            if data:
                yield {"data": _json_or_text("\n".join(data)), **event}
            event, data = {}, []
        elif name == "data":
            data.append(value)
        elif name in _FIELDS:
            event[_FIELDS[name]] = value
        elif name == "retry" and re.fullmatch(r"[0-9]{1,18}", value):
            event["retry"] = Decimal(value) / 1000
    if data:
        context.log("WARN", "the stream ended in the middle of an event, which is left out")


def _json_or_text(data: str) -> Any:
    with suppress(ValueError, RecursionError):
        return exact_json.decode(data)
    return data


def _pieces(
    context: Context, program: str, events: list[dict[str, Any]], *, is_strict: bool
) -> Iterator[str]:
    found = context.host.jq(f".[] | try [(\n{program}\n)] catch [null]", exact_json.encode(events).decode())
    for number, values in enumerate(found, 1):
        if all(not isinstance(each, list | dict | None) for each in values):
            yield from map(to_text, values)
        elif is_strict:
            raise TaskError(
                f"`concatJqExpression` gives no text for event {number}; "
                "set `failedOnMissingJq: false` to pass over such events"
            )
