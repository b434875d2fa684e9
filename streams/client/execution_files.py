"""Deletes an execution's files, but not the large values that its relatives still use.

A large value is a file of the execution that made it, and others hold only a reference: a parent, a
child, a replay, a retry or a triggered flow. All of those share its correlation id. So a deleted
execution leaves a note under that id, and its values go once history shows that nobody refers to them.
"""

from contextlib import suppress

import msgspec

from streams.engine.ids import derived_id
from streams.engine.journal import decode_row, stored_uris
from streams.engine.records.rows import CORRELATION_ID, Execution, link_key
from streams.flow.problems import FlowError
from streams.flow.vault import stored_in
from streams.history import History, purging
from streams.installation import Installation
from streams.runtime.transaction import NEVER
from streams.storage import StorageError, child_uri, execution_uri
from streams.storage.executions import delete_all_but_values
from streams.storage.uris import ROOT, VALUES_FOLDER

# A flow trigger tells its source of the run that it starts, but not before that source is over.
TRIGGER_GRACE_MS = 24 * 3600 * 1000

_NOTES = f"{ROOT}_deleted"


class Note(msgspec.Struct, rename="camel"):
    """The values of a deleted execution, and who may use them."""

    folder: str
    correlation_id: str
    caller: str | None
    started: list[str]
    keep_until: int


class ExecutionFiles:
    def __init__(self, installation: Installation, tenant: str) -> None:
        self._installation = installation
        self._files = installation.services.files
        self._tenant = tenant

    def has_values(self, execution: purging.Ended) -> bool:
        with suppress(StorageError):  # A namespace that storage cannot name has no files.
            return bool(self._files.list(self._tenant, child_uri(_folder(execution), VALUES_FOLDER)))
        return False

    def note_for(self, history: History, execution: purging.Ended) -> Note | None:
        """Makes the note. Call it before the execution is deleted, with a history that has all of it."""
        rows = history.rows(self._tenant, execution.id)
        if execution.id not in rows:
            return None
        head: Execution = decode_row(rows[execution.id])
        children = [decode_row(row).child for key, row in rows.items() if key.startswith(link_key(head.id))]
        return Note(
            _folder(execution),
            head.labels.get(CORRELATION_ID, head.id),
            head.caller.execution_id if head.caller else None,
            [*children, *filter(None, [head.successor])],
            self._keep_until(head),
        )

    def delete(self, execution: purging.Ended, note: Note | None) -> int:
        """Deletes every file but the values, stores the note, and returns how many files it deleted."""
        if note:
            uri = child_uri(_notes_of(note.correlation_id), f"{execution.id}.json")
            with self._files.create(self._tenant, uri) as file:
                file.write(msgspec.json.encode(note))
        with suppress(StorageError):
            return len(delete_all_but_values(self._files, self._tenant, _folder(execution)))
        return 0

    def notes(self, correlation_id: str | None = None) -> list[str]:
        return self._files.list(self._tenant, _NOTES if correlation_id is None else _notes_of(correlation_id))

    def delete_unused_values(self, history: History, notes: list[str]) -> int:
        """Returns how many values it deleted. History must be at least as new as the notes."""
        deleted, references = 0, dict[str, set[str]]()
        for uri in notes:
            if (content := self._files.read(self._tenant, uri)) is None:
                continue  # Another delete or purge was quicker.
            note = msgspec.json.decode(content, type=Note)
            if self._may_gain_users(history, note):
                continue
            if note.correlation_id not in references:
                references[note.correlation_id] = purging.references(
                    history, self._tenant, note.correlation_id
                )
            values = set(self._files.list(self._tenant, note.folder))
            used = values & (references[note.correlation_id] | purging.references_of(history, note.started))
            used |= {
                inner for each in used for inner in stored_uris(self._files.read(self._tenant, each) or b"")
            }
            if not used:
                deleted += len(self._files.delete_tree(self._tenant, note.folder))
                self._files.delete(self._tenant, uri)
            else:
                deleted += sum(self._files.delete(self._tenant, each) for each in values - used)
        return deleted

    def _may_gain_users(self, history: History, note: Note) -> bool:
        """Whether a reference may be on its way to an execution, where history cannot see it."""
        caller = note.caller and history.head(self._tenant, note.caller)
        return (
            self._installation.log.now() < note.keep_until
            or bool(caller and not caller.is_over)
            or not purging.knows_all(history, note.started)
        )

    def _keep_until(self, head: Execution) -> int:
        """Returns until when a flow trigger may use the outputs. A precondition may keep them for ever."""
        catalog, as_of = self._installation.catalog, self._installation.mirror.refresh()
        listeners = catalog.listeners(head.tenant, head.namespace, head.flow_id, as_of)
        if not listeners or not stored_in(head.outputs):
            return 0
        with suppress(FlowError):
            triggers = [each for listener in listeners for each in catalog.compile(listener).triggers]
            if not any(each.preconditions for each in triggers):
                return head.history[-1].at + TRIGGER_GRACE_MS
        return NEVER


def _folder(execution: purging.Ended) -> str:
    return execution_uri(execution.namespace, execution.flow_id, execution.id)


def _notes_of(correlation_id: str) -> str:
    return child_uri(_NOTES, derived_id(correlation_id))
