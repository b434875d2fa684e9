"""A PostgreSQL connection from Kestra's properties."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import parse_qsl

from streams.tasks.errors import TaskError

if TYPE_CHECKING:
    import psycopg

CONNECT_SECONDS = 10

_URL_FORM = "jdbc:postgresql://host:5432/database"
# The JDBC driver's parameters that libpq has too. The rest tune that driver, and are passed over.
_PARAMETERS = {
    "ApplicationName": "application_name",
    "connectTimeout": "connect_timeout",
    "channelBinding": "channel_binding",
    **{name: name for name in ("user", "password", "options", "sslmode", "channel_binding")},
    **{name: name for name in ("sslrootcert", "sslcert", "sslkey", "sslpassword")},
}


@dataclass(kw_only=True)
class Postgres:
    """Use it as `Annotated[Postgres, Inline]`."""

    url: str
    username: str | None = None
    password: str | None = None
    ssl: bool = False
    ssl_mode: Literal["DISABLE", "ALLOW", "PREFER", "REQUIRE", "VERIFY_CA", "VERIFY_FULL"] | None = None
    ssl_root_cert: str | None = None
    ssl_cert: str | None = None
    ssl_key: str | None = None
    ssl_key_password: str | None = None

    @contextmanager
    def connect(self) -> Iterator["psycopg.Connection[Any]"]:
        """In autocommit mode. An error of the database in the block becomes a TaskError."""
        from tempfile import TemporaryDirectory

        import psycopg

        try:
            with TemporaryDirectory(prefix="headrace-") as folder:
                # No prepared statements, which a pooler such as PgBouncer may not carry over.
                settings = self._settings(Path(folder))
                connection = psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
            with closing(connection):
                yield connection
        except psycopg.Error as error:
            raise TaskError(f"PostgreSQL: {str(error).strip()}") from None

    def _settings(self, folder: Path) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "application_name": "headrace",
            "connect_timeout": CONNECT_SECONDS,
            "client_encoding": "UTF8",
        }
        if self.ssl:
            settings["sslmode"] = "verify-full"
        settings |= _from_url(self.url.strip())
        given = {
            "user": self.username,
            "password": self.password,
            "sslmode": self.ssl_mode and self.ssl_mode.lower().replace("_", "-"),
            "sslpassword": self.ssl_key_password,
        }
        settings |= {name: value for name, value in given.items() if value}
        for name, pem in (
            ("sslrootcert", self.ssl_root_cert),
            ("sslcert", self.ssl_cert),
            ("sslkey", self.ssl_key),
        ):
            if pem:
                (folder / name).touch(mode=0o600)
                (folder / name).write_text(pem)
                settings[name] = str(folder / name)
        if settings.get("sslmode") == "verify-full":
            settings.setdefault("sslrootcert", "system")
        # Else the process's PGPASSWORD or ~/.pgpass would go to any host that a flow names.
        settings.setdefault("password", "")
        return settings | {"passfile": str(folder / "none")}


def _from_url(url: str) -> dict[str, Any]:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    address, _, query = url.removeprefix("jdbc:").partition("?")
    try:
        settings = conninfo_to_dict(address) if address.startswith(("postgresql://", "postgres://")) else {}
    except psycopg.Error:
        settings = {}
    if "host" not in settings:
        raise TaskError(f"`url` must be of the form {_URL_FORM}")  # not quoted: it may hold a password
    parameters = dict(parse_qsl(query))
    if parameters.get("ssl") == "true":
        settings["sslmode"] = "verify-full"
    settings |= {_PARAMETERS[name]: value for name, value in parameters.items() if name in _PARAMETERS}
    if schema := parameters.get("currentSchema"):
        path = schema.replace("\\", "\\\\").replace(" ", "\\ ")
        settings["options"] = f"{settings.get('options', '')} -c search_path={path}"
    return settings
