"""Webhooks. The key in the path stands in for credentials."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.responses import Response

from streams import exact_json
from streams.api.auth import visibility
from streams.api.auth.access import same_secret
from streams.api.errors import ApiError
from streams.api.executions.creation import IDEMPOTENCY_KEY, accept_start, execution_id_for, start_once
from streams.api.executions.lookup import Execution
from streams.api.http import bodies
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import BYTES, JSON, Routes, named_by
from streams.api.http.webhook_bodies import read_webhook
from streams.api.server import HEADER_NAMES
from streams.engine.executions.lifecycle.admission import CONDITIONS_NOT_MET
from streams.engine.executions.variables import describe_flow, nest, server_variables
from streams.engine.records.commands import Start
from streams.engine.records.events import Reply
from streams.engine.records.flows import Revision
from streams.engine.records.rows import Origin
from streams.engine.records.states import State
from streams.flow.model import Trigger
from streams.flow.properties import PropertyError, convert
from streams.flow.vault import VALUE_BYTES_MAX, is_hidden, quoted, size_of
from streams.pebble import TemplateError, is_template
from streams.tasks import Context, Identity

logger = logging.getLogger(__name__)

routes = Routes()

_PATH = "/executions/webhook/{namespace}/{flow_id}/{key}"
_EXTRAS = (IDEMPOTENCY_KEY, named_by("(?s).*", "parameters", "Any at all, for `trigger.parameters`."))
_CREDENTIALS = (b"authorization", b"proxy-authorization", b"cookie")
_ANSWERED = (
    "tenantId",
    "id",
    "namespace",
    "flowId",
    "flowRevision",
    "trigger",
    "outputs",
    "labels",
    "state",
    "url",
    "deduplicated",
)
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_WITHOUT_BODY = (204, 205, 304)
_QUICK_BODY_BYTES = 32_000


@routes.on(f"PUT {_PATH}", takes=BYTES, extras=_EXTRAS)
@routes.on(f"GET {_PATH}", extras=_EXTRAS)
@routes.on(f"POST {_PATH}", takes=BYTES, extras=_EXTRAS)
async def fire_webhook(call: Call, namespace: str, flow_id: str, key: str) -> Response:
    """Start an execution from the flow's Webhook trigger that has this key."""
    if call.request.method == "HEAD":  # A link's preview or an uptime check sends this, and means no start.
        raise HTTPException(405, headers={"Allow": "GET, POST, PUT"})
    revision, trigger = await _find(call, namespace, flow_id, key)
    if call.is_off(revision, trigger):
        raise ApiError(409, "The flow or its webhook is disabled")

    async def start(execution_id: str) -> Reply:
        variables = await _fitted_variables(call, (namespace, flow_id, execution_id), revision, trigger)
        command = Start(
            execution_id=execution_id,
            actor=revision.actor,
            namespace=namespace,
            flow_id=flow_id,
            revision=revision.revision,
            trigger=Origin(id=trigger.id, type=trigger.type, variables=variables),
            gated=True,
            input_templates=dict(trigger.inputs),
            label_templates=dict(trigger.labels),
            labels={"system.from": "trigger"},
        )
        reply = await call.ask(command, call.installation.catalog.offset)  # `_find` has just caught up.
        if is_hidden(reply.message):  # It was made from a secret, and this caller has no credentials.
            reply.message = "The trigger's inputs or conditions cannot be worked out"
        if revision.dialect == "1.3":
            return accept_start(call, reply, {"invalid": 409})
        if reply.verdict == "conflict" and reply.message == CONDITIONS_NOT_MET:
            raise _NotWanted
        return accept_start(call, reply)

    try:
        return await _answer(call, revision, trigger, start)
    except _NotWanted:
        return Response(status_code=204)


@routes.on(f"PUT {_PATH}/{{subpath}}", takes=BYTES, extras=_EXTRAS)
@routes.on(f"GET {_PATH}/{{subpath}}", extras=_EXTRAS)
@routes.on(f"POST {_PATH}/{{subpath}}", takes=BYTES, extras=_EXTRAS)
async def refuse_webhook_path(call: Call, namespace: str, flow_id: str, key: str, subpath: str) -> Response:
    """Answer 404, as Kestra's Webhook trigger does. Only the triggers of its plugins take a path."""
    raise ApiError(404, "Webhook not found: it takes no path after its key. Send a query parameter instead")


class _NotWanted(Exception):
    """A 2.0 trigger's `when` does not hold, which is no error to the caller."""


async def _answer(
    call: Call, revision: Revision, trigger: Trigger, start: Callable[[str], Awaitable[Reply]]
) -> Response:
    if trigger.event:
        await start(execution_id_for(call, revision))
        return Response(status_code=202)
    waits = bool(trigger.properties.get("wait"))
    execution = await start_once(call, revision, start, wait=waits)
    if execution.deduplicated:  # The first request may have been another sender's.
        execution.trigger = None
    fields = _FIELDS.decode(await call.encode(execution))
    answer = {name: fields[name] for name in _ANSWERED if name in fields}
    if not waits:
        return Response(exact_json.encode(answer), media_type=JSON)
    if (code := trigger.properties.get("responseCode")) is None:
        status = 500 if execution.state.current is State.FAILED else 200
    else:
        status = await run_in_threadpool(_rendered_status, call, revision, str(code), execution)
    if trigger.properties.get("returnOutputs"):
        answer = await run_in_threadpool(_returned_outputs, call, execution)
    content = b"" if status in _WITHOUT_BODY else exact_json.encode(answer)
    return Response(content, status, media_type=trigger.properties.get("responseContentType", JSON))


async def _find(call: Call, namespace: str, flow_id: str, key: str) -> tuple[Revision, Trigger]:
    """A wrong key and an unknown flow get the same answer, which tells a stranger nothing."""
    unknown = ApiError(404, "Webhook not found")
    try:
        revision = await call.revision(namespace, flow_id)
    except ApiError:
        raise unknown from None
    flow = call.flow_if_it_loads(revision)
    webhooks = [each for each in flow.triggers if each.kind == "webhook"] if flow else []
    for trigger in webhooks:
        own = str(trigger.properties["key"])
        try:
            own = await run_in_threadpool(_render, call, revision, own, {}) if is_template(own) else own
        except TemplateError as error:
            logger.warning(
                "The key of the webhook %s of %s cannot be rendered: %s", trigger.id, revision.flow, error
            )
            continue
        if same_secret(own.strip(), key):
            return revision, trigger
    if flow is None:
        logger.warning("A webhook of %s was called, but the flow does not load", revision.flow)
    elif webhooks:
        entry = call.audit_entry(
            "REFUSED", None, {"address": call.request.client and call.request.client.host}
        )
        await call.backend.auditor.refused(entry, unknown.status, webhooks_of=revision.flow)
    raise unknown


async def _fitted_variables(
    call: Call, execution: tuple[str, str, str], revision: Revision, trigger: Trigger
) -> Any:
    """Returns the trigger's variables. A thread is costly, so only a long parse or a write gets one."""
    if revision.dialect == "2.0":
        body, more = await read_webhook(call, execution, trigger.properties.get("fetchType", "FETCH"))
    else:
        body, more = await bodies.read(call.request), {}
    if (
        len(body) <= _QUICK_BODY_BYTES
        and size_of(variables := _variables(call, body) | more) <= VALUE_BYTES_MAX
    ):
        return variables
    vault = call.installation.vault(call.tenant, execution)
    return await run_in_threadpool(lambda: vault.fit(_variables(call, body) | more))


def _variables(call: Call, body: bytes) -> dict[str, Any]:
    request = call.request
    spelling = request.scope.get(HEADER_NAMES, {})
    headers = [
        (spelling.get(name, name).decode("latin-1"), value.decode("latin-1"))
        for name, value in request.headers.raw
        if name not in _CREDENTIALS
    ]
    vault = call.installation.vault(call.tenant)
    variables: dict[str, Any] = {
        "headers": visibility.packed_pairs(vault, _lists(headers)),
        "parameters": visibility.packed_pairs(vault, _lists(request.query_params.multi_items())),
    }
    if body:
        text = bodies.text(body, request.headers.get("content-type"))
        parsed = bodies.json_or_none(text)
        variables["body"] = quoted(parsed if isinstance(parsed, dict | list) else text)
    return variables


def _lists(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    lists: dict[str, list[str]] = {}
    for name, value in pairs:
        lists.setdefault(name, []).append(value)
    return lists


def _returned_outputs(call: Call, execution: Execution) -> Any:
    """Returns the outputs that the flow's author asked to show, without the secrets behind them."""
    vault = call.installation.vault(call.tenant)
    return visibility.blotted(vault, visibility.opened(vault, execution.outputs or {}))


def _rendered_status(call: Call, revision: Revision, code: str, execution: Execution) -> int:
    state = execution.state.current
    shown = visibility.opened(call.installation.vault(call.tenant), exact_json.to_builtins(execution))
    seen = {
        "execution": {"id": execution.id, "state": state.value, "outputs": shown.get("outputs", {})},
        "inputs": shown.get("inputs", {}),
        "labels": nest({each.key: each.value for each in execution.labels}),
        "outputs": {
            run["taskId"]: run["outputs"] for run in shown.get("taskRunList", ()) if "value" not in run
        },
        "trigger": shown["trigger"].get("variables"),
    }
    try:
        status: int = convert(_render(call, revision, code, seen), int)
    except (TemplateError, PropertyError) as error:
        logger.warning("The responseCode of %s cannot be rendered: %s", revision.flow, error)
        status = 0
    if not 200 <= status <= 599:
        raise ApiError(
            500, f"The execution {execution.id} is over, but the responseCode is no status from 200 to 599"
        )
    return status


def _render(call: Call, revision: Revision, template: str, seen: Mapping[str, Any]) -> str:
    installation, flow = call.installation, call.flow(revision)
    variables = server_variables(installation.shared_settings()) | {
        "flow": describe_flow(call.tenant, flow, revision.revision),
        "vars": flow.variables,
    }
    identity = Identity(call.tenant, *names_of(revision), "", "", "", 0, "", flow.dialect)
    context = Context(installation.services, identity, variables, lambda _level, _text: None)
    context.set_fence(installation.catalog.fence_for(revision.flow, revision.reach))
    return str(context.render(template, seen))
