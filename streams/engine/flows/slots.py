"""Concurrency limits. A slot belongs to a named execution in a named epoch, so it cannot leak or double."""

from streams.engine import queues
from streams.engine.effects import Count, Effect, Rows
from streams.engine.records.commands import SlotVerdict
from streams.engine.records.events import FlowStatus
from streams.engine.records.flows import AdmitQueued, Claim, ReleaseSlot, RequestSlot, Slots
from streams.engine.records.jobs import Ticket
from streams.engine.records.states import State
from streams.flow.model import Concurrency

GRANTS_AT_A_TIME = 500
LISTED_MAX = 100
_REFUSALS = {"CANCEL": State.CANCELLED, "FAIL": State.FAILED}


def request(rows: Rows, wish: RequestSlot) -> list[Effect]:
    flow, slots = wish.flow, _slots(rows, wish.flow)
    effects: list[Effect] = []
    if claim := rows.get(_claim_key(flow, wish.execution_id), Claim):
        if claim.epoch > wish.epoch or (
            claim.epoch == wish.epoch and (claim.place is None or not wish.force)
        ):
            return []
        # It is forced out of the queue, or a restart has overtaken its last ending's release.
        _drop(rows, flow, slots, claim)
        effects += _admit(rows, flow, slots)
    claim = Claim(execution_id=wish.execution_id, epoch=wish.epoch)
    if wish.force or (_has_room(slots) and not slots.queue.size):
        effects.append(_grant(rows, flow, slots, claim))
    elif slots.behavior in _REFUSALS and slots.limit:
        effects.append(_verdict(claim, _REFUSALS[slots.behavior]))
    else:
        claim.place = queues.push(rows, f"{flow}/queue/", slots.queue, Ticket(name=wish.execution_id))
        rows.put(_claim_key(flow, wish.execution_id), claim)
        effects += _verdict(claim, State.QUEUED), Count("executions_queued")
    rows.put(f"{flow}/slots", slots)
    return effects


def release(rows: Rows, wish: ReleaseSlot) -> list[Effect]:
    claim = rows.get(_claim_key(wish.flow, wish.execution_id), Claim)
    if claim is None or claim.epoch > wish.epoch:
        return []
    slots = _slots(rows, wish.flow)
    _drop(rows, wish.flow, slots, claim)
    return _admit(rows, wish.flow, slots)


def set_limit(rows: Rows, flow: str, concurrency: Concurrency | None) -> list[Effect]:
    if concurrency is None and rows.get(f"{flow}/slots", Slots) is None:
        return []
    slots = _slots(rows, flow)
    slots.limit, slots.behavior = (concurrency.limit, concurrency.behavior) if concurrency else (0, "QUEUE")
    return _admit(rows, flow, slots)


def admit_queued(rows: Rows, wish: AdmitQueued) -> list[Effect]:
    return _admit(rows, wish.flow, _slots(rows, wish.flow))


def status(rows: Rows, flow: str, execution_id: str | None) -> FlowStatus:
    slots = _slots(rows, flow)
    holders = rows.keys(f"{flow}/holder/", "", min(slots.held, LISTED_MAX))
    line = queues.peek(rows, f"{flow}/queue/", slots.queue, LISTED_MAX, Ticket)
    found = FlowStatus(
        limit=slots.limit,
        holders=[key.rpartition("/")[2] for key in holders],
        queued=slots.queue.size,
        next_in_line=[ticket.name for _, ticket in line],
    )
    claim = rows.get(_claim_key(flow, execution_id), Claim) if execution_id else None
    if claim and claim.place is not None:
        start = f"{flow}/queue/{slots.queue.first:012d}"
        ahead = rows.keys(f"{flow}/queue/", start, claim.place - slots.queue.first + 1)
        found.place = sum(int(key.rpartition("/")[2]) <= claim.place for key in ahead)
    return found


def _admit(rows: Rows, flow: str, slots: Slots) -> list[Effect]:
    """Gives every free slot to the oldest in the queue."""
    effects: list[Effect] = []
    rows.put(f"{flow}/slots", slots)
    while slots.queue.size and _has_room(slots):
        if len(effects) == GRANTS_AT_A_TIME:
            return [*effects, AdmitQueued(flow=flow)]
        ticket = queues.pop(rows, f"{flow}/queue/", slots.queue, Ticket)
        if claim := rows.get(_claim_key(flow, ticket.name), Claim):
            effects.append(_grant(rows, flow, slots, claim))
    return effects


def _grant(rows: Rows, flow: str, slots: Slots, claim: Claim) -> SlotVerdict:
    claim.place = None
    slots.held += 1
    rows.put(_claim_key(flow, claim.execution_id), claim)
    rows.put(f"{flow}/holder/{claim.execution_id}", Ticket(name=claim.execution_id))
    return _verdict(claim, State.RUNNING)


def _drop(rows: Rows, flow: str, slots: Slots, claim: Claim) -> None:
    rows.delete(_claim_key(flow, claim.execution_id))
    if claim.place is None:
        slots.held -= 1
        rows.delete(f"{flow}/holder/{claim.execution_id}")
    else:
        queues.remove(rows, f"{flow}/queue/", slots.queue, claim.place)


def _has_room(slots: Slots) -> bool:
    return not slots.limit or slots.held < slots.limit


def _verdict(claim: Claim, state: State) -> SlotVerdict:
    return SlotVerdict(execution_id=claim.execution_id, epoch=claim.epoch, state=state)


def _slots(rows: Rows, flow: str) -> Slots:
    return rows.get(f"{flow}/slots", Slots) or Slots()


def _claim_key(flow: str, execution_id: str) -> str:
    return f"{flow}/claim/{execution_id}"
