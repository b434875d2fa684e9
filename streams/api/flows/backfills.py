"""What a backfill would run, found out before it is sent: its ticks, and whether its inputs can work."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from streams.api.errors import ApiError
from streams.api.http.route_call import Call
from streams.engine.context import RuleContext
from streams.engine.effects import Rows
from streams.engine.flows.dates import Dates
from streams.engine.questions.asking import core_host
from streams.engine.records.base import Part
from streams.engine.records.flows import Revision
from streams.flow.inputs.resolving import InputError, resolve_inputs
from streams.flow.model import Flow, Trigger
from streams.flow.properties import PropertyError
from streams.pebble import NeedsWorker, TemplateError, render_value
from streams.tasks import Context, Identity

TICKS_SHOWN = 5
COUNT_MAX = 1000
COUNT_SECONDS = 2.0

_LATER = "{{ trigger }}"  # a default that cannot be rendered here
_UNKNOWN = "only a run can tell"


class Ticks(Part, kw_only=True):
    """`first` and `last` are in the schedule's zone. Unless `complete`, there are more than `count`."""

    timezone: str
    first: list[str]
    last: str | None
    count: int
    complete: bool


def dates_of(call: Call, revision: Revision, trigger: Trigger) -> Dates:
    installation = call.installation
    catalog, now = installation.catalog, installation.log.now()
    context = RuleContext(cast(Rows, None), now, catalog, catalog.offset, installation.shared_settings())
    return Dates(context, call.tenant, call.flow(revision), revision.revision, trigger)


def ticks_of(call: Call, revision: Revision, trigger: Trigger, start: int, end: int | None) -> Ticks:
    """Counts the ticks from `start` to `end`, or to the present if that is earlier."""
    dates, now = dates_of(call, revision, trigger), call.installation.log.now()
    end = now if end is None else min(end, now)
    found: list[str] = []
    at, deadline = dates.after(start - 1), time.monotonic() + COUNT_SECONDS
    while at is not None and at <= end and len(found) < COUNT_MAX and time.monotonic() < deadline:
        if variables := dates.variables(at):
            found.append(variables["date"])
        at = dates.after(at)
    is_complete = at is None or at > end
    return Ticks(
        timezone=str(trigger.properties.get("timezone", "UTC")),
        first=found[:TICKS_SHOWN],
        last=found[-1] if found and is_complete else None,
        count=len(found),
        complete=is_complete,
    )


def check_inputs(call: Call, flow: Flow, trigger: Trigger, given: Mapping[str, Any]) -> None:
    """Refuses inputs with which every run would fail. What depends on the run is left to the run."""
    installation = call.installation
    host = core_host(installation.log.now(), "backfill", flow.dialect)

    def render(template: Any, so_far: Mapping[str, Any]) -> Any:
        try:
            return render_value(template, {"inputs": so_far, "vars": flow.variables}, host)
        except (NeedsWorker, TemplateError):
            raise PropertyError(_UNKNOWN) from None

    declared = [
        replace(each, defaults=_LATER)
        if trigger.inputs.keys() & {each.id, each.id.partition(".")[0]}
        else each
        for each in flow.inputs
    ]
    identity = Identity(call.tenant, flow.namespace, flow.id, "", "", "", 0, "")
    validator_host = Context(installation.services, identity, {}, lambda _level, _text: None).host
    try:
        resolve_inputs(declared, given, render=render, host=validator_host)
    except InputError as error:
        if faults := {name: fault for name, fault in error.faults.items() if fault != _UNKNOWN}:
            raise ApiError(422, str(InputError(faults))) from None
