"""What `headrace import` needs beyond Kestra's own routes. Each may be repeated, and doubles nothing."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta
from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.http import bodies
from streams.api.http.route_call import Call
from streams.api.http.routing import MULTIPART, Number, Routes
from streams.api.imports.checks import Checked, check, load_imported
from streams.api.imports.executions import KestraExecution, Moment, records_of
from streams.api.imports.holds import check_held
from streams.api.limits import PAGE_SIZE_MAX
from streams.api.notes import Notes
from streams.engine.records.base import Part, flow_key
from streams.engine.records.commands import ExecutionId
from streams.engine.records.flows import Deploy, SteerTrigger
from streams.engine.records.jobs import Name
from streams.engine.times import to_millis
from streams.history import History
from streams.indexer.writer import JOURNAL, LINES
from streams.pebble import Dialect
from streams.runtime.errors import TooLarge
from streams.storage import StorageError, ValueType
from streams.storage.uris import is_execution_file, namespace_uri, owner_of

routes = Routes()

BATCH = Meta(max_length=PAGE_SIZE_MAX)
WRITERS = 4  # Each key waits for a disk or a bucket, so several are written at once.

Refusals = dict[str, str]  # the reason, by the name of what was not taken
Ledger = dict[str, dict[str, str]]  # by kind and name, the version of Kestra's that was last brought


class ImportedRevision(Part, kw_only=True, forbid_unknown_fields=True):
    source: str
    revision: Number | None = None  # An export does not say.


class ImportedFlow(Part, kw_only=True, forbid_unknown_fields=True):
    """Its revisions come oldest first."""

    name: Name
    revisions: Annotated[list[ImportedRevision], Meta(min_length=1)]
    dialect: Dialect | None = None


class ImportedKey(Part, kw_only=True, forbid_unknown_fields=True):
    name: str
    value: Any
    type: ValueType | None = None
    description: str | None = None
    expires: Moment | None = None


class ImportedTrigger(Part, kw_only=True, forbid_unknown_fields=True):
    flow_id: Name
    trigger_id: Name
    disabled: bool | None = None
    next_date: Moment | None = None  # the first date that Kestra has not run


@routes.on("GET /imports/{namespace}")
async def get_ledger(call: Call, namespace: str) -> Ledger:
    """Get the record of what has been imported into a namespace."""
    return await run_in_threadpool(_ledger(call, namespace).read)


@routes.on("PUT /imports/{namespace}")
async def set_ledger(call: Call, namespace: str, body: Ledger) -> None:
    """Replace that record. An import does so before it writes a file or deletes anything."""
    await check_held(call, namespace)
    await run_in_threadpool(_ledger(call, namespace).change, lambda _: body)


@routes.on("POST /imports/{namespace}/check")
async def check_flows(
    call: Call, namespace: str, body: Annotated[list[ImportedFlow], BATCH]
) -> dict[str, Checked]:
    """Say what the latest revision of each flow needs, and change nothing."""
    return await run_in_threadpool(
        lambda: {each.name: check(call, namespace, each.revisions[-1].source, each.dialect) for each in body}
    )


@routes.on("POST /imports/{namespace}/flows")
async def import_revisions(
    call: Call, namespace: str, body: Annotated[list[ImportedFlow], BATCH]
) -> Refusals:
    """Deploy flows under Kestra's revision numbers, and say why any was refused."""
    await check_held(call, namespace, (each.name for each in body))
    reasons = await asyncio.gather(*(_deploy(call, namespace, each) for each in body))
    return {flow.name: reason for flow, reason in zip(body, reasons, strict=True) if reason}


@routes.on("POST /imports/{namespace}/keys")
async def import_keys(call: Call, namespace: str, body: Annotated[list[ImportedKey], BATCH]) -> Refusals:
    """Set keys with their types and expiry, and say why any was refused."""
    await check_held(call, namespace)
    store, refusals = call.installation.services.key_values, Refusals()

    def write(keys: list[ImportedKey]) -> None:
        for each in keys:
            details: dict[str, Any] = {
                "type": each.type,
                "description": each.description,
                "expires": each.expires,
            }
            try:
                store.set(call.tenant, namespace, each.name, each.value, if_changed=True, **details)
            except StorageError as error:
                refusals[each.name] = str(error)

    await asyncio.gather(*(run_in_threadpool(write, body[n::WRITERS]) for n in range(WRITERS)))
    return refusals


@routes.on("POST /imports/{namespace}/triggers")
async def import_triggers(
    call: Call, namespace: str, body: Annotated[list[ImportedTrigger], BATCH], cut_over: bool = False
) -> Refusals:
    """Set triggers' switches and schedules' next dates. After one with `cutOver`, only such a one counts."""
    await check_held(call, namespace, (each.flow_id for each in body))
    commands = [
        SteerTrigger(
            namespace=namespace,
            flow_id=each.flow_id,
            trigger_id=each.trigger_id,
            disabled=each.disabled,
            last_date=to_millis(each.next_date) - 1 if each.next_date else None,
            imported="cut-over" if cut_over else "copy",
        )
        for each in body
    ]
    replies = zip(commands, await asyncio.gather(*map(call.ask, commands)), strict=True)
    return {
        f"{it.flow_id}/{it.trigger_id}": reply.message for it, reply in replies if reply.verdict != "done"
    }


@routes.on("POST /imports/{namespace}/executions/missing")
async def list_missing(call: Call, namespace: str, body: Annotated[list[ExecutionId], BATCH]) -> list[str]:
    """Say which of these ids the tenant's history lacks, and has not deleted."""
    tenants = await _tenants(call, body)
    return [each for each in body if tenants.get(each) != call.tenant]


@routes.on("POST /imports/{namespace}/executions/files", takes=MULTIPART)
async def import_execution_file(call: Call, namespace: str, path: str) -> None:
    """Store the part `fileContent` as a file of an execution, unless that file exists."""
    if not is_execution_file(path) or owner_of(path)[0] != namespace:
        raise ApiError(422, f"{path} is not the file of an execution in {namespace}")
    async with bodies.uploaded_file(call.request) as upload:
        if not await run_in_threadpool(call.files.stat, call.tenant, path):
            await run_in_threadpool(bodies.store, call.files, call.tenant, path, upload.file)


@routes.on("POST /imports/{namespace}/executions")
async def import_executions(
    call: Call, namespace: str, body: Annotated[list[KestraExecution], BATCH]
) -> Refusals:
    """Add executions that have ended, with their logs, to history. An id that it has is passed over."""
    if not call.may_add_guards:
        raise ApiError(503, "A replica of an older release could restart these; upgrade every replica first")
    tenants = await _tenants(call, [each.id for each in body])
    records = records_of(
        call.installation, call.tenant, namespace, [it for it in body if it.id not in tenants]
    )
    made = await run_in_threadpool(list, records)
    for topic in (LINES, JOURNAL):  # In this order, an execution that history has does not lack its log.
        await run_in_threadpool(call.installation.log.write, [each for each in made if each.topic == topic])
    return {name: "Its id is in use in another tenant" for name, it in tenants.items() if it != call.tenant}


async def _tenants(call: Call, ids: Sequence[str]) -> dict[str, str]:
    """Returns the tenant of each id that is in use. One that was deleted counts as the caller's own."""

    def look(history: History) -> dict[str, str]:
        deleted = dict.fromkeys(history.deleted(ids), call.tenant)
        return deleted | {head.id: head.tenant for head in history.heads(ids)}

    return await call.history.query(look)


async def _deploy(call: Call, namespace: str, flow: ImportedFlow) -> str | None:
    try:
        for command in await run_in_threadpool(_deploys, call, namespace, flow):
            reply = await call.ask(command)
            if command.source == flow.revisions[-1].source:
                call.accept(reply)
    except (ApiError, TooLarge) as error:
        return str(error)
    return None


def _deploys(call: Call, namespace: str, flow: ImportedFlow) -> list[Deploy]:
    """An older revision that does not load is left out. If the latest does not, none may take its place."""
    here = call.installation.catalog.revisions(flow_key(call.tenant, namespace, flow.name))
    latest, last = flow.revisions[-1], here[-1] if here else None
    if any(it.source == latest.source and (it is last or it.revision == latest.revision) for it in here):
        return []
    newer = [each for each in flow.revisions if not (last and each.revision) or each.revision > last.revision]
    is_edited = last and not last.deleted and last.source not in (each.source for each in flow.revisions)
    if latest.revision and last and (is_edited and last.revision >= (flow.revisions[0].revision or 0)):
        raise ApiError(409, "It has been changed both here and in Kestra")
    commands = []
    for each in newer or [ImportedRevision(source=latest.source)]:
        is_latest = each.source == latest.source
        loaded = load_imported(call, each.source, flow.dialect, is_latest=is_latest)
        if loaded.errors and is_latest:
            raise ApiError(422, str(loaded.errors[0]))
        if not loaded.errors:
            chosen: dict[str, Any] = {"dialect": loaded.flows[0].dialect, "revision": each.revision}
            commands.append(Deploy(namespace=namespace, flow_id=flow.name, source=each.source, **chosen))
    return commands


def _ledger(call: Call, namespace: str) -> Notes:
    return Notes(call, f"{namespace_uri(namespace)}/_import.json")
