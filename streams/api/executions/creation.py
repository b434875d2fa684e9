"""Creates an execution once for each idempotency key, and reads its inputs from a form."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import PureWindowsPath
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile

from streams import exact_json
from streams.api.errors import ApiError
from streams.api.executions.lookup import Execution, Found, await_end, complete, find, find_in_history
from streams.api.http import bodies
from streams.api.http.route_call import IDEMPOTENCY_HEADER, Call, names_of
from streams.api.http.routing import header, unsupported
from streams.api.limits import BODY_BYTES_MAX
from streams.client.requests import new_execution_id
from streams.engine.ids import derived_id
from streams.engine.records.commands import Describe
from streams.engine.records.events import Reply
from streams.engine.records.flows import Revision
from streams.flow.inputs.names import unknown_input
from streams.flow.model import Input
from streams.flow.named_files import uris_in
from streams.flow.vault import SMALL_BYTES
from streams.history import HistoryUnavailable
from streams.pebble import TemplateError
from streams.runtime.errors import TooLarge
from streams.storage import StorageError, input_uri
from streams.storage.uris import SCHEME, owner_of

IDEMPOTENCY_KEY = header(IDEMPOTENCY_HEADER, "A repeat with the same key returns the first execution.")
BREAKPOINTS = unsupported("breakpoints")

_SMALL_PARTS = 50
_OLD_FILE_PART = "files"  # The file name of this part is the input's id.


class _Duplicate(ApiError):
    def __init__(self, message: str, holder: str) -> None:
        super().__init__(409, message)
        self.holder = holder


def execution_id_for(call: Call, revision: Revision) -> str:
    key = call.request.headers.get(IDEMPOTENCY_HEADER)
    return derived_id("request", revision.flow, key) if key else new_execution_id()


def accept_start(call: Call, reply: Reply, statuses: Mapping[str, int] = {}) -> Reply:
    """A repeated request is no error. For a repeated deduplication key, `start_once` finds the first run."""
    if reply.execution_id:
        raise _Duplicate(reply.message, reply.execution_id)
    return reply if reply.verdict == "purged" else call.accept(reply, statuses)


async def replay_once(
    call: Call, source_id: str, replay: Callable[[str], Awaitable[Reply]], key: str | None = None
) -> Execution:
    """Replays an execution, unless the request is a repeat. `key` overrides the idempotency key."""
    key = key or call.request.headers.get(IDEMPOTENCY_HEADER)
    new_id = derived_id("replay", call.tenant, source_id, key) if key else new_execution_id()
    return (await _made_once(call, new_id, replay, may_exist=bool(key))).execution


async def start_once(
    call: Call, revision: Revision, start: Callable[[str], Awaitable[Reply]], *, wait: bool
) -> Execution:
    """Calls `start` with a new id, unless the request is a repeat. `start` raises if it is refused."""
    execution_id, may_exist = execution_id_for(call, revision), IDEMPOTENCY_HEADER in call.request.headers

    async def outcome(execution_id: str, make: Callable[[], Awaitable[Found]]) -> Execution:
        async with AsyncExitStack() as stack:
            if wait:
                changes = await stack.enter_async_context(call.backend.state_changes.subscribe(execution_id))
            found = await make()
            return await await_end(call, found, changes) if wait else found.execution

    try:
        execution = await outcome(
            execution_id, partial(_made_once, call, execution_id, start, may_exist=may_exist)
        )
    except _Duplicate as duplicate:
        execution = await outcome(duplicate.holder, partial(_holder, call, duplicate))
        execution.deduplicated = True
    base = call.installation.settings.kestra.get("url") or str(call.request.base_url)
    execution.url = (
        f"{base.rstrip('/')}/ui/{call.tenant}/executions/{'/'.join(names_of(revision))}/{execution.id}"
    )
    return execution


@asynccontextmanager
async def form_inputs(
    call: Call, execution: tuple[str, str, str], declared: Sequence[Input], suffix: str = ""
) -> AsyncIterator[Any]:
    """Yields the body's inputs for a command. Files are stored, and removed if the block is refused.

    `execution` is the namespace, the flow's id and the id of the execution that will own them.
    `suffix` goes on the names of their folders.
    """
    stored: list[str] = []

    def pack(form: FormData) -> Any:
        types, given = {each.id: each.type for each in declared}, {}
        for name, part in form.multi_items():
            if isinstance(part, UploadFile) and name == _OLD_FILE_PART and name not in types:
                name = part.filename or ""
            check_input_names(types, {name: part})
            if name in given:
                raise ApiError(422, f"The input `{name}` is given twice. Send a list as one JSON array")
            if isinstance(part, UploadFile) and types[name] == "FILE":
                if part.filename or part.size:  # A browser sends an empty part for a field left alone.
                    given[name] = input_uri(
                        *execution, name + suffix, PureWindowsPath(part.filename or name).name
                    )
                    bodies.store(call.files, call.tenant, given[name], part.file)
                    stored.append(given[name])
            else:
                given[name] = part if isinstance(part, str) else _text_of(name, part)
                check_files_named(call, given[name])
        return call.installation.pack_inputs(call.tenant, execution, declared, given)

    try:
        async with bodies.form(call.request) as form:
            if not form:
                inputs = {}
            else:
                inputs = pack(form) if _is_small(form) else await run_in_threadpool(pack, form)
        yield inputs
    except (ApiError, TooLarge, TemplateError, StorageError):  # After any other error, it may yet run.
        for uri in stored:
            await run_in_threadpool(call.files.delete, call.tenant, uri)
        raise


def check_input_names(declared: Collection[str], given: Mapping[str, Any]) -> None:
    if message := unknown_input(declared, given):
        raise ApiError(422, message)


def check_files_named(call: Call, given: object) -> None:
    """The flow may reach further than its caller, who must not use it to read another namespace's files."""
    if call.caller is None or (scope := call.caller.scope("viewer", call.tenant)).is_whole:
        return
    for uri in uris_in(given if isinstance(given, str) else exact_json.encode(given).decode()):
        if uri.startswith(SCHEME):
            namespace = owner_of(uri)[0]
        else:
            namespace = uri.removeprefix("nsfile://").partition("/")[0] if uri.startswith("nsfile") else ""
        if (namespace or uri.startswith(SCHEME)) and not scope.covers(namespace):
            raise ApiError(403, f"An input names {uri}, which is outside your namespaces")


async def _made_once(
    call: Call, execution_id: str, make: Callable[[str], Awaitable[Reply]], *, may_exist: bool
) -> Found:
    reply = (may_exist and await _earlier_start(call, execution_id)) or await make(execution_id)
    if reply.verdict == "purged" and not reply.sequence:
        raise ApiError(409, "The execution that this request has already started has been deleted")
    return await complete(call, execution_id, reply)


async def _holder(call: Call, duplicate: _Duplicate) -> Found:
    try:
        return await find(call, duplicate.holder)
    except ApiError:
        raise ApiError(409, f"The key belongs to {duplicate.holder}, which has been deleted") from None


async def _earlier_start(call: Call, execution_id: str) -> Reply | None:
    """Looks for an earlier start: a repeat must not replace its uploads, even after its marker lapses."""
    reply = await call.ask(Describe(execution_id=execution_id))
    if reply.verdict != "missing":
        return reply
    with suppress(HistoryUnavailable):
        if await find_in_history(call, execution_id):
            return reply
    return None


def _is_small(form: FormData) -> bool:
    """Whether packing it cannot reach the storage, and so needs no thread."""
    parts = form.multi_items()
    size = sum(len(name) + len(part) for name, part in parts if isinstance(part, str))
    return len(parts) <= _SMALL_PARTS and size <= SMALL_BYTES and all(isinstance(it, str) for _, it in parts)


def _text_of(name: str, upload: UploadFile) -> str:
    """Reads the text of a file that is sent for an input that is not a FILE."""
    if (upload.size or 0) > BODY_BYTES_MAX:
        raise ApiError(
            413, f"The input `{name}` is over the limit of {BODY_BYTES_MAX:,} bytes; make it a FILE"
        )
    return bodies.text(upload.file.read(), upload.content_type, f"The input `{name}`")
