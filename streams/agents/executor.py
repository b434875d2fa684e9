"""The executor: holds each live execution, and applies its commands one after another."""

import re
from base64 import b64decode

from streams.agents.base import TRACE, EngineAgent
from streams.engine.context import RuleContext
from streams.engine.executions import commands as rules
from streams.engine.executions.lifecycle.purposes import early_claim
from streams.engine.ids import derived_id
from streams.engine.journal import is_keep_key
from streams.engine.records.base import Message, flow_key
from streams.engine.records.commands import TRACE_PATTERN, Command, JobEnded, Start
from streams.engine.records.events import Journal
from streams.engine.records.jobs import EMIT, Job
from streams.engine.records.states import State
from streams.flow.vault import quoted
from streams.installation.mirror import is_stamped, stamp
from streams.runtime.errors import Unwritable
from streams.runtime.log import CAN_WAIT, OUTSIDE, Headers, Record
from streams.runtime.transaction import Transaction

JOURNAL_BYTES = 400_000


class Executor(EngineAgent):
    name = "executor"
    topic = "execution-command"

    def can_wait(self, record: Record) -> bool:
        return CAN_WAIT in record.headers

    def handle(self, command: Command, record: Record, transaction: Transaction) -> None:
        _take_trace(command, record)
        as_of = self._mirror.stamp_of(record)
        if as_of is None or not command.execution_id:
            self._stamp_and_resend(command, record, transaction)
        else:
            context = self._context(record, transaction, as_of)
            self._write(self._audited(context, command, rules.apply(context, command)), context, transaction)

    def forward(self, command: Command, record: Record, transaction: Transaction) -> None:
        """Lines from kcat are in order only here, so a start takes its place before it is sent on."""
        if type(command) is Start and not is_stamped(record):
            _take_trace(command, record)
            self._stamp_and_resend(command, record, transaction)
        else:
            super().forward(command, record, transaction)

    def handle_fault(self, command: Command, record: Record, transaction: Transaction, reason: str) -> None:
        transaction.dead_letter(record, reason)
        if command.execution_id:
            context = self._context(record, transaction)
            self._write(rules.apply_fault(context, command, reason), context, transaction)

    def take_over(self, now: int, transaction: Transaction) -> None:
        installation = self._installation
        as_of = self._mirror.current()
        context = RuleContext(transaction.table, now, installation.catalog, as_of, installation.settings)
        self._write(rules.take_over(context), context, transaction)

    def finish(self, transaction: Transaction) -> None:
        super().finish(transaction)
        rows: dict[str, bytes | None] = {}
        size = 0
        for key, row in transaction.notes.get("journal", {}).items():
            size += len(key) + len(row or b"")
            if rows and size > JOURNAL_BYTES and not is_keep_key(key):
                transaction.send_alongside(Journal(partition=transaction.partition, rows=rows))
                rows, size = {}, len(key) + len(row or b"")
            rows[key] = row
        if rows:
            transaction.send_alongside(Journal(partition=transaction.partition, rows=rows))

    def _send(
        self, message: Message, context: RuleContext, transaction: Transaction, headers: Headers
    ) -> None:
        if type(message) is Job and message.plugin == EMIT:
            message = self._emit(message, transaction)
        elif type(message) is Start and (claim := early_claim(message)):
            transaction.send(claim, headers)
        super()._send(message, context, transaction, headers)

    def _emit(self, job: Job, transaction: Transaction) -> JobEnded:
        """The record and the job's result commit together, so a rule hears just what has happened."""
        topic = job.argument["topic"]
        result = JobEnded(
            execution_id=job.execution_id, job=job.number, worker=self.name, state=State.SUCCESS
        )
        parts = self._installation.vault(job.tenant).reveal(job.argument["record"])
        key, value = (None if parts[name] is None else b64decode(parts[name]) for name in ("key", "value"))
        headers = ({TRACE: job.trace} if job.trace else {}) | (parts["headers"] or {})
        record = Record(topic, OUTSIDE, key, value, [(name, text.encode()) for name, text in headers.items()])
        try:
            self._check_outside(record)
        except Unwritable as error:
            result.state, result.error = State.FAILED, str(error)
        else:
            result.value = {"topic": topic}
            transaction.records.append(record)
            transaction.size += len(value or b"")
            transaction.counts["records_emitted"] += 1
        return result

    def _check_outside(self, record: Record) -> None:
        self._installation.log.check_outside(record)

    def _stamp_and_resend(self, command: Command, record: Record, transaction: Transaction) -> None:
        """A command from kcat lacks a stamp, and perhaps an id. This sends it to the topic again with both.

        Deciding them here and acting at once would leave nothing in the log for a replay to go by.
        Unless a trigger sent it, its inputs are plain, even if they look like sealed or stored values.
        """
        if isinstance(command, Start) and not is_stamped(record) and command.trigger is None:
            command.inputs, command.repeatable = quoted(command.inputs), bool(command.execution_id)
        if not command.execution_id:
            command.execution_id = derived_id(record.time, record.partition, record.offset)
        if "stamp" not in transaction.notes:
            transaction.notes["stamp"] = self._mirror.current()
        as_of = transaction.notes["stamp"]
        if isinstance(command, Start) and command.revision and command.trigger:
            key = flow_key(command.tenant, command.namespace, command.flow_id)
            if self._installation.catalog.revision(key, command.revision, as_of) is None:
                as_of = self._mirror.high_watermark()  # The revision was committed with it, a moment ago.
        self._send(command, self._context(record, transaction, as_of), transaction, stamp(as_of))


def _take_trace(command: Command, record: Record) -> None:
    if type(command) is Start and (trace := record.header(TRACE)):
        text = trace.decode(errors="replace")
        command.trace = command.trace or (text if re.match(TRACE_PATTERN, text) else None)
