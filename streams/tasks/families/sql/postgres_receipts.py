"""Names a PostgreSQL transaction before its COMMIT, and finds out later what became of it."""

import hashlib
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg

from streams.tasks import Context, TaskError
from streams.tasks.families.once import OutcomeUnknown, Receipt
from streams.tasks.families.sql.postgres_connection import Postgres
from streams.tasks.families.sql.text import Statement

ASK_SECONDS = 60  # how long a server gets to come back, or to end a transaction

_PAUSE_SECONDS = 0.2
# PostgreSQL gives a transaction no id for a notification, or for a change to a foreign table.
_NEEDS_AN_ID = re.compile(
    r"(?i)\A(INSERT|UPDATE|DELETE|MERGE|TRUNCATE|NOTIFY)\b|\bpg_notify\b|\bFROM STDIN\b"
)
# A server that has crashed, or a standby that has taken over, may give an id to a second transaction. A new
# `run` shows both: recovery from a crash resets the statistics, even where the postmaster has survived it.
_SERVER = """SELECT system_identifier::text,
    concat(extract(epoch FROM pg_catalog.pg_postmaster_start_time()), '/', extract(epoch FROM stats_reset)),
    pg_catalog.pg_is_in_recovery() FROM pg_catalog.pg_control_system(), pg_catalog.pg_stat_archiver"""
_OTHER_SESSIONS = """FROM pg_catalog.pg_stat_activity
    WHERE pid <> pg_catalog.pg_backend_pid() AND usename = session_user AND datname = current_database()"""

Connection = psycopg.Connection[Any]


def receipt_of(connection: Connection, writes: Sequence[Statement]) -> Receipt | None:
    """Of the open transaction. None if it has changed nothing."""
    needs_id = any(_NEEDS_AN_ID.search(each.text) for each in writes)
    function = "pg_current_xact_id" if needs_id else "pg_current_xact_id_if_assigned"
    try:
        # The savepoint keeps the transaction whole on a server that lacks or forbids one of the functions.
        found = connection.execute(f"SAVEPOINT headrace; SELECT pg_catalog.{function}()::text")
        found.nextset()
        if (transaction := found.fetchall()[0][0]) is None:
            return None
        [(cluster, run, _)] = connection.execute(_SERVER).fetchall()
    except psycopg.Error as error:
        if connection.broken or isinstance(error, psycopg.errors.QueryCanceled):
            raise
        connection.execute("ROLLBACK TO SAVEPOINT headrace")
        return {"unknown": f"the server cannot name its transactions (SQLSTATE {error.sqlstate})"}
    return {"transaction": transaction, "cluster": cluster, "run": run}


def was_committed(context: Context, server: Postgres, receipt: Receipt) -> bool:
    """Raises OutcomeUnknown if the server cannot tell."""
    deadline = time.monotonic() + ASK_SECONDS
    while True:
        try:
            with server.connect(context) as connection:
                status = _status(connection, receipt)
            if status != "in progress":
                return status == "committed"
            reason = f"its transaction {receipt['transaction']} is still open"
        except TaskError as error:
            reason = f"the server cannot be asked ({error})"
        if time.monotonic() > deadline:
            raise OutcomeUnknown(reason)
        context.sleep(_PAUSE_SECONDS)


def _status(connection: Connection, receipt: Receipt) -> str:
    transaction = receipt["transaction"]
    with connection.transaction():  # Through a pooler, only this makes one server answer every question.
        [(cluster, run, is_standby)] = connection.execute(_SERVER).fetchall()
        if cluster != receipt["cluster"] or is_standby:
            raise OutcomeUnknown(f"`url` now leads to {'a standby' if is_standby else 'another cluster'}")
        try:
            asked = connection.execute("SELECT pg_catalog.pg_xact_status(%s::xid8)", [transaction])
        except psycopg.errors.InvalidParameterValue:  # The id is in the future: a crash has erased it.
            raise psycopg.Rollback from None
        status: str | None = asked.fetchall()[0][0]
        if status is None:
            raise OutcomeUnknown(f"the server no longer remembers its transaction {transaction}")
        if status != "aborted" and run != receipt["run"]:
            raise OutcomeUnknown(
                f"the server has since restarted or failed over, so the id {transaction} may be another's"
            )
        if status == "in progress":  # Its worker is paused or cut off. Ending its session settles it.
            ending = (
                f"SELECT pg_catalog.pg_terminate_backend(pid) {_OTHER_SESSIONS} AND backend_xid::text = %s"
            )
            connection.execute(ending, [str(int(transaction) % 2**32)])
        return status
    return "aborted"


def session_name(context: Context) -> str | None:
    """The `application_name` of every delivery of an attempt, if there can be several."""
    if (installation := context.services.installation_id) is None:
        return None
    attempt = f"{installation}/{context.identity.tenant}/{context.identity.idempotency_key}"
    return f"headrace {hashlib.sha256(attempt.encode()).hexdigest()[:32]}"


def end_earlier_sessions(context: Context, connection: Connection, name: str) -> None:
    """Ends the transactions of earlier deliveries. They cannot commit, but they may hold locks for hours."""
    namesakes = f"{_OTHER_SESSIONS} AND application_name = %s"
    with suppress(psycopg.ProgrammingError, psycopg.NotSupportedError):
        [(latest,)] = connection.execute(f"SELECT max(xact_start)::text {namesakes}", [name]).fetchall()
        if latest:
            # This raises if the job has gone to another worker, whose session it would then be.
            context.leave_note({})
            ending = f"SELECT pg_catalog.pg_terminate_backend(pid) {namesakes} AND xact_start <= %s"
            connection.execute(ending, [name, latest])
