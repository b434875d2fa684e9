"""Packs the values that must not be written to Kafka as they are.

A value made from a secret is sealed: encrypted, along with the secrets in it, so that they can still be
masked wherever it is used next. One that is too large is stored, and leaves a reference. One that
only looks like either is quoted. Each becomes text with a mark in front, and a template sees
straight through all three.

So a value is either plain or packed. Whatever comes from outside or from a template is plain, and
must pass through `quoted` or `Vault.seal` before it stands in a record.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from streams import exact_json
from streams.flow.masking import MASK, PIECE_CHARACTERS_MIN, Masker, revealing_parts
from streams.pebble import ERROR_LOGS, NeedsWorker, TemplateError

MARK = "⟦"
SEALED = f"{MARK}sealed⟧"
STORED = f"{MARK}stored⟧"
QUOTED = f"{MARK}quoted⟧"
ENCRYPTED = "io.kestra.datatype:aes_encrypted"  # Kestra's form for a SECRET input, which is never shown

VALUE_BYTES_MAX = 128_000
SMALL_BYTES = 1000  # A smaller value is not worth storing by itself.

# A list is hidden whole or not at all, so only the lists that the engine makes need looking into.
_LISTS_OF_OURS = frozenset({"parents", ERROR_LOGS})
_MARKS = (SEALED, STORED, QUOTED)
_LOOK_ALIKE = re.compile('"(?:{})'.format("|".join(map(re.escape, (*_MARKS, ENCRYPTED)))).encode())


def size_of(value: object) -> int:
    return len(exact_json.encode(value))


def is_hidden(value: object) -> bool:
    if isinstance(value, str):
        return value.startswith(_MARKS)
    return type(value) is dict and value.get("type") == ENCRYPTED


def masked_if_sealed(text: str | None) -> str | None:
    return MASK if text and text.startswith(SEALED) else text


def quoted(value: Any) -> Any:
    """A plain value, packed so that no part of it is taken for a sealed or a stored one."""
    if isinstance(value, str):
        if not value.startswith((*_MARKS, ENCRYPTED)):
            return value
    elif not isinstance(value, dict | list) or not _LOOK_ALIKE.search(exact_json.encode(value)):
        return value
    if isinstance(value, dict):
        return {key: quoted(each) for key, each in value.items()}
    return QUOTED + exact_json.encode(value).decode()


def unquoted(value: Any) -> Any:
    is_quoted = isinstance(value, str) and value.startswith(QUOTED)
    return exact_json.decode(value.removeprefix(QUOTED)) if is_quoted else value


def stored_in(values: Any) -> list[str]:
    """The references in a map that `Vault.fit` has made."""
    candidates = values.values() if isinstance(values, dict) else [values]
    return [each for each in candidates if isinstance(each, str) and each.startswith(STORED)]


class Cipher(Protocol):
    """A deterministic cipher, so that a replayed step writes the same bytes. Its methods raise ValueError."""

    def encrypt(self, text: str, tenant: str, /) -> str: ...

    def decrypt(self, token: str, tenant: str, /) -> str: ...


class Damaged(TemplateError):
    """A stored value is gone or garbled, so trying again cannot help."""


class Vault:
    """Opens and hides one tenant's values. `secrets` gathers every secret that has been read.

    This base class has no storage: only a worker's subclass stores and loads values.
    """

    def __init__(self, cipher: Cipher, tenant: str, secrets: set[str] | None = None) -> None:
        self.secrets = set() if secrets is None else secrets
        self._cipher = cipher
        self._tenant = tenant
        self._masker: tuple[set[str], Masker] | None = None

    def store(self, value: Any) -> str:
        """Returns a reference that starts with STORED."""
        raise NeedsWorker("a large value")

    def store_log(self, text: str) -> str:
        """Returns the file's URI, sealed if a secret has been read. Nobody can guess it."""
        raise NeedsWorker("logToFile")

    def load(self, reference: str) -> Any:
        raise NeedsWorker("a stored value")

    def open(self, value: Any) -> Any:
        """What a template should see. Maps are opened as they are read."""
        if isinstance(value, str):
            if value[:1] != MARK:
                return value
            return self.open(self._unwrap(value)) if _is_wrapped(value) else unquoted(value)
        if type(value) is not dict:
            return Opened(value, self) if isinstance(value, Mapping) else value
        if value.get("type") == ENCRYPTED:
            secret = self._crypt(self._cipher.decrypt, str(value.get("value")))
            self.secrets.update(revealing_parts(secret) or {secret})
            return secret
        return Opened(value, self)

    def reveal(self, value: Any, *, inputs_too: bool = False) -> Any:
        """The whole value, as plain JSON. SECRET inputs stay encrypted unless asked for."""
        if isinstance(value, str):
            is_wrapped = _is_wrapped(value)
            return self.reveal(self._unwrap(value), inputs_too=inputs_too) if is_wrapped else unquoted(value)
        if isinstance(value, list):
            return [self.reveal(each, inputs_too=inputs_too) for each in value]
        if is_hidden(value):
            return self.open(value) if inputs_too else value
        if isinstance(value, Mapping):
            return {key: self.reveal(each, inputs_too=inputs_too) for key, each in value.items()}
        return value

    def unwrapped(self, value: Any) -> Any:
        """The value with its outermost wrapping removed, so that a map can be merged or edited."""
        return self.unwrapped(self._unwrap(value)) if isinstance(value, str) and _is_wrapped(value) else value

    def seal(self, value: Any) -> Any:
        """Packs a plain value for a record. It is sealed if any secret has been read."""
        return self.seal_packed(quoted(value))

    def seal_packed(self, value: Any) -> Any:
        if not self.secrets:
            return value
        text = exact_json.encode([value, sorted(self.secrets)]).decode()
        return SEALED + self._crypt(self._cipher.encrypt, text)

    def encrypt_input(self, secret: str) -> dict[str, str]:
        return {"type": ENCRYPTED, "value": self._crypt(self._cipher.encrypt, secret)}

    def mask(self, text: str) -> str:
        """The text without the secrets, whether they stand as they are or encoded."""
        if not self.secrets:
            return text
        if self._masker is None or self._masker[0] != self.secrets:
            self._masker = (known := set(self.secrets)), Masker(known)
        return self._masker[1].mask(text)

    def holds_secret(self, name: str) -> bool:
        """Whether a name, which cannot be sealed, has a secret in it. Short secrets match too many words."""
        return any(len(each) >= PIECE_CHARACTERS_MIN and each in name for each in self.secrets)

    def seal_text(self, text: str) -> str:
        """Seals a log line or an error. Masking is not enough, since it cannot find `secret | upper`."""
        packed: str = quoted(text)
        if not self.secrets:
            return packed
        try:
            return SEALED + self._cipher.encrypt(exact_json.encode([packed, []]).decode(), self._tenant)
        except ValueError as error:
            return f"{MASK} ({error})"

    def fit(self, values: Any) -> Any:
        """A map that a row can hold: its large values are stored, and then, if need be, all of it."""
        if not isinstance(values, dict) or size_of(values) <= VALUE_BYTES_MAX:
            return values
        values = {
            key: self.store(each) if size_of(each) > SMALL_BYTES else each for key, each in values.items()
        }
        return values if size_of(values) <= VALUE_BYTES_MAX else self.store(values)

    def _unwrap(self, text: str) -> Any:
        if text.startswith(STORED):
            return self.load(text)
        value, secrets = exact_json.decode(self._crypt(self._cipher.decrypt, text.removeprefix(SEALED)))
        self.secrets.update(secrets or [MASK])  # A log line lists no secrets, but must stay sealed.
        return value

    def _crypt(self, operation: Callable[[str, str], str], text: str) -> str:
        try:
            return operation(text, self._tenant)
        except ValueError as error:
            raise TemplateError(str(error)) from None


def _is_wrapped(text: str) -> bool:
    return text.startswith((SEALED, STORED))


def unopened(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The map as it was before it was opened."""
    return values._values if isinstance(values, Opened) else values


class Opened(Mapping[str, Any]):
    """A map whose packed values are opened as they are read."""

    __slots__ = ("_values", "_vault")

    def __init__(self, values: Mapping[str, Any], vault: Vault) -> None:
        self._values = values
        self._vault = vault

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        if key in _LISTS_OF_OURS and type(value) is list:
            return [self._vault.open(each) for each in value]
        return self._vault.open(value)

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
