"""A task's calls to Kafka: they end with the task, and say why a cluster does not answer."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from streams.tasks import Context, TaskError

POLL_SECONDS = 0.2

_CALL_SECONDS = 2.0
_ABORT_SECONDS = 5

_T = TypeVar("_T")


class Fenced(TaskError):
    """Another producer has taken the transactional id, or the transaction has timed out."""


def call_client(call: Callable[..., _T], *arguments: Any) -> _T:
    """On a fatal error, a producer's callbacks may raise a bare KafkaError, which is not a BaseException."""
    from confluent_kafka import KafkaError, KafkaException

    try:
        return call(*arguments)
    except KafkaError as error:  # type: ignore[misc]
        fault = KafkaException(error)
    raise fault


class Cluster:
    def __init__(self, context: Context, properties: Mapping[str, str], timeout: float = 60) -> None:
        """Calls wait for `timeout` seconds, unless the Java client's properties set another time."""
        millis = properties.get("max.block.ms") or properties.get("default.api.timeout.ms")
        if millis and not millis.isdecimal():
            raise TaskError("`max.block.ms` and `default.api.timeout.ms` must be whole numbers")
        self.timeout = int(millis) / 1000 if millis else timeout
        self._context = context
        self._client: Any = None
        self._last_error = "no broker has answered"

    @contextmanager
    def client(self, kind: Callable[[dict[str, Any]], _T], settings: dict[str, Any]) -> Iterator[_T]:
        """A Producer or a Consumer that has reached the cluster. Kafka's errors become a TaskError."""
        from confluent_kafka import KafkaException

        try:
            self._client = kind(settings | {"error_cb": self._on_error})
            try:
                self.retrying(lambda seconds: self._client.list_topics(timeout=seconds))
                yield self._client
            finally:
                if hasattr(self._client, "purge"):  # Otherwise closing would wait for what is unsent.
                    self._client.purge()
                if self._client is not None:
                    call_client(self._client.close)
        except KafkaException as error:
            raise TaskError(f"Kafka: {error.args[0].str()}") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The producer commits when the block ends, and aborts if it raises."""
        from confluent_kafka import KafkaError, KafkaException

        self._client.begin_transaction()
        try:
            yield
            self.retrying(self._client.commit_transaction)
        except BaseException as error:
            try:
                call_client(self._client.abort_transaction, _ABORT_SECONDS)
            except KafkaException as refusal:
                self._client = None  # It is dropped, since closing it would try to abort again.
                # Fencing shows as any of several errors, but always as this one to the abort.
                if refusal.args[0].code() == KafkaError._FENCED and isinstance(error, Exception):
                    raise Fenced(f"Kafka: {refusal.args[0].str()}") from None
            raise

    def retrying(self, call: Callable[[float], _T]) -> _T:
        """Repeats a call that takes a timeout, with short ones so that a cancel is seen."""
        from confluent_kafka import KafkaError, KafkaException

        deadline = time.monotonic() + self.timeout
        transient = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN)
        while True:
            self._context.check_cancelled()
            try:
                return call_client(call, min(_CALL_SECONDS, self.timeout))
            except KafkaException as exception:
                if not (exception.args[0].retriable() or exception.args[0].code() in transient):
                    raise
            call_client(self._client.poll, POLL_SECONDS)  # Polling reports errors to `_on_error`.
            if time.monotonic() > deadline:
                raise self.timeout_error()

    def timeout_error(self) -> TaskError:
        return TaskError(f"Kafka did not answer within {self.timeout:g} s: {self._last_error}")

    def _on_error(self, error: Any) -> None:
        if error.name() == "_AUTHENTICATION":
            raise TaskError(f"Kafka refused the login: {error.str()}")
        if error.name() != "_ALL_BROKERS_DOWN":
            self._last_error = error.str()
