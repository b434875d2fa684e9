"""Loads a request's flows as the flow agent will, and against the installed types too."""

from collections.abc import Sequence
from contextlib import suppress

from starlette.concurrency import run_in_threadpool

from streams.api.http.route_call import Call, names_of
from streams.flow.loading.loader import FlowError, Loaded, load, load_flow
from streams.flow.model import Flow
from streams.flow.triggers.rings import Name, Rings
from streams.tasks import specs


def load_source(call: Call, source: str) -> Loaded:
    settings = call.installation.shared_settings()
    return load(source, specs=specs(), defaults=settings.plugin_defaults, dialect=settings.dialects)


async def load_one(call: Call, source: str) -> Flow:
    settings = call.installation.shared_settings()
    return await run_in_threadpool(
        load_flow, source, specs=specs(), defaults=settings.plugin_defaults, dialect=settings.dialects
    )


async def ring_warnings(call: Call, flows: Sequence[Flow]) -> dict[Name, list[str]]:
    """Returns a warning for each of these flows that is in a ring once it is deployed."""
    given = {(each.namespace, each.id): each for each in flows}
    deployed = {names_of(each): each for each in await call.revisions()}

    def find(name: Name) -> Flow | None:
        with suppress(FlowError, KeyError):  # A flow that does not load starts nothing.
            return given.get(name) or call.flow(deployed[name])
        return None

    def warnings() -> dict[Name, list[str]]:
        listeners = [name for name, each in deployed.items() if each.interests and name not in given]
        rings = Rings(find, [*given.values(), *filter(None, map(find, listeners))])
        return {name: [warning] for name, flow in given.items() if (warning := rings.warning(flow))}

    return await run_in_threadpool(warnings)
