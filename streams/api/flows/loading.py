"""Loads a request's flows as the flow agent will, and against the installed types too."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from starlette.concurrency import run_in_threadpool

from streams.api.flows.positions import unmoved
from streams.api.http.route_call import Call, names_of
from streams.engine.records.base import flow_key
from streams.flow.fence import Fenced
from streams.flow.loading.fence_checks import check_flow
from streams.flow.loading.loader import FlowError, Loaded, load, load_flow
from streams.flow.model import Flow
from streams.flow.triggers.rings import Name, Rings
from streams.tasks import specs
from streams.tasks.triggers.kafka import KAFKA_TRIGGER


def load_source(call: Call, source: str) -> Loaded:
    settings = call.installation.shared_settings()
    return load(source, specs=specs(), defaults=settings.plugin_defaults, dialect=settings.dialects)


async def load_one(call: Call, source: str) -> Flow:
    settings = call.installation.shared_settings()
    return await run_in_threadpool(
        load_flow, source, specs=specs(), defaults=settings.plugin_defaults, dialect=settings.dialects
    )


def fence_fault(call: Call, flow: Flow) -> str | None:
    """Why the flow's fence would refuse it, if this caller deployed it."""
    key = flow_key(call.tenant, flow.namespace, flow.id)
    try:
        check_flow(call.installation.catalog.fence_for(key, call.reach), flow)
    except Fenced as error:
        return f"{flow.namespace}.{flow.id}: {error}"
    return None


async def deploy_warnings(
    call: Call, flows: Sequence[Flow], is_pruned: Callable[[str], bool] = lambda _: False
) -> dict[Name, list[str]]:
    """Warns of the rings that deploying these flows will make, and the positions that it will not move.

    `is_pruned` says of a namespace whether its other flows are to be deleted.
    """
    given = {(each.namespace, each.id): each for each in flows}
    latest = {names_of(each): each for each in await call.revisions()}
    deployed = {name: each for name, each in latest.items() if name in given or not is_pruned(name[0])}

    def find(name: Name) -> Flow | None:
        with suppress(FlowError, KeyError):  # A flow that does not load starts nothing.
            return given.get(name) or call.flow(deployed[name])
        return None

    def warnings() -> dict[Name, list[str]]:
        listeners = [name for name, each in deployed.items() if each.interests and name not in given]
        rings = Rings(find, [*given.values(), *filter(None, map(find, listeners))])
        found = {name: [warning] for name, flow in given.items() if (warning := rings.warning(flow))}
        for name in (each for each, flow in given.items() if KAFKA_TRIGGER in flow.source):
            with suppress(FlowError, KeyError):  # It is new, or what is deployed does not load.
                for warning in unmoved(call.flow(deployed[name]), given[name]):
                    found.setdefault(name, []).append(warning)
        return found

    return await run_in_threadpool(warnings)
