"""The settings of a server's ports, history, log and traces. History's libraries are imported on use."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from streams.api.auth.access import Access
from streams.runtime.errors import SetupError
from streams.user_files.config import Config

if TYPE_CHECKING:
    from streams.history import History

API_PORT = 8080


@dataclass(frozen=True)
class ServerSettings:
    host: str
    port: int | None
    metrics_port: int | None
    basic_auth: str | None
    tokens: Sequence[str]
    access_file: Path | None
    oidc_client_secret: str | None
    history_url: str | None
    history_retention: int | None
    log_format: str
    log_level: str
    otlp_endpoint: str | None

    def access(self, config: Config) -> Access:
        urls = [config.url] if config.url else []
        return Access(
            self.host, self.basic_auth, self.tokens, urls, self.access_file, self.oidc_client_secret
        )


def history_url_in(url: str | None, data_dir: Path) -> str:
    return url or f"sqlite:///{data_dir.resolve() / 'history.db'}"


@contextmanager
def open_history(url: str | None, data_dir: Path) -> Iterator["History"]:
    from streams.history import BadDatabase, History, HistoryUnavailable

    try:
        with closing(History(history_url_in(url, data_dir))) as history:
            yield history
    except (BadDatabase, HistoryUnavailable) as error:
        raise SetupError(str(error)) from None
