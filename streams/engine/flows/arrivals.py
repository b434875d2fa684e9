"""Keeps a flow's executions in the order in which they were accepted, on their way to their first gate.

Starts that are sent together scatter over the executor's partitions, and only there are their keys rendered.
So whoever sends one also takes a place for it here, and its request waits for those in front.

    FLOW/arrivals  Arrivals      FLOW/arrival/PLACE  Claimant      FLOW/arrived/ID  Arrival
"""

from streams.engine import queues
from streams.engine.context import RuleContext
from streams.engine.effects import CancelTimer, Effect, SetTimer
from streams.engine.records.base import flow_key
from streams.engine.records.commands import CheckPlace, Start
from streams.engine.records.gates import Arrival, Arrivals, Claimant, FillPlace, TakePlace, WatchPlaces
from streams.flow.problems import FlowError

SENT_AT_A_TIME = 500
WATCH_MS = 10_000


def place_for(context: RuleContext, start: Start) -> TakePlace | None:
    """Marks a start whose order matters. One whose sender waits for a reply needs no place."""
    if start.request or not start.execution_id or context.is_first_level:
        return None
    key, catalog = flow_key(start.tenant, start.namespace, start.flow_id), context.catalog
    revision = catalog.revision(key, start.revision or 0, context.as_of) or catalog.latest(key, context.as_of)
    try:
        flow = context.compile(revision) if revision and not revision.deleted else None
        is_held = bool(catalog.holds(key, context.as_of))
        start.has_place = bool(flow and (flow.has_queue if is_held else flow.keeps_order))
    except FlowError:
        start.has_place = False
    return TakePlace(flow=key, execution_id=start.execution_id) if start.has_place else None


def take(context: RuleContext, command: TakePlace) -> list[Effect]:
    rows, flow = context.rows, command.flow
    if rows.get(key := f"{flow}/arrived/{command.execution_id}", Arrival):
        return []  # The start was sent twice.
    arrivals = rows.get(f"{flow}/arrivals", Arrivals) or Arrivals()
    queues.push(rows, f"{flow}/arrival/", arrivals.queue, Claimant(name=command.execution_id))
    rows.put(key, Arrival())
    rows.put(f"{flow}/arrivals", arrivals)
    return [] if arrivals.due else [_watch(context, flow, arrivals)]


def fill(context: RuleContext, command: FillPlace) -> list[Effect]:
    rows, flow, effects = context.rows, command.flow, list[Effect]()
    if arrival := rows.get(key := f"{flow}/arrived/{command.execution_id}", Arrival):
        request, release = command.request or arrival.request, command.release or arrival.release
        rows.put(key, Arrival(is_filled=True, request=request, release=release))
    else:
        effects += filter(None, (command.request, command.release))
    if (arrivals := rows.get(f"{flow}/arrivals", Arrivals)) is None:
        return effects
    for _ in range(SENT_AT_A_TIME):
        if not arrivals.queue.size:
            rows.delete(f"{flow}/arrivals")
            return [*effects, CancelTimer(arrivals.due, f"{flow}/arrivals")]
        first = rows.get(key := f"{flow}/arrived/{_first(context, flow, arrivals)}", Arrival)
        if first and not first.is_filled:
            return effects
        queues.pop(rows, f"{flow}/arrival/", arrivals.queue, Claimant)
        rows.delete(key)
        rows.put(f"{flow}/arrivals", arrivals)
        effects += filter(None, (first.request, first.release) if first else ())
    return [*effects, FillPlace(flow=flow)]


def watch(context: RuleContext, command: WatchPlaces) -> list[Effect]:
    """A start that became a dead letter never fills its place, so the executor is asked about a slow one."""
    arrivals = context.rows.get(f"{command.flow}/arrivals", Arrivals)
    if arrivals is None or arrivals.due != command.due:
        return []
    effects: list[Effect] = [_watch(context, command.flow, arrivals)]
    is_held = context.catalog.holds(command.flow, context.as_of)
    if arrivals.queue.size and arrivals.queue.first == command.first and not is_held:
        waiting = queues.peek(
            context.rows, f"{command.flow}/arrival/", arrivals.queue, SENT_AT_A_TIME, Claimant
        )
        effects += (CheckPlace(execution_id=each.name, flow=command.flow) for _, each in waiting)
    return effects


def _watch(context: RuleContext, flow: str, arrivals: Arrivals) -> SetTimer:
    arrivals.due = due = context.now + WATCH_MS
    context.rows.put(f"{flow}/arrivals", arrivals)
    return SetTimer(due, f"{flow}/arrivals", WatchPlaces(flow=flow, due=due, first=arrivals.queue.first))


def _first(context: RuleContext, flow: str, arrivals: Arrivals) -> str:
    first = context.rows.get(queues.key_of(f"{flow}/arrival/", arrivals.queue.first), Claimant)
    return first.name if first else ""
