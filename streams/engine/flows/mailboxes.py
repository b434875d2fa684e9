"""A mailbox gives each event of one name and key to one wait, and keeps whichever of the two came first.

It also decides when a wait's time is up. So an event that Kafka took in time is never too late, however far
behind the agents are.

    BOX  Mailbox              BOX/event/PLACE  KeptEvent     BOX/id/DIGEST  Remembered
    BOX/turn/PLACE  Claimant  BOX/waiter/NAME  Waiter
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from streams.engine import queues
from streams.engine.context import RuleContext
from streams.engine.effects import CancelTimer, Count, Effect, Refused, SetTimer
from streams.engine.flows.remembering import DAY_MS, recall, remember
from streams.engine.ids import derived_id, digest_of_key
from streams.engine.questions.asking import KEY_CHARACTERS_SHOWN
from streams.engine.records import mailboxes as records
from streams.engine.records.events import Reply
from streams.engine.records.gates import Claimant
from streams.engine.records.mailboxes import Event, KeptEvent, Mailbox, MailboxStatus, Remembered, Waiter
from streams.flow.vault import VALUE_BYTES_MAX, quoted, size_of

EXPIRED_DAYS = 30
LISTED_MAX, LISTED_BYTES_MAX = 100, 600_000


def send(context: RuleContext, command: records.SendEvent) -> list[Effect]:
    if (size := size_of(command.body)) > VALUE_BYTES_MAX:
        message = f"An event's body may take {VALUE_BYTES_MAX:,} bytes, and this has {size:,}"
        # With nobody to tell, the event must become a dead letter.
        raise Refused("invalid", message) if command.request else ValueError(message)
    box, expires = _Box(context, command.key), context.now + command.keep_days * DAY_MS
    event_id = None if command.event_id is None else str(command.event_id)
    if event_id:
        if recall(context, box.name, seen := f"id/{command.id_digest or digest_of_key(event_id)}"):
            return [Count("events_repeated"), *_reply(command, "REPEATED")]
        box.effects.append(remember(context, box.name, seen, Remembered(expires=expires)))
    event = Event(
        name=command.name,
        key=_shown(command.event_key, command.digest),
        body=command.body,
        event_id=event_id and _shown(event_id, command.id_digest),
        at=context.now,
        expires=expires,
        # An empty mailbox has no row to count in, and a returned event must still find its place.
        place=max(box.row.events.next, queues.place_at(context.now, context.offset)),
    )
    woken = box.offer(event)
    return [*box.close(), Count("events_received"), *_reply(command, "DELIVERED" if woken else "KEPT", woken)]


def take_back(context: RuleContext, command: records.ReturnEvent) -> list[Effect]:
    box = _Box(context, command.flow)
    box.offer(command.event)
    return box.close()


def wait(context: RuleContext, command: records.AwaitEvent) -> list[Effect]:
    box = _Box(context, command.flow)
    box.add_wait(command)
    return box.close()


def stop_waiting(context: RuleContext, command: records.StopAwaiting) -> list[Effect]:
    box = _Box(context, command.flow)
    if (waiter := box.remove_waiter(_name_of(command))) and command.is_due:
        box.answer(waiter.wait, None)
    return box.close()


def expire(context: RuleContext, command: records.ExpireEvent) -> list[Effect]:
    box = _Box(context, command.flow)
    kept = context.rows.get(queues.key_of(box.events, command.place), KeptEvent)
    if kept is None or kept.event.expires != command.expires:
        return []
    box.expire(kept.event)
    return box.close()


def clear(context: RuleContext, command: records.ClearMailbox) -> list[Effect]:
    box = _Box(context, command.key)
    status, before = MailboxStatus(kept=box.row.events.size), command.before or box.row.events.next
    oldest = queues.peek(context.rows, box.events, box.row.events, LISTED_MAX, KeptEvent)
    page = list(_fitting(row.event for place, row in oldest if place < before))
    for event in page:
        box.expire(replace(event, expires=context.now))
        box.effects.append(CancelTimer(event.expires, box.timer(event.place)))
        box.row.events.first = event.place + 1
    rest = [replace(command, before=before, request=None, actor=None)] if page else []
    return [*box.close(), *rest, *_reply(command, status=status)]


def keep_expired(context: RuleContext, command: records.KeepExpired) -> list[Effect]:
    event = command.event
    row = Remembered(expires=context.now + EXPIRED_DAYS * DAY_MS, event=event)
    name = f"{event.expires:015d}-{event.place:019d}-{derived_id(event)}"
    return [remember(context, command.flow, name, row)]


def list_expired(context: RuleContext, command: records.ListExpired) -> list[Effect]:
    prefix = f"{command.key}/"
    found = context.rows.scan(prefix, f"{prefix}{command.after}\0", LISTED_MAX + 1, Remembered)
    events = list(_fitting(row.event for _, row in found[:LISTED_MAX] if row.event))
    after = found[len(events) - 1][0].removeprefix(prefix) if len(events) < len(found) else None
    return _reply(command, status=MailboxStatus(events=events, after=after))


def describe(context: RuleContext, command: records.DescribeMailbox) -> list[Effect]:
    box = _Box(context, command.key)
    kept = queues.peek(context.rows, box.events, box.row.events, LISTED_MAX, KeptEvent)
    turns = queues.peek(context.rows, box.turns, box.row.waiters, LISTED_MAX, Claimant)
    status = MailboxStatus(
        kept=box.row.events.size,
        events=list(_fitting(row.event for _, row in kept)),
        waiting=box.row.waiters.size,
        waiters=[turn.name.partition(".")[0] for _, turn in turns],
    )
    return _reply(command, status=status)


class _Box:
    def __init__(self, context: RuleContext, name: str) -> None:
        self.name, self.events, self.turns = name, f"{name}/event/", f"{name}/turn/"
        self.row = context.rows.get(name, Mailbox) or Mailbox()
        self.effects: list[Effect] = []
        self._rows = context.rows
        self._was_idle = not (self.row.events.size or self.row.waiters.size)

    def offer(self, event: Event) -> str | None:
        """Returns the id of the execution that gets it, if any waits."""
        for _, turn in queues.peek(self._rows, self.turns, self.row.waiters, 1, Claimant):
            if waiter := self.remove_waiter(turn.name):
                self.row.waiters.first = waiter.place + 1
                self.answer(waiter.wait, event)
                return waiter.wait.execution_id
        event.place = queues.insert(
            self._rows, self.events, self.row.events, event.place, KeptEvent(event=event)
        )
        expiry = records.ExpireEvent(flow=self.name, place=event.place, expires=event.expires)
        self.effects.append(SetTimer(event.expires, self.timer(event.place), expiry))
        return None

    def expire(self, event: Event) -> None:
        queues.remove(self._rows, self.events, self.row.events, event.place)
        expired = records.KeepExpired(flow=records.expired_of(self.name), event=event)
        self.effects += expired, Count("events_expired")

    def add_wait(self, wait: records.AwaitEvent) -> None:
        if self.row.events.size:
            event = queues.pop(self._rows, self.events, self.row.events, KeptEvent).event
            self.effects.append(CancelTimer(event.expires, self.timer(event.place)))
            self.answer(wait, event)
            return
        name = _name_of(wait)
        place = queues.push(self._rows, self.turns, self.row.waiters, Claimant(name=name))
        self._rows.put(f"{self.name}/waiter/{name}", Waiter(wait=wait, place=place))
        if wait.due is not None:
            stop = records.StopAwaiting(
                flow=self.name, execution_id=wait.execution_id, claim=wait.claim, is_due=True
            )
            self.effects.append(SetTimer(wait.due, name, stop))

    def remove_waiter(self, name: str) -> Waiter | None:
        if waiter := self._rows.get(key := f"{self.name}/waiter/{name}", Waiter):
            self._rows.delete(key)
            queues.remove(self._rows, self.turns, self.row.waiters, waiter.place)
            if waiter.wait.due is not None:
                self.effects.append(CancelTimer(waiter.wait.due, name))
        return waiter

    def answer(self, wait: records.AwaitEvent, event: Event | None) -> None:
        self.effects.append(
            records.EventVerdict(
                execution_id=wait.execution_id,
                mailbox=self.name,
                path=wait.path,
                claim=wait.claim,
                event=event,
            )
        )

    def close(self) -> list[Effect]:
        if self.row.events.size or self.row.waiters.size:
            self._rows.put(self.name, self.row)
        elif not self._was_idle:
            self._rows.delete(self.name)
        return self.effects

    def timer(self, place: int) -> str:
        return derived_id(self.name, place)


def _shown(key: str | int, digest: str | None) -> str:
    """One that comes with its digest has been packed already."""
    return str(key) if digest else quoted(str(key)[:KEY_CHARACTERS_SHOWN])


def _name_of(wait: records.AwaitEvent | records.StopAwaiting) -> str:
    return f"{wait.execution_id}.{wait.claim}"


def _fitting(events: Iterable[Event]) -> Iterator[Event]:
    size = 0
    for event in events:
        if (size := size + size_of(event)) > LISTED_BYTES_MAX:
            return
        yield event


def _reply(
    command: records.EventRequest,
    outcome: str = "",
    execution_id: str | None = None,
    status: MailboxStatus | None = None,
) -> list[Effect]:
    if command.request is None:
        return []
    return [
        Reply(
            request=command.request,
            verdict="done",
            message=outcome,
            execution_id=execution_id,
            mailbox=status,
        )
    ]
