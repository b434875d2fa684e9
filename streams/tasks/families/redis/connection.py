"""A connection to Redis from Kestra's `url`, and values on their way in and out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from streams import exact_json
from streams.storage.extras import require_extra
from streams.tasks import Context, TaskError
from streams.tasks.files.rows import json_of, text_of

CONNECT_SECONDS = 10
ANSWER_SECONDS = 60

PREFIX = "io.kestra.plugin.redis."
NO_RECEIPT = {"unknown": "Redis keeps no record of its commands"}
_URL_FORM = "`url` must be of the form redis://user:password@host:6379/0, or rediss:// for TLS"

SerdeType = Literal["STRING", "JSON"]
Command = Sequence[str | bytes | int]


class Redis:
    """Uses redis-py's bare connection. Its client would send a command again if the answer were lost."""

    def __init__(self, context: Context | None, connection: Any) -> None:
        self._context, self._connection = context, connection

    def call(self, *command: str | bytes | int) -> Any:
        return self.call_all([command])[0]

    def call_all(self, commands: Sequence[Command]) -> list[Any]:
        """Sends commands in one round trip."""

        def exchange() -> list[Any]:
            self._connection.send_packed_command(self._connection.pack_commands(commands))
            answers = [self._connection.read_response() for _ in commands]
            # Redis reports the failure of a transaction's command inside the answer to EXEC.
            for each in answers[-1] if isinstance(answers[-1], list) else ():
                if isinstance(each, Exception):
                    raise each
            return answers

        return self._context.wait_for(exchange) if self._context else exchange()


@contextmanager
def connect(context: Context | None, url: str) -> Iterator[Redis]:
    """Connects for the block. Without a context, a cancel does not interrupt it."""
    require_extra("redis", "redis")
    import redis

    is_tls, settings = _from_url(url.strip())
    settings |= {"socket_connect_timeout": CONNECT_SECONDS, "socket_timeout": ANSWER_SECONDS}
    connection: Any = (redis.SSLConnection if is_tls else redis.Connection)(protocol=2, **settings)
    try:
        yield Redis(context, connection)
    except redis.RedisError as error:
        raise TaskError(f"Redis: {error}") from None
    finally:
        connection.disconnect()


def _from_url(url: str) -> tuple[bool, dict[str, Any]]:
    """Reads a URL as Kestra's client does. No error quotes it, since it may hold a password."""
    try:
        parts = urlsplit(url)
        parameters = dict(parse_qsl(parts.query))
        database = int(parameters.get("database") or parameters.get("db") or parts.path.strip("/") or 0)
        settings: dict[str, Any] = {"host": parts.hostname, "port": parts.port or 6379, "db": database}
    except ValueError:
        raise TaskError(_URL_FORM) from None
    if parts.scheme not in ("redis", "rediss") or not parts.hostname:
        raise TaskError(_URL_FORM)
    user, password = (None, parts.username) if parts.password is None else (parts.username, parts.password)
    settings |= {"username": unquote(user or "") or None, "password": unquote(password or "") or None}
    if is_tls := parts.scheme == "rediss":
        check = parameters.get("verifyPeer", "FULL").upper()
        settings["ssl_cert_reqs"] = "none" if check == "NONE" else "required"
        settings["ssl_check_hostname"] = check not in ("NONE", "CA")
    return is_tls, settings


def serialize(value: Any, serde: SerdeType) -> bytes:
    """With JSON, text must be JSON already, and is sent as it is written."""
    if isinstance(value, bytes) and serde == "STRING":
        return value
    if not isinstance(value, str):
        return json_of(value) if serde == "JSON" else text_of(value).encode()
    deserialize(encoded := value.encode(), serde)
    return encoded


def deserialize(stored: bytes | None, serde: SerdeType) -> Any:
    """A value that is not UTF-8 stays bytes."""
    if stored is None:
        return None
    try:
        return exact_json.decode(stored) if serde == "JSON" else stored.decode()
    except (ValueError, RecursionError) as error:
        if serde == "JSON":
            raise TaskError(f"a value is not JSON ({error}); use `serdeType: STRING`") from None
        return stored
