"""Finds the moment in a task's SQL at which `Once` must leave its note: just before the first commit.

A later delivery never goes on from the middle, since the statements that are left may rely on the lost
session's settings and temporary tables.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Protocol

from streams.tasks.families.once import Once, Outputs, Receipt
from streams.tasks.families.sql.queries import BEGIN, COMMIT, Database, Result, execute
from streams.tasks.families.sql.text import Statement

_ACTIVE_TRANSACTION = "25001"  # The SQLSTATE of a statement that cannot run in a transaction.
_COMMITS = re.compile(r"(?i)(COMMIT|END|PREPARE\s+TRANSACTION)\b")
# Outside a transaction, SQLite's SAVEPOINT begins one, which a RELEASE commits.
_MAY_COMMIT_BY_ITSELF = re.compile(r"(?is)(CALL|SAVEPOINT)\b|DO\b.*\b(COMMIT|ROLLBACK|CALL)\b")


class Witness(Database, Protocol):
    """A database that says what its statements have changed."""

    def may_write(self, statement: Statement) -> bool:
        """Whether to run the statement twice could change something twice, outside the task."""

    def commits_by_itself(self, statement: Statement) -> bool:
        """Whether the statement may take lasting effect, or end the transaction, with no COMMIT."""

    def receipt(self, writes: Sequence[Statement]) -> Receipt | None:
        """Of the open transaction, in which `writes` have run. None if they have changed nothing."""


class Guarded:
    """A `Database` that leaves the note before its first commit. The task must end with `finish`.

    A statement that would commit by itself gets a transaction, so that there is a moment for the note. Each
    COMMIT is held back until the next statement comes, or the outputs do.
    """

    def __init__(self, once: Once, database: Witness) -> None:
        self._once, self._database = once, database
        self._writes: list[Statement] = []
        self._held: Statement | None = None

    def in_transaction(self) -> bool:
        return self._held is None and self._database.in_transaction()

    @contextmanager
    def run(self, statement: Statement) -> Iterator[Result | None]:
        self._commit(None)
        with ExitStack() as stack:
            yield self._start(statement, stack)

    def begin(self, statement: Statement) -> None:
        """Opens a transaction for one statement, which the caller then runs."""
        execute(self._once.context, self._database, BEGIN)
        self._writes, self._held = [statement] if self._database.may_write(statement) else [], COMMIT
        if self._database.commits_by_itself(statement):
            with self._unguarded(statement):
                self._writes = []

    def finish(self, outputs: Outputs) -> Outputs:
        self._commit(outputs)
        return outputs

    def _start(self, statement: Statement, stack: ExitStack) -> Result | None:
        database, is_first = self._database, not self._once.has_committed
        if is_first and _COMMITS.match(statement.text) and database.in_transaction():
            self._held = statement
            return None
        if is_first and database.commits_by_itself(statement):
            stack.enter_context(self._unguarded(statement))
        elif is_first and database.may_write(statement):
            if not database.in_transaction():
                return self._start_alone(statement, stack)
            self._writes.append(statement)
        return stack.enter_context(database.run(statement))

    def _start_alone(self, statement: Statement, stack: ExitStack) -> Result | None:
        # To try a procedure in a transaction would run its first part twice, were it to commit.
        if not _MAY_COMMIT_BY_ITSELF.match(statement.text):
            self.begin(statement)
            try:
                return stack.enter_context(self._database.run(statement))
            except Exception as error:
                if getattr(error, "sqlstate", None) != _ACTIVE_TRANSACTION:
                    raise
            self._writes, self._held = [], None
            execute(self._once.context, self._database, Statement("ROLLBACK", []))
        stack.enter_context(self._unguarded(statement))
        return stack.enter_context(self._database.run(statement))

    def _unguarded(self, statement: Statement) -> AbstractContextManager[None]:
        return self._once.committing({"unknown": f"its {statement.verb} statement ran outside a transaction"})

    def _commit(self, outputs: Outputs | None) -> None:
        if (commit := self._held) is None:
            return
        writes, self._writes, self._held = self._writes, [], None
        with ExitStack() as stack:
            if writes and (receipt := self._database.receipt(writes)):
                stack.enter_context(self._once.committing(receipt, outputs))
            execute(self._once.context, self._database, commit)
