"""The requests of a Java trigger.

Kestra's triggers remember what they have seen in the key-value store. Here those writes go to the cursor,
which commits with the events: both or neither.
"""

import base64
import zlib
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from streams import exact_json
from streams.flow.properties import parse_instant
from streams.storage import KvEntry, ValueType
from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.java.requests import Requests, request, without_encryption
from streams.tasks.triggers.kestra_state import is_imported_state
from streams.tasks.triggers.plugin import TriggerContext

_Entries = dict[str, KvEntry | None]  # by NAMESPACE/KEY, with None for a key that was deleted


class TriggerRequests(Requests):
    def __init__(self, context: Context, class_name: str) -> None:
        assert isinstance(context, TriggerContext)
        super().__init__(context, class_name)
        self._trigger = context
        self._first_folder = context.uri("")
        self._entries = _unpacked(context.cursor) if context.cursor else {}
        self._has_changed = False

    @request
    def commit(self, events: list[dict[str, Any]]) -> None:
        cursor = _packed(self._entries) if self._has_changed else None
        if events or cursor:
            self._trigger.commit(without_encryption(events), cursor)
        self._has_changed = False

    def create(self, uri: str) -> int:
        """After each commit, new files belong to the next execution."""
        return super().create(uri.replace(self._first_folder, self._trigger.uri(""), 1))

    def get_value(self, namespace: str, key: str) -> KvEntry | None:
        name, stored = f"{namespace}/{key}", super().get_value(namespace, key)
        entry = self._entries.get(name, stored)
        if stored and is_imported_state(stored) and entry and entry.updated <= stored.updated:
            # This is how the bridge is given bytes.
            return replace(stored, type="JSON", value={"$bytes": stored.value.encode().decode("latin-1")})
        return None if entry and entry.expires and entry.expires <= datetime.now(UTC) else entry

    def set_value(
        self,
        namespace: str,
        key: str,
        overwrite: bool,
        value: Any = None,
        type: ValueType | None = None,
        description: str | None = None,
        expires: str | None = None,
    ) -> None:
        old, now = self.get_value(namespace, key), datetime.now(UTC)
        if old and not overwrite:
            raise TaskError(f"the key {key!r} already exists in {namespace}, and `overwrite` is false")
        # Most polls write back what they read, and the cursor need not be sent again for that.
        self._has_changed |= old is None or old.value != value or expires is not None
        self._entries[f"{namespace}/{key}"] = KvEntry(
            namespace=namespace,
            key=key,
            type=type or "JSON",
            value=value,
            revision=old.revision + 1 if old else 1,
            created=old.created if old else now,
            updated=now,
            expires=parse_instant(expires) if expires else None,
            description=description,
        )

    def delete_value(self, namespace: str, key: str) -> bool:
        if existed := self.get_value(namespace, key) is not None:
            self._entries[f"{namespace}/{key}"], self._has_changed = None, True
        return existed

    def keys(self, namespace: str) -> list[str]:
        own = (each.key for each in self._entries.values() if each and each.namespace == namespace)
        return sorted({*super().keys(namespace), *own})


def _packed(entries: _Entries) -> str:
    """A plugin keeps an entry for every file that it has seen, and a cursor must fit in a record."""
    return base64.b64encode(zlib.compress(exact_json.encode(entries))).decode()


def _unpacked(cursor: str) -> _Entries:
    return exact_json.decode(zlib.decompress(base64.b64decode(cursor)), type=_Entries)
