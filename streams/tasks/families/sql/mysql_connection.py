"""A connection to MySQL or MariaDB from a JDBC URL, and from nothing that belongs to the worker."""

import re
import socket
import ssl
import threading
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql.constants import CLIENT
from pymysql.converters import encoders
from pymysql.protocol import LoadLocalPacketWrapper

from streams.tasks import Context, TaskError
from streams.tasks.files.local import open_local

CONNECT_SECONDS = 10

_PACKET_BYTES = 2**14
_URL_FORM = "jdbc:mysql://host:3306/database"
# To pass over one of these would reach another server, trust another one, or give other values.
_REFUSED = re.compile(
    r"(?i).*(socket$|socketFactory|pipe)|dbname|(host|port)$|.*(KeyStore|TrustStore)|serverSslCert|socks|"
    r"sessionVariables|initSql|tinyInt1isBit|useAffectedRows|createDatabaseIfNotExist"
)
# MySQL's names for `sslMode`, and MariaDB's.
_SSL_MODES = {"DISABLE": "DISABLED", "TRUST": "REQUIRED", "VERIFY_FULL": "VERIFY_IDENTITY"}


def settings_of(url: str, username: str | None, password: str | None) -> dict[str, Any]:
    """PyMySQL's arguments. No error quotes the URL, since it may hold a password."""
    try:
        parts = urlsplit(url.removeprefix("jdbc:"))
        port = parts.port or 3306
        if parts.scheme not in ("mysql", "mariadb") or not parts.hostname or "," in parts.hostname:
            raise ValueError
    except ValueError:
        raise TaskError(f"`url` must be of the form {_URL_FORM}") from None
    parameters = dict(parse_qsl(parts.query))
    if name := next(filter(_REFUSED.match, parameters), None):
        raise TaskError(f"`url` cannot have the parameter {name}; its form is {_URL_FORM}")
    if not (user := username or parameters.get("user") or unquote(parts.username or "")):
        raise TaskError("give `username`")
    return {
        "host": parts.hostname,
        "port": port,
        "database": unquote(parts.path.strip("/")) or None,
        "user": user,
        "password": (password or parameters.get("password") or unquote(parts.password or "")).encode(),
        "connect_timeout": CONNECT_SECONDS,
        **_tls(parameters),
    }


def _tls(parameters: dict[str, str]) -> dict[str, Any]:
    older = {
        ("requireSSL", "true"): "REQUIRED",
        ("verifyServerCertificate", "true"): "VERIFY_CA",
        ("useSSL", "false"): "DISABLED",
    }
    implied = [mode for (name, value), mode in older.items() if parameters.get(name, "").lower() == value]
    mode = parameters.get("sslMode", implied[-1] if implied else "PREFERRED").upper().replace("-", "_")
    match mode := _SSL_MODES.get(mode, mode):
        case "DISABLED" | "PREFERRED":
            return {"ssl_disabled": mode == "DISABLED"}
        case "REQUIRED":
            return {"ssl": {"verify_mode": False}}
        case "VERIFY_CA" | "VERIFY_IDENTITY":
            (trusting := ssl.create_default_context()).check_hostname = mode == "VERIFY_IDENTITY"
            return {"ssl": trusting}
    raise TaskError("`sslMode` in `url` must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")


class Connection(pymysql.Connection):
    """Sends one file for LOAD DATA LOCAL. PyMySQL would send any file of the worker that a server asked for.

    Its own sending stays off, so if these private methods are ever renamed, no file is sent at all.
    """

    context: Context
    local_file: Path
    _is_first_packet = False

    def _read_query_result(self, unbuffered: bool = False) -> Any:
        self._is_first_packet = True
        return super()._read_query_result(unbuffered)  # type: ignore[misc]

    def _read_packet(self, *kind: Any) -> Any:
        is_first, self._is_first_packet = self._is_first_packet, False
        packet = super()._read_packet(*kind)  # type: ignore[no-untyped-call]
        if not (is_first and packet.is_load_local_packet()):
            return packet
        if LoadLocalPacketWrapper(packet).filename != bytes(self.local_file) or not self.local_file.exists():
            raise TaskError("LOAD DATA LOCAL can read only '{{ inputFile }}', which `inputFile` must give")
        with open_local(self.context, self.local_file) as file:
            # The server would take a byte order mark for part of the first value.
            file.seek(len(BOM_UTF8) if file.read(len(BOM_UTF8)) == BOM_UTF8 else 0)
            for chunk in iter(partial(file.read, _PACKET_BYTES), b""):
                self.write_packet(chunk)
        self.write_packet(b"")
        return self._read_packet()

    def abandon(self) -> None:
        """Closes at once. PyMySQL would first read whatever rows are left, when its result is collected."""
        if result := self._result:  # type: ignore[attr-defined]
            result.unbuffered_active, result.has_next = False, False
        with suppress(pymysql.Error):
            self.close()


@contextmanager
def connect(context: Context, settings: dict[str, Any], local_file: Path) -> Iterator[Connection]:
    """Connects in autocommit mode. Values are read as text. An error of the server becomes a TaskError."""
    no_decoders: Any = encoders
    flags = CLIENT.LOCAL_FILES | CLIENT.FOUND_ROWS  # As in JDBC, an UPDATE counts the rows that it finds.
    connection = Connection(
        autocommit=True, conv=no_decoders, client_flag=flags, defer_connect=True, **settings
    )
    connection.context, connection.local_file = context, local_file
    try:
        context.wait_for(connection.connect)
        with _cancelling(context, connection, settings):
            yield connection
    except pymysql.Error as error:
        context.check_cancelled()
        raise TaskError(f"MySQL: {error.args[-1] or 'the connection is lost'}") from None
    finally:
        connection.abandon()


@contextmanager
def _cancelling(context: Context, connection: Connection, settings: dict[str, Any]) -> Iterator[None]:
    """After a cancel, has the server end the session. It would finish a statement whose client had left."""
    wire, session = connection._sock, int(connection.thread_id())  # type: ignore[attr-defined, no-untyped-call]

    def end_session() -> None:
        with suppress(pymysql.Error), pymysql.connect(read_timeout=CONNECT_SECONDS, **settings) as other:
            other.query(f"KILL {session}")
        with suppress(OSError):
            socket.socket.shutdown(wire, socket.SHUT_RDWR)

    thread = threading.Thread(target=end_session, daemon=True)
    try:
        with context.on_cancel(thread.start):
            yield
    finally:
        if thread.is_alive():  # The socket is about to close under the thread.
            thread.join()
