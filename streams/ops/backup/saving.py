"""What of an installation goes into a backup: the catalog, two tables, unread input and the audit trail.

Whatever belongs to a partition or a worker is left behind, and commands take its place: a parked start is
sent again, and a job that was waiting or out is handed back, so that the executor books it anew.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from streams.engine.executions.lifecycle.recovery import INDEX
from streams.engine.journal import decode_row, execution_of, is_head
from streams.engine.records.base import Message
from streams.engine.records.commands import JobLost
from streams.engine.records.rows import Booking, Execution, Stage, Values
from streams.engine.records.unstarted import Parked
from streams.installation.identities import Identities
from streams.installation.mirror import stamp
from streams.ops.backup.file import Header, SavedRecord, write_file
from streams.runtime.codec import JSON_HEADERS, encode_json
from streams.runtime.errors import SetupError
from streams.runtime.log import Log, Record
from streams.runtime.messages import Chores, Position, Timer
from streams.runtime.shard import POSITION
from streams.runtime.topics import changelog_of
from streams.runtime.transaction import TIMERS, TimerRow, timers_in

INPUTS = {"executor": "execution-command", "flow": "flow-command", "state-change": "execution-state-change"}

_TOPICS = ("catalog", "audit", *INPUTS.values(), *map(changelog_of, INPUTS))
_PARTITION_ROWS = ("!", "~")
_PARTITION_COMMANDS = (b'{"type":"Unpark"', b'{"type":"Sweep"')

R = TypeVar("R")
Table = dict[str, bytes]


def save(log: Log, path: Path) -> None:
    """Raises SetupError, and leaves no file, if anything is written to the installation meanwhile."""
    ends = {topic: _ends(log, topic) for topic in _TOPICS}
    identities = [each for part, each in Identities(log).read().items() if part != "history"]
    header = Header(at=log.now(), catalog_end=ends["catalog"][0], identities=identities)
    write_file(path, header, _entries(log, ends))


def _entries(log: Log, ends: Mapping[str, dict[int, int]]) -> Iterator[SavedRecord]:
    for record in _read(log, "catalog", {0: None}, ends["catalog"]):
        yield SavedRecord(
            topic="catalog", key=record.key, value=record.value, headers=record.headers, offset=record.offset
        )
    for agent, topic in INPUTS.items():
        for partition in ends[topic]:
            table = _table(log, changelog_of(agent), partition, ends[changelog_of(agent)])
            position = row_as(Position, table.get(POSITION))
            yield from _rows(changelog_of(agent), table)
            yield from _parked_starts(table)
            for record in _read(log, topic, {partition: position.offset if position else None}, ends[topic]):
                if not (record.value or b"").startswith(_PARTITION_COMMANDS):
                    yield _saved(record)
            yield from _jobs_handed_back(table, ends["catalog"][0])  # These must follow any result of theirs.
    yield from map(_saved, _read(log, "audit", {0: None}, ends["audit"]))
    for topic, before in ends.items():
        if any(_read(log, topic, before, _ends(log, topic))):
            raise SetupError(
                f"Something still writes to {topic}. Stop every replica and every producer first."
            )


def _timers(topic: Any, key: str, row: Timer | Chores) -> Iterator[SavedRecord]:
    """Timers that share a row may come to lie on different partitions, so each gets a row of its own."""
    for place, timer in enumerate(timers_in(row)):
        own = key if timer is row else f"{key}/{place}"
        yield SavedRecord(topic=topic, route=timer.key, key=own.encode(), value=msgspec.json.encode(timer))


def _rows(topic: Any, table: Table) -> Iterator[SavedRecord]:
    known = {key for key, row in table.items() if is_head(key) and _is_in_history(row)}
    for key in sorted(table, key=is_head):  # History wants a head after its task runs.
        row = table[key]
        if key.startswith(TIMERS):
            yield from _timers(topic, key, msgspec.json.decode(row, type=TimerRow))
            continue
        if key.startswith(INDEX):
            route = key.removeprefix(INDEX)
        elif key.startswith(_PARTITION_ROWS) or (is_head(key) and row_as(Parked, row) is not None):
            continue
        else:
            route = key.partition("/")[0]
        journaled = execution_of(key) in known and _is_journal_row(row)
        yield SavedRecord(topic=topic, route=route, key=key.encode(), value=row, journaled=journaled)


def _is_in_history(row: bytes) -> bool:
    head = row_as(Execution, row)
    return bool(head and head.changes and head.stage not in (Stage.PURGING, Stage.REVIVING))


def _is_journal_row(row: bytes) -> bool:
    try:
        return bool(decode_row(row))
    except msgspec.DecodeError:
        return False


def _parked_starts(table: Table) -> Iterator[SavedRecord]:
    pages = (row_as(Values, table[key]) for key in sorted(table) if key.startswith("!page/"))
    places = {
        name: place for place, name in enumerate(name for page in pages if page for name in page.values)
    }
    parked = [found for key, row in table.items() if is_head(key) and (found := row_as(Parked, row))]
    for each in sorted(parked, key=lambda each: (each.at, places.get(each.start.key, -1))):
        yield _command(each.start, each.catalog)


def _jobs_handed_back(table: Table, catalog: int) -> Iterator[SavedRecord]:
    for key, row in table.items():
        execution_id, is_job, number = key.partition("/j/")
        if is_job and (booking := row_as(Booking, row)) and booking.work:
            lost = JobLost(execution_id=execution_id, job=int(number), worker="restore", handed_back=True)
            yield _command(lost, catalog)


def _command(command: Message, catalog: int) -> SavedRecord:
    headers = JSON_HEADERS + stamp(catalog)
    return _saved(Record("execution-command", 0, command.key.encode(), encode_json(command), headers))


def _saved(record: Record) -> SavedRecord:
    topic: Any = record.topic
    route = (record.key or b"").decode(errors="replace")
    headers = [(name, value) for name, value in record.headers if value is not None]
    return SavedRecord(topic=topic, route=route, key=record.key, value=record.value, headers=headers)


def row_as(kind: type[R], row: bytes | None) -> R | None:
    """Returns None for a row of another type, and for a damaged one, which a backup keeps as it is."""
    try:
        return msgspec.json.decode(row or b"", type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _table(log: Log, changelog: str, partition: int, ends: Mapping[int, int]) -> Table:
    table: Table = {}
    for record in _read(log, changelog, {partition: None}, ends):
        key = (record.key or b"").decode()
        if record.value is None:
            table.pop(key, None)
        else:
            table[key] = record.value
    return table


def _ends(log: Log, topic: str) -> dict[int, int]:
    return log.ends(topic, range(log.partitions(topic)))


def _read(
    log: Log, topic: str, starts: Mapping[int, int | None], ends: Mapping[int, int]
) -> Iterator[Record]:
    if unread := {partition: start for partition, start in starts.items() if (start or 0) < ends[partition]}:
        with closing(log.reader(topic, unread)) as reader:
            while any(reader.positions[partition] < ends[partition] for partition in unread):
                yield from (each for each in reader.poll(0.1) if each.offset < ends[each.partition])
