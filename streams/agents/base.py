"""What the four stateful agents have in common: they give the rules their context, and write effects."""

import logging
from collections.abc import Iterable

from streams.engine import audit, duties
from streams.engine.context import RuleContext
from streams.engine.effects import (
    CancelTimer,
    Count,
    Effect,
    Journaled,
    Notice,
    SetChore,
    SetTimer,
    Tombstone,
)
from streams.engine.flows import arrivals
from streams.engine.records.base import Message
from streams.engine.records.commands import Start
from streams.engine.records.events import StateChange
from streams.engine.records.jobs import Job
from streams.installation import Installation
from streams.installation.mirror import stamp
from streams.runtime.agent import Agent
from streams.runtime.codec import encode_json
from streams.runtime.log import Headers, Record
from streams.runtime.transaction import Transaction

logger = logging.getLogger(__name__)

TRACE = "traceparent"
DUTIES = "duties"
DONE = ("done", b"true")  # This header marks the tombstone of a job that needs no cancelling.


class EngineAgent(Agent):
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._mirror = installation.mirror

    def timer_headers(self) -> Headers:
        return stamp(self._mirror.refresh())

    def take_over(self, now: int, transaction: Transaction) -> None:
        self._mirror.current()  # The rows may name any offset that their last owner had seen.

    def finish(self, transaction: Transaction) -> None:
        self._mirror.refresh()  # No stamp covers the skip list, so it is read here.

    def _context(self, record: Record, transaction: Transaction, as_of: int | None = None) -> RuleContext:
        if as_of is None:
            as_of = self._mirror.stamp_of(record)
        installation = self._installation
        as_of = installation.catalog.offset if as_of is None else as_of
        return RuleContext(
            transaction.table,
            record.time,
            installation.catalog,
            as_of,
            installation.settings,
            transaction.is_behind,
            record.offset,
        )

    def _audited(self, context: RuleContext, command: Message, effects: list[Effect]) -> list[Effect]:
        entries = audit.entries_for(context, command, effects)
        return [*effects, *entries] if entries and not context.is_first_level else effects

    def _send(
        self, message: Message, context: RuleContext, transaction: Transaction, headers: Headers
    ) -> None:
        match message:
            case StateChange():
                headers = [
                    *headers,
                    (DUTIES, duties.urgency(context, message).value),
                    *_trace_header(message.trace),
                ]
            case Job():
                headers = headers + _trace_header(message.trace)
            case Start(has_place=False) if place := arrivals.place_for(context, message):
                transaction.send(place, stamp(context.as_of))
        transaction.send(message, headers)

    def _write(self, effects: Iterable[Effect], context: RuleContext, transaction: Transaction) -> None:
        headers = stamp(context.as_of)
        for effect in effects:
            match effect:
                case Message():
                    self._send(effect, context, transaction, headers)
                case Count():
                    transaction.counts[effect.name] += effect.amount
                case Journaled():
                    _add_to_journal(effect, transaction)
                case SetTimer():
                    transaction.set_timer(*effect)
                case SetChore():
                    transaction.set_chore(*effect)
                case CancelTimer():
                    transaction.cancel_timer(*effect)
                case Notice():
                    logger.info("%s (partition %d)", effect.text, transaction.partition)
                case Tombstone():
                    marks = [DONE] if effect.is_done else []
                    transaction.send_tombstone("worker-job", effect.key, effect.group, marks)
                    transaction.counts["tombstones"] += 1


def _add_to_journal(changed: Journaled, transaction: Transaction) -> None:
    journal = transaction.notes.setdefault("journal", {})
    for key, row in changed.rows.items():
        journal.pop(key, None)  # A head must follow its task runs.
        journal[key] = encoded = None if row is None else encode_json(row)
        transaction.size += 2 * len(encoded or b"")  # The changelog takes it too.


def _trace_header(trace: str | None) -> Headers:
    return [(TRACE, trace.encode())] if trace else []
