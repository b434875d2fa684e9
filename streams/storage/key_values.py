"""The key-value store: a small JSON file per key, under its namespace."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, Protocol

import msgspec

from streams import exact_json
from streams.storage.errors import StorageError
from streams.storage.files import Files
from streams.storage.uris import KV_FOLDER, ROOT, namespace_uri

MAX_KEY_LENGTH = 250
MAX_VALUE_BYTES = 16 * 2**20

ValueType = Literal["STRING", "NUMBER", "BOOLEAN", "DATETIME", "DATE", "DURATION", "JSON"]

_KEY = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9._-]*")
_SUFFIX = ".json"
_ENTRY_PATH = re.compile(rf"([a-zA-Z0-9][\w/-]*)/{KV_FOLDER}/({_KEY.pattern})\{_SUFFIX}", re.ASCII)


class KvEntry(msgspec.Struct, frozen=True, kw_only=True):
    namespace: str
    key: str
    type: ValueType
    value: Any  # a JSON value; dates and durations are ISO 8601 text
    revision: int
    created: datetime
    updated: datetime
    expires: datetime | None = None
    description: str | None = None
    sealed: bool = False  # The value was made from a secret, and is encrypted.


class Sealer(Protocol):
    secrets: set[str]

    def seal(self, value: Any) -> Any: ...
    def reveal(self, value: Any) -> Any: ...
    def mask(self, text: str) -> str: ...
    def holds_secret(self, name: str) -> bool: ...


class KeyValues:
    """An expired entry counts as absent everywhere, and stays stored until it is purged or replaced."""

    def __init__(self, files: Files, clock: Callable[[], datetime] = lambda: datetime.now(UTC)) -> None:
        self._files = files
        self._clock = clock
        self._sealer: Sealer | None = None

    def sealed_by(self, sealer: Sealer) -> "KeyValues":
        """Returns the same store for a task: it opens sealed values, and seals those made from a secret."""
        store = KeyValues(self._files, self._clock)
        store._sealer = sealer
        return store

    def get(self, tenant: str, namespace: str, key: str) -> KvEntry | None:
        """Returns the namespace's own entry, without looking in its parents."""
        return self._opened(self._read(tenant, namespace, key))

    def get_inherited(self, tenant: str, namespace: str, key: str) -> KvEntry | None:
        """Returns the entry of the namespace, or else of its nearest parent that has one."""
        while (entry := self.get(tenant, namespace, key)) is None and "." in namespace:
            namespace = namespace.rpartition(".")[0]
        return entry

    def set(
        self,
        tenant: str,
        namespace: str,
        key: str,
        value: Any,
        *,
        type: ValueType | None = None,
        ttl: timedelta | None = None,
        expires: datetime | None = None,
        description: str | None = None,
        overwrite: bool = True,
        if_changed: bool = False,
    ) -> KvEntry:
        """Stores a JSON value. `type` is needed only for text that stands for a date or a duration.

        With `if_changed`, the same entry again makes no new revision.
        """

        def replace(old: KvEntry | None) -> KvEntry:
            if old and not overwrite:
                raise StorageError(f"the key {key!r} already exists in {namespace}, and `overwrite` is false")
            new = msgspec.structs.replace(
                self._next_revision(namespace, key, old, value),
                type=type or _type_of(value),
                expires=expires if ttl is None else self._expiry(ttl),
                description=description,
            )
            return old if if_changed and old and _content(old) == _content(new) else new

        return self._write(tenant, _uri(namespace, key), replace)

    def update(
        self, tenant: str, namespace: str, key: str, change: Callable[[KvEntry | None], Any]
    ) -> KvEntry:
        """Stores what `change` makes of the entry, with no write in between. Keeps expiry and description.

        `change` is called again if another writer comes first.
        """

        def revise(old: KvEntry | None) -> KvEntry:
            return self._next_revision(namespace, key, old, change(self._opened(old)))

        return self._write(tenant, _uri(namespace, key), revise)

    def delete(self, tenant: str, namespace: str, key: str) -> bool:
        """Says whether the key existed."""
        uri = _uri(namespace, key)
        return self._live(uri, self._remove(tenant, uri, expired_only=False)) is not None

    def purge(self, tenant: str, namespace: str, wanted: Callable[[str], bool], *, expired_only: bool) -> int:
        """Deletes the keys that `wanted` accepts, and counts them."""
        uris = [_uri(namespace, key) for key in self._stored_keys(tenant, namespace) if wanted(key)]
        return sum(self._remove(tenant, uri, expired_only=expired_only) is not None for uri in uris)

    def keys(self, tenant: str, namespace: str, prefix: str = "") -> list[str]:
        stored = self._stored_keys(tenant, namespace)
        return [key for key in stored if key.startswith(prefix) and self._read(tenant, namespace, key)]

    def namespaces(self, tenant: str) -> list[str]:
        """Returns the namespaces that hold a key, expired or not. This walks all of the tenant's files."""
        return sorted({namespace for namespace, _ in self.names(tenant)})

    def names(self, tenant: str, namespace: str | None = None) -> list[tuple[str, str]]:
        """Returns the namespace and key of each entry, expired or not, in order. It reads none of them."""
        folder = "" if namespace is None else f"{namespace_uri(namespace).removeprefix(ROOT)}/{KV_FOLDER}"
        paths = (f"/{folder}{path}".lstrip("/") for path in self._files.paths(tenant, ROOT + folder))
        found = (_ENTRY_PATH.fullmatch(path) for path in paths if "/_files/" not in path or namespace)
        return sorted((each[1].replace("/", "."), each[2]) for each in found if each)

    def _read(self, tenant: str, namespace: str, key: str) -> KvEntry | None:
        uri = _uri(namespace, key)
        return self._live(uri, self._files.read(tenant, uri))

    def _opened(self, entry: KvEntry | None) -> KvEntry | None:
        if entry is None or not entry.sealed or self._sealer is None:
            return entry
        return msgspec.structs.replace(entry, value=self._sealer.reveal(entry.value), sealed=False)

    def _sealed(self, entry: KvEntry) -> KvEntry:
        if self._sealer is None or not self._sealer.secrets:
            return entry
        if self._sealer.holds_secret(entry.key):
            raise StorageError("the key holds a secret, and only values can be encrypted")
        description = entry.description and self._sealer.mask(entry.description)
        value = self._sealer.seal(entry.value)
        return msgspec.structs.replace(entry, value=value, description=description, sealed=True)

    def _stored_keys(self, tenant: str, namespace: str) -> list[str]:
        return [key for _, key in self.names(tenant, namespace)]

    def _next_revision(self, namespace: str, key: str, old: KvEntry | None, value: Any) -> KvEntry:
        now = self._clock()
        changes = {"type": _type_of(value), "value": value, "updated": now, "sealed": False}
        if old is None:
            return KvEntry(namespace=namespace, key=key, revision=1, created=now, **changes)
        return msgspec.structs.replace(old, revision=old.revision + 1, **changes)

    def _expiry(self, ttl: timedelta) -> datetime:
        try:
            return self._clock() + ttl
        except OverflowError:
            raise StorageError("the TTL ends after the year 9999; leave it out to keep the key") from None

    def _live(self, uri: str, stored: bytes | None) -> KvEntry | None:
        if stored is None:
            return None
        try:
            entry = exact_json.decode(stored, type=KvEntry)
        except msgspec.DecodeError as error:
            raise StorageError(f"the entry at {uri} is corrupt ({error}); delete that file") from None
        return None if entry.expires is not None and entry.expires <= self._clock() else entry

    def _write(self, tenant: str, uri: str, make: Callable[[KvEntry | None], KvEntry]) -> KvEntry:
        made: list[KvEntry] = []

        def change(stored: bytes | None) -> bytes:
            made[:] = [make(self._live(uri, stored))]
            if len(encoded := exact_json.encode(self._sealed(made[0]))) > MAX_VALUE_BYTES:
                raise StorageError(
                    f"the value of {made[0].key!r} is over the limit of {MAX_VALUE_BYTES >> 20} MiB; "
                    "store a file and keep its URI"
                )
            return encoded

        self._files.rewrite(tenant, uri, change)
        return made[0]

    def _remove(self, tenant: str, uri: str, *, expired_only: bool) -> bytes | None:
        """Returns what it has deleted."""
        removed = None

        def change(stored: bytes | None) -> bytes | None:
            nonlocal removed
            stays = expired_only and self._live(uri, stored)
            removed = None if stays else stored
            return stored if stays else None

        self._files.rewrite(tenant, uri, change)
        return removed


def _uri(namespace: str, key: str) -> str:
    if not _KEY.fullmatch(key):
        raise StorageError(
            f"{key!r} is not a key: start with a letter or digit, and go on with those, '.', '_' or '-'"
        )
    if len(key) > MAX_KEY_LENGTH:
        raise StorageError(f"the key {key!r} is over the limit of {MAX_KEY_LENGTH} characters")
    return f"{namespace_uri(namespace)}/{KV_FOLDER}/{key}{_SUFFIX}"


def _content(entry: KvEntry) -> bytes:
    """It is JSON, since to Python `1`, `1.0` and `true` are equal."""
    return exact_json.encode([entry.type, entry.value, entry.expires, entry.description])


def _type_of(value: Any) -> ValueType:
    match value:
        case str():
            return "STRING"
        case bool():
            return "BOOLEAN"
        case int() | float() | Decimal():
            return "NUMBER"
    return "JSON"
