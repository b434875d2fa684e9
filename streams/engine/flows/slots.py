"""Gates. A slot belongs to a named claimant in a named epoch, so it cannot leak or double.

A limit has so many slots. A rate is a limit whose slots cool down before they are free again, and a
debounce is a queue of one that opens only after a quiet period.

    GATE/slots  Slots      GATE/claim/NAME  Claim      GATE/queue/PLACE, GATE/holder/NAME  Claimant
"""

from msgspec.structs import asdict

from streams.engine.context import RuleContext
from streams.engine.effects import CancelTimer, Count, Effect, SetTimer
from streams.engine.flows import deadlocks
from streams.engine.queues import RankedQueue
from streams.engine.records.commands import SlotVerdict
from streams.engine.records.events import FlowStatus
from streams.engine.records.gates import (
    AdmitQueued,
    Claim,
    Claimant,
    ReleaseSlot,
    RequestSlot,
    Slots,
    Terms,
    is_pool,
    pools_of,
)
from streams.engine.records.rows import ENTRIES, Gate
from streams.engine.records.states import State
from streams.flow.model import Concurrency

GRANTS_AT_A_TIME = 500
LISTED_MAX = 100
COOLING_STEPS = 100  # A slot may cool for this fraction of its time too long, which bounds the row.
_REFUSALS = {"CANCEL": State.CANCELLED, "FAIL": State.FAILED}


def request(context: RuleContext, command: RequestSlot) -> list[Effect]:
    keeper = Keeper(context, command.flow, command.gate, recovered=command.recovered)
    if command.gate is Gate.INSTALLATION and keeper.slots.limit != command.limit:
        keeper.set_terms(Terms(limit=command.limit))
    elif command.terms:
        keeper.set_terms(command.terms)
    keeper.request(command)
    return keeper.save()


def release(context: RuleContext, command: ReleaseSlot) -> list[Effect]:
    keeper = Keeper(context, command.flow, command.gate)
    claim = keeper.claim(claimant_name(command.execution_id, command.task))
    if claim is None or claim.epoch > command.epoch or (command.if_rate and not keeper.slots.per):
        return []
    keeper.drop(claim)
    keeper.admit()
    return keeper.save()


def admit_queued(context: RuleContext, command: AdmitQueued) -> list[Effect]:
    context.now = max(context.now, command.due)  # The replica that fired it may be ahead of the broker.
    keeper = Keeper(context, command.flow, command.gate, recovered=command.recovered)
    if command.due == keeper.slots.due:
        keeper.slots.due = 0
    keeper.admit()
    return keeper.save() if keeper.exists else []


def set_limit(context: RuleContext, flow: str, concurrency: Concurrency | None) -> list[Effect]:
    effects = []
    for gate in (Gate.FLOW, Gate.ENTRY):
        keeper = Keeper(context, flow, gate)
        if keeper.exists or (concurrency and gate is Gate.FLOW):
            keeper.set_terms(terms_of(concurrency) if concurrency else Terms())
            effects += keeper.save()
    return effects


def terms_of(concurrency: Concurrency) -> Terms:
    return Terms(limit=concurrency.limit, behavior=concurrency.behavior, queue_limit=concurrency.queue_limit)


def status(context: RuleContext, name: str, execution_id: str | None, task: str = "") -> FlowStatus:
    """A gate and its entry are shown as one, with the queue of the inner one in front."""
    found = FlowStatus()
    for gate in (Gate.FLOW, Gate.ENTRY):
        Keeper(context, name, gate).describe(found, execution_id and claimant_name(execution_id, task))
    return found


def claimant_name(execution_id: str, task: str) -> str:
    return f"{execution_id}.{task.partition('/')[0]}" if task else execution_id


def prefix_of(name: str) -> str:
    return f"{pools_of(name)}/pool/{name.rpartition(':')[2]}" if is_pool(name) else name


class Keeper:
    """Keeps the slots and the queue of one gate. `recovered` marks its grants as due to a recovery."""

    def __init__(self, context: RuleContext, name: str, gate: Gate, *, recovered: bool = False) -> None:
        self._effects: list[Effect] = []
        self._rows, self._now = context.rows, context.now
        self._name, self._gate, self._recovered = name, gate, recovered
        self._prefix = prefix_of(name) + "/entry" * (gate in ENTRIES)
        stored = self._rows.get(f"{self._prefix}/slots", Slots)
        self.exists = stored is not None
        self.slots = slots = stored or Slots()
        self._queue = RankedQueue(self._rows, f"{self._prefix}/queue/", slots.queue, slots)
        if not stored and gate is Gate.ENTRY and (inner := self._rows.get(f"{name}/slots", Slots)):
            slots.limit, slots.behavior, slots.queue_limit = inner.limit, inner.behavior, inner.queue_limit
        slots.cooling = [each for each in slots.cooling if each[0] > self._now]

    @property
    def is_idle(self) -> bool:
        return not (self.slots.taken or self._queue.size)

    def set_terms(self, terms: Terms) -> None:
        if longer := terms.per - self.slots.per:  # The recent starts count for the new span.
            moved = ([min(at + longer, self._now + terms.per), count] for at, count in self.slots.cooling)
            self.slots.cooling = [each for each in moved if each[0] > self._now]
        for name, value in asdict(terms).items():
            setattr(self.slots, name, value)
        self.admit()

    def claim(self, claimant: str) -> Claim | None:
        return self._rows.get(f"{self._prefix}/claim/{claimant}", Claim)

    def request(self, command: RequestSlot) -> None:
        if self._is_repeat(command):
            return
        claim = Claim(
            execution_id=command.execution_id,
            epoch=command.epoch,
            priority=command.priority,
            task=command.task,
        )
        if is_pool(self._name) and not self.exists:
            pool = self._name.rpartition(":")[2]
            self._tell(claim, State.FAILED, f"There is no pool `{pool}`. `headrace pool set` makes one")
        elif self._name in command.holding and not self.slots.per:
            self._tell(claim, State.RUNNING)  # It shares the slot of its execution or parent.
        elif command.force or (self._has_room and not self._queue.size and not self.slots.period):
            self._grant(claim)
        else:
            self._wait(claim, command.holding)

    def admit(self) -> None:
        """Gives every free slot to the first in the queue."""
        while self._queue.size and self._has_room and self._now >= self.slots.opens_at:
            if len(self._effects) >= GRANTS_AT_A_TIME:
                self._effects.append(AdmitQueued(flow=self._name, gate=self._gate, recovered=self._recovered))
                return
            if claim := self.claim(self._queue.pop(Claimant).name):
                self._stop_waiting(claim)
                self._grant(claim)

    def drop(self, claim: Claim) -> None:
        slots, claimant = self.slots, _name_of(claim)
        self._rows.delete(f"{self._prefix}/claim/{claimant}")
        if claim.place is not None:
            self._queue.remove(claim.priority, claim.place)
            self._stop_waiting(claim)
            return
        slots.taken -= 1
        self._rows.delete(f"{self._prefix}/holder/{claimant}")
        if slots.per:
            step = max(1, slots.per // COOLING_STEPS)
            free_at = -(-(self._now + slots.per) // step) * step
            if not slots.cooling or slots.cooling[-1][0] < free_at:
                slots.cooling.append([free_at, 0])
            slots.cooling[-1][1] += 1

    def save(self) -> list[Effect]:
        """Writes the gate's row and sets its timer. An idle key leaves neither."""
        slots, is_of_a_key = self.slots, "#" in self._name
        if is_pool(self._name) and not self.exists:
            return self._effects
        due = 0
        if self._queue.size:
            due = (
                slots.opens_at if slots.opens_at > self._now else slots.cooling[0][0] if slots.cooling else 0
            )
        elif is_of_a_key and self.is_idle and slots.cooling:
            due = slots.cooling[-1][0]
        is_gone = is_of_a_key and self.is_idle and not slots.cooling
        if slots.due and (is_gone or 0 < due < slots.due):
            self._effects.append(CancelTimer(slots.due, self._prefix))
            slots.due = 0
        if due and not slots.due:
            slots.due, wake = due, AdmitQueued(flow=self._name, gate=self._gate, due=due)
            self._effects.append(SetTimer(due, self._prefix, wake))
        self._rows.put(f"{self._prefix}/slots", None if is_gone else slots)
        return self._effects

    def describe(self, found: FlowStatus, claimant: str | None = None) -> None:
        slots, queue = self.slots, self._queue
        claim = self.claim(claimant) if claimant else None
        if claim and claim.place is not None:
            found.place = found.queued + queue.count_up_to(claim.priority, claim.place)
        holders = self._rows.keys(f"{self._prefix}/holder/", "", min(slots.taken, LISTED_MAX))
        if self.exists:
            found.limit, found.per = slots.limit, slots.per
        found.holders = sorted({*found.holders, *(key.rpartition("/")[2] for key in holders)})
        found.taken = max(found.taken, slots.taken + self._cooling)
        found.queued += queue.size
        found.next_in_line += (
            each.name for each in queue.peek(LISTED_MAX - len(found.next_in_line), Claimant)
        )
        if queue.size and (slots.period or slots.cooling):
            found.opens_at = slots.opens_at or slots.cooling[0][0]

    @property
    def _cooling(self) -> int:
        return sum(count for _, count in self.slots.cooling)

    @property
    def _has_room(self) -> bool:
        return not self.slots.limit or self.slots.taken + self._cooling < self.slots.limit

    def _is_repeat(self, command: RequestSlot) -> bool:
        if (claim := self.claim(claimant_name(command.execution_id, command.task))) is None:
            return False
        is_forced_out = command.force and claim.place is not None
        if claim.epoch > command.epoch or (claim.epoch == command.epoch and not is_forced_out):
            if command.recovered and claim.epoch == command.epoch and claim.place is None:
                self._tell(claim, State.RUNNING)  # The first grant may have become a dead letter.
            return True
        self.drop(claim)  # It is forced, or a restart has overtaken its last ending's release.
        self.admit()
        return False

    def _wait(self, claim: Claim, holding: list[str]) -> None:
        slots, queue = self.slots, self._queue
        if slots.behavior in _REFUSALS and slots.limit:
            self._tell(claim, _REFUSALS[slots.behavior])
        elif 0 < slots.queue_limit <= queue.size:
            self._tell(
                claim, State.FAILED, f"The flow's `queueLimit` of {slots.queue_limit:,} has been reached"
            )
        elif not slots.per and (ring := deadlocks.note(self._rows, _name_of(claim), holding, self._name)):
            self._tell(claim, State.FAILED, ring)
        else:
            if slots.period:
                slots.waiting_since = slots.waiting_since if queue.size else self._now
                longest = slots.waiting_since + slots.max_wait if slots.max_wait else self._now + slots.period
                slots.opens_at = min(self._now + slots.period, longest)
            self._make_way(claim)
            claim.place = queue.push(claim.priority, Claimant(name=_name_of(claim)))
            self._rows.put(f"{self._prefix}/claim/{_name_of(claim)}", claim)
            self._tell(claim, State.QUEUED)
            self._effects.append(Count("tasks_queued" if claim.task else "executions_queued"))

    def _make_way(self, newcomer: Claim) -> None:
        """A holder that is replaced keeps its slot until it has ended, so the limit holds throughout."""
        behavior, oldest = self.slots.behavior, list[Claim | None]()
        if behavior == "REPLACE":
            holders = self._rows.scan(f"{self._prefix}/holder/", "", self.slots.taken, Claimant)
            live = [
                claim for _, each in holders if (claim := self.claim(each.name)) and not claim.is_replaced
            ]
            if len(live) + self._queue.size < self.slots.limit:
                return
            oldest += sorted(live, key=lambda claim: claim.number)[:1]
        if behavior == "LATEST" or (behavior == "REPLACE" and not oldest):
            count = GRANTS_AT_A_TIME if behavior == "LATEST" else 1
            oldest += (self.claim(each.name) for each in self._queue.peek(count, Claimant))
        for claim in filter(None, oldest):
            if claim.place is None:
                claim.is_replaced = True
                self._rows.put(f"{self._prefix}/claim/{_name_of(claim)}", claim)
            else:
                self.drop(claim)
            self._tell(claim, State.CANCELLED, successor=newcomer.execution_id)

    def _stop_waiting(self, claim: Claim) -> None:
        if is_pool(self._name):
            deadlocks.clear(self._rows, _name_of(claim), self._name)

    def _grant(self, claim: Claim) -> None:
        slots, claimant = self.slots, _name_of(claim)
        slots.taken += 1
        if slots.behavior == "REPLACE":
            claim.number = slots.granted = slots.granted + 1
        claim.place = None
        self._rows.put(f"{self._prefix}/claim/{claimant}", claim)
        self._rows.put(f"{self._prefix}/holder/{claimant}", Claimant(name=claimant))
        self._tell(claim, State.RUNNING)

    def _tell(
        self, claim: Claim, state: State, reason: str | None = None, successor: str | None = None
    ) -> None:
        self._effects.append(
            SlotVerdict(
                execution_id=claim.execution_id,
                epoch=claim.epoch,
                state=state,
                gate=self._gate,
                recovered=self._recovered,
                task=claim.task,
                reason=reason,
                successor=successor,
            )
        )


def _name_of(claim: Claim) -> str:
    return claimant_name(claim.execution_id, claim.task)
