"""The options of a server's port and of its history. Neither library is imported until it is needed."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from streams.api.access import Access
from streams.cli.errors import BadUse
from streams.cli.options import PORT, Config, Duration, bundle, option

if TYPE_CHECKING:
    from streams.history import History

API_PORT = 8080


@dataclass(frozen=True)
class ServerOptions:
    host: str
    port: int | None
    basic_auth: str | None
    tokens: Sequence[str]
    history_url: str | None
    history_retention: int | None

    def access(self, config: Config) -> Access:
        return Access(self.host, self.basic_auth, self.tokens, [config.url] if config.url else [])


@contextmanager
def open_history(url: str | None, data_dir: Path) -> Iterator["History"]:
    from streams.history import BadDatabase, History, HistoryUnavailable

    try:
        with closing(History(url or f"sqlite:///{data_dir.resolve() / 'history.db'}")) as history:
            yield history
    except (BadDatabase, HistoryUnavailable) as error:
        raise BadUse(str(error)) from None


history_option = option(
    "--history",
    "history_url",
    metavar="URL",
    show_default="SQLite in the data dir",
    help="History's database.",
)
server_options = bundle(
    "server",
    ServerOptions,
    option("--host", default="127.0.0.1", help="The API needs credentials on any other address."),
    option(
        "--port", type=PORT, show_default=f"{API_PORT} with the API", help="For the API, health and metrics."
    ),
    option("--basic-auth", metavar="USER:PASSWORD", help="Credentials that may do anything."),
    option("--token", "tokens", metavar="NAME:TENANT:read|write:SECRET", multiple=True, help="Repeatable."),
    history_option,
    option("--history-retention", type=Duration(), show_default="for ever", help="How long history is kept."),
)
