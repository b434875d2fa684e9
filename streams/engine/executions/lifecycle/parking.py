"""An executor that is behind puts starts aside, so that results and kills need not wait for them.

A parked start is later applied as of its own time and stamp, and before any other command for its
execution. So parking changes when things happen but never what does, and a replay need not park.
Flows take turns; within one, starts keep their order.
"""

from streams.engine import queues
from streams.engine.context import RuleContext
from streams.engine.effects import Count, Effect, Notice, Rows
from streams.engine.records.base import flow_key
from streams.engine.records.commands import Recover, Start, Unpark
from streams.engine.records.jobs import Turn
from streams.engine.records.rows import Values
from streams.engine.records.unstarted import Parked, ParkedQueue, Parking
from streams.flow.vault import size_of

PARKING = "!parking"
TURNS = "!turn/"
# A page is also a batch, so these bound what a kill, or another flow, can have to wait for.
PAGE_STARTS = 200
PAGE_BYTES = 400_000


def has_parked(rows: Rows) -> bool:
    return rows.get(PARKING, Parking) is not None


def should_park(context: RuleContext, start: Start) -> bool:
    """A start that somebody waits for is never parked: there are only as many as there are waiters."""
    if not (context.is_behind or has_parked(context.rows)):
        return False
    if start.request or start.caller or start.locks or start.parent_id or start.seed:
        return False
    return context.is_behind or context.rows.get(_queue_key(_flow_of(start)), ParkedQueue) is not None


def park(context: RuleContext, start: Start) -> list[Effect]:
    rows, flow = context.rows, _flow_of(start)
    effects: list[Effect] = [Count("starts_parked")]
    rows.put(start.key, Parked(start=start, at=context.now, catalog=context.as_of))
    if (parking := rows.get(PARKING, Parking)) is None:
        parking = Parking(route=start.key)
        effects.append(Unpark(execution_id=parking.route, attempt=parking.attempt))
    if (queue := rows.get(_queue_key(flow), ParkedQueue)) is None:
        queue = ParkedQueue()
        queues.push(rows, TURNS, parking.turns, Turn(flow=flow))
    last_key = queues.last_key(_pages(flow), queue.pages)
    starts_max = min(PAGE_STARTS, PAGE_BYTES // size_of(start))
    if queue.pages.size and (page := rows.get(last_key, Values)) and len(page.values) < starts_max:
        page.values.append(start.key)
        rows.put(last_key, page)
    else:
        queues.push(rows, _pages(flow), queue.pages, Values(values=[start.key]))
        rows.put(_queue_key(flow), queue)
    parking.size += 1
    rows.put(PARKING, parking)
    return effects


def unpark(rows: Rows, command: Unpark) -> list[Effect]:
    """Sends for a batch of starts, and then for the next batch, which takes its turn after this one.

    A flow's queue goes only a round after its last page, so that no new start overtakes that page.
    """
    parking = rows.get(PARKING, Parking)
    if parking is None or parking.attempt != command.attempt:
        return []
    effects: list[Effect] = []
    for _ in range(min(parking.turns.size, PAGE_STARTS)):
        if len(effects) >= PAGE_STARTS:
            break
        turn = queues.pop(rows, TURNS, parking.turns, Turn)
        flow, queue = turn.flow, rows.get(_queue_key(turn.flow), ParkedQueue)
        if queue and queue.pages.size:
            page = queues.pop(rows, _pages(flow), queue.pages, Values)
            effects += (
                Recover(execution_id=each, attempt=command.attempt, parked_flow=flow) for each in page.values
            )
            queues.push(rows, TURNS, parking.turns, turn)
            rows.put(_queue_key(flow), queue)
        else:
            rows.delete(_queue_key(flow))
    parking.size -= len(effects)
    rows.put(PARKING, parking if parking.turns.size else None)
    return [*effects, command] if parking.turns.size else effects


def take_over(context: RuleContext) -> list[Effect]:
    if (parking := context.rows.get(PARKING, Parking)) is None:
        return []
    parking.attempt += 1
    parking.taken_over = context.now
    context.rows.put(PARKING, parking)
    return [
        Unpark(execution_id=parking.route, attempt=parking.attempt),
        Notice(f"Recovering {parking.size:,} parked starts"),
    ]


def was_taken_over(rows: Rows, parked: Parked) -> bool:
    parking = rows.get(PARKING, Parking)
    return parking is not None and parked.at <= parking.taken_over


def _flow_of(start: Start) -> str:
    return flow_key(start.tenant, start.namespace, start.flow_id)


def _queue_key(flow: str) -> str:
    return f"!lane/{flow}"


def _pages(flow: str) -> str:
    return f"!page/{len(flow)}/{flow}/"  # Names from kcat are unchecked, so one may be a prefix of another.
