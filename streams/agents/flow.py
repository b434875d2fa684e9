"""The flow agent: revisions, slots, schedules, cursors, precondition windows and mailboxes."""

from streams.agents.base import EngineAgent
from streams.engine.effects import Refused
from streams.engine.flows import commands as rules
from streams.engine.records.base import Message
from streams.engine.records.commands import Start
from streams.engine.records.mailboxes import SendEvent
from streams.flow.vault import quoted
from streams.installation.mirror import is_stamped
from streams.runtime.log import Record
from streams.runtime.transaction import Transaction


class FlowAgent(EngineAgent):
    name = "flow"
    topic = "flow-command"

    def handle(self, command: Message, record: Record, transaction: Transaction) -> None:
        if isinstance(command, SendEvent) and not is_stamped(record):
            command.body = quoted(command.body)  # It is from kcat, and plain whatever it looks like.
        context = self._context(record, transaction)
        effects = self._audited(context, command, rules.apply(context, command))
        self._write((each for each in effects if not isinstance(each, Start)), context, transaction)
        for start in (each for each in effects if isinstance(each, Start)):
            # Its revision may be in this transaction, at an offset not known yet. The executor stamps it.
            self._send(start, context, transaction, [])

    def handle_fault(self, command: Message, record: Record, transaction: Transaction, reason: str) -> None:
        transaction.dead_letter(record, reason)
        self._write(
            rules.refuse(command, Refused("invalid", reason)), self._context(record, transaction), transaction
        )
