"""A template's only way to anything impure."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, Protocol

from streams.pebble.dialects import Dialect
from streams.pebble.errors import NeedsWorker
from streams.pebble.limits import MAX_STEPS


class Watch(Protocol):
    """Observes one render, so that a worker can pause or stop it."""

    def step(self, spent: int) -> None:
        """Is called before each piece of work, with the steps so far. It may wait, or raise an error."""

    def end(self) -> None: ...


class Host:
    """The pure host: a fixed clock, seeded randomness, and `NeedsWorker` for everything else.

    A worker subclasses it. Its methods report a failure by raising `TemplateError`. Where a method takes a
    namespace, that is the one the template named, else `flow.namespace`, else None.
    """

    dialect: Dialect = "1.3"  # that of the flow whose templates it renders
    steps = MAX_STEPS
    spent = 0  # the steps spent by all of its renders

    def __init__(self, now: datetime, seed: str | Callable[[], str], *, steps: int = MAX_STEPS) -> None:
        """With fewer `steps` than the limit, its renders share them, and then raise `NeedsWorker`."""
        self.steps = steps
        self._now = now
        self._seed = seed
        self._draws = 0

    def watch(self) -> Watch | None:
        """Returns an observer for the render that is starting, if it needs one."""
        return None

    def now(self) -> datetime:
        """The current instant, with a time zone."""
        return self._now

    def set_now(self, now: datetime) -> None:
        self._now = now

    def random_bytes(self, n: int) -> bytes:
        """Fresh bytes on each call, in a sequence that the seed alone decides."""
        import hashlib

        self._draws += 1
        seed = self._seed() if callable(self._seed) else self._seed  # Few templates need one.
        return hashlib.shake_256(f"{self._draws}:{seed}".encode()).digest(n)

    def secret(self, key: str, namespace: str | None) -> str:
        """The secret's text. A missing secret is a `TemplateError`."""
        raise NeedsWorker("secret")

    def kv(self, key: str, namespace: str | None) -> Any:
        """The value stored under `key` in that very namespace. Raises KeyError if there is none."""
        raise NeedsWorker("kv")

    def read(self, path: str, namespace: str | None, revision: int | None) -> str:
        """The text of a namespace file, or of a `kestra://`, `nsfile://` or `file://` URI.

        Binary Ion is its Base64 in the dialect 2.0, and its text in 1.3.
        """
        raise NeedsWorker("read")

    def read_rows(self, uri: str) -> Iterator[Any]:
        """The rows of an Ion file, as JSON values."""
        raise NeedsWorker("a file's rows")

    def write_rows(self, rows: list[Any]) -> str:
        """Stores an Ion file, and returns its URI."""
        raise NeedsWorker("a file's rows")

    def file_size(self, path: str, namespace: str | None) -> int | None:
        """The size in bytes of a file named as for `read`, or None if it does not exist."""
        raise NeedsWorker("fileSize")

    def file_uri(self, path: str, namespace: str | None) -> str:
        """The `kestra://` URI of a namespace file."""
        raise NeedsWorker("fileURI")

    def http(
        self,
        uri: str,
        method: str,
        query: Mapping[str, Any] | None,
        body: Any,
        content_type: str,
        headers: Mapping[str, Any] | None,
        options: Mapping[str, Any] | None,
        accept: str,
    ) -> Any:
        """The response's body: a JSON value if it is JSON, else text. `body` is a JSON value or None."""
        raise NeedsWorker("http")

    def subflow(self, call: Mapping[str, Any]) -> dict[str, Any]:
        """Runs a flow, and gives its `id`, `state`, `outputs` and `labels`. `call` has the arguments."""
        raise NeedsWorker("subflow")

    def encrypt(self, key: str, text: str) -> str:
        """Base64 of a 12-byte nonce and then the AES-GCM ciphertext, under the base64 `key`."""
        raise NeedsWorker("encrypt")

    def decrypt(self, key: str, text: str) -> str:
        raise NeedsWorker("decrypt")

    def random_port(self) -> int:
        """A TCP port that is free on this machine."""
        raise NeedsWorker("randomPort")

    def jq(self, program: str, json_text: str) -> list[Any]:
        """Every output of the jq program on one JSON document."""
        raise NeedsWorker("jq")

    def match_timeout(self) -> float:
        """The seconds allowed to a regular expression that could backtrack."""
        raise NeedsWorker("a regular expression that could backtrack")


class SteadyHost(Host):
    """Answers only what will have the same answer later, and elsewhere."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def now(self) -> datetime:
        raise NeedsWorker("now")

    def random_bytes(self, n: int) -> bytes:
        raise NeedsWorker("randomness")
