"""What there is to draw: a flow's graph, and executions over time."""

from starlette.concurrency import run_in_threadpool

from streams.api.flows.outline import Outline, outline
from streams.api.http import searches
from streams.api.http.route_call import Call
from streams.api.http.routing import Instant, Number, Routes
from streams.engine.records.base import Part
from streams.engine.times import iso_date
from streams.history.histogram import histogram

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
