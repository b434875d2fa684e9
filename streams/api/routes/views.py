"""What the page needs: a flow's graph, executions over time, and the schema for its editor."""

from typing import Any

from starlette.concurrency import run_in_threadpool

from streams.api.flows.outline import Outline, outline
from streams.api.http import searches
from streams.api.http.route_call import Call
from streams.api.http.routing import Instant, Number, Routes
from streams.engine.records.base import Part
from streams.engine.times import iso_date
from streams.flow.grammar.json_schema import flow_schema
from streams.history.histogram import histogram
from streams.tasks import specs

routes = Routes()


class Period(Part, kw_only=True):
    start: Instant
    counts: dict[str, int]  # by state


@routes.on("GET /flows/{namespace}/{flow_id}/outline")
async def get_outline(call: Call, namespace: str, flow_id: str, revision: Number | None = None) -> Outline:
    """Get a flow's inputs, and its tasks as a graph."""
    found = await call.chosen_revision(namespace, flow_id, revision)
    return await run_in_threadpool(lambda: outline(call.flow(found), found.revision))


@routes.on("GET /executions/histogram", extras=(searches.FILTERS,))
async def get_histogram(call: Call) -> list[Period]:
    """Count the executions of a search by their start and their state."""
    filters = searches.filters_of(call)
    periods = await call.history.query(lambda history: histogram(history, call.tenant, filters))
    return [Period(start=iso_date(each.start), counts=each.counts) for each in periods]


@routes.on("GET /schemas/flow")
async def get_flow_schema(call: Call) -> dict[str, Any]:
    """Get the JSON Schema of a flow, with the types that this server has."""
    return await run_in_threadpool(lambda: flow_schema(specs()))
