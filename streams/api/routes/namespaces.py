"""Namespaces. As in Kestra's open edition, any name is one, and can be used without being made."""

from typing import Annotated, Any

import msgspec
from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.http import searches
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import PATH_PARTS, Number, PageSize, Routes
from streams.api.notes import Notes
from streams.engine.records.base import Part
from streams.flow.vault import quoted
from streams.history import Page
from streams.storage.uris import ROOT

routes = Routes()

DESCRIPTION_CHARACTERS_MAX = 10_000
SUGGESTIONS_MAX = 50

_FIELDS = dict.fromkeys(("id", "namespace", "q"), str)


class Namespace(Part, kw_only=True):
    id: Annotated[str, msgspec.Meta(pattern=f"^{PATH_PARTS['namespace']}$")]
    description: Annotated[str, msgspec.Meta(max_length=DESCRIPTION_CHARACTERS_MAX)] | None = None
    deleted: bool


class Typed(Part, kw_only=True):
    q: str | None = None
    ids: list[str] | None = None  # These are suggested whatever `q` is.
    existing_only: bool | None = None


@routes.on("GET /namespaces/search", extras=(searches.FILTERS,))
async def search_namespaces(
    call: Call, page: Number = 1, size: PageSize = 10, sort: tuple[str, ...] = (), existing: bool = False
) -> Page[Namespace]:
    """Search the namespaces that were made or have a flow and, unless `existing`, their parents."""
    known = await _known(call, with_parents=not existing)
    found = searches.search(call, known, _FIELDS, sort, page, size)
    return Page([_shown(name, known[name]) for name in found.results], found.total)


@routes.on("POST /namespaces/autocomplete")
async def suggest_namespaces(call: Call, body: Typed) -> list[str]:
    """List the first namespaces that contain a text."""
    known = await _known(call, with_parents=not body.existing_only)
    matches = [name for name in known if (body.q or "").lower() in name.lower()]
    return sorted({*matches[:SUGGESTIONS_MAX], *known.keys() & (body.ids or ())})


@routes.on("GET /namespaces/{namespace}")
async def get_namespace(call: Call, namespace: str) -> Namespace:
    """Get a namespace."""
    return _shown(namespace, (await run_in_threadpool(_descriptions(call).read)).get(namespace))


@routes.on("POST /namespaces")
async def create_namespace(call: Call, body: dict[str, Any]) -> Namespace:
    """Make a namespace, with an `id` and a `description`, so that it is listed before it has a flow."""
    given = _given(body)
    call.check(given.id)
    await call.record(given.id)

    def add(described: dict[str, Any]) -> dict[str, Any]:
        if given.id in described:
            raise ApiError(409, f"The namespace {given.id} has already been made")
        return described | {given.id: given.description}

    await run_in_threadpool(_descriptions(call).change, add)
    return _shown(given.id, given.description)


@routes.on("PUT /namespaces/{namespace}")
async def update_namespace(call: Call, namespace: str, body: dict[str, Any]) -> Namespace:
    """Set the `description` of a namespace."""
    if (given := _given({"id": namespace} | body)).id != namespace:
        raise ApiError(422, f"The id cannot be changed from `{namespace}` to `{given.id}`")
    await run_in_threadpool(_descriptions(call).change, lambda old: old | {namespace: given.description})
    return _shown(namespace, given.description)


@routes.on("DELETE /namespaces/{namespace}", status=204)
async def delete_namespace(call: Call, namespace: str) -> None:
    """Forget a namespace that has no flow. Its values and files stay."""
    if any(names_of(each)[0] == namespace for each in await call.revisions()):
        raise ApiError(409, f"The namespace {namespace} still has flows. Delete them first")
    await run_in_threadpool(
        _descriptions(call).change, lambda old: {name: old[name] for name in old if name != namespace}
    )


def _descriptions(call: Call) -> Notes:
    return Notes(call, f"{ROOT}_namespaces.json")


def _shown(name: str, description: str | None) -> Namespace:
    return Namespace(id=name, description=quoted(description), deleted=False)


async def _known(call: Call, *, with_parents: bool) -> dict[str, str | None]:
    """Returns the description of each namespace, sorted by name."""
    described = await run_in_threadpool(_descriptions(call).read)
    names = {*described, *(names_of(each)[0] for each in await call.revisions())}
    if with_parents:
        names |= {name.rsplit(".", up)[0] for name in names for up in range(name.count(".") + 1)}
    return {name: described.get(name) for name in sorted(names) if call.allows(name)}


def _given(body: dict[str, Any]) -> Namespace:
    if asked := [
        name for name in body if name not in ("id", "description") and _asks_for_something(body[name])
    ]:
        raise ApiError(422, f"A namespace has only an id and a description here, and no `{asked[0]}`")
    try:
        return msgspec.convert(body | {"deleted": False}, Namespace)
    except msgspec.ValidationError as error:
        raise ApiError(422, f"The body is not a namespace: {error}") from None


def _asks_for_something(setting: Any) -> bool:
    """Clients send the settings of Kestra's other edition even if they are empty or switched off."""
    is_switch = isinstance(setting, dict) and "enabled" in setting
    return any(setting.values()) if is_switch else bool(setting)
