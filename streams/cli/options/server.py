"""The options of a server's ports, history, log and traces."""

from pathlib import Path

import click

from streams.cli.options.common import DURATION, PORT, bundle, option
from streams.server.settings.server import API_PORT, ServerSettings
from streams.storage.extras import require_extra


def _check_tracing(_context: click.Context, _parameter: click.Parameter, url: str | None) -> str | None:
    if url:
        if not url.startswith(("http://", "https://")):
            raise click.BadParameter("write a URL, such as http://collector:4318")
        for library in ("opentelemetry", "opentelemetry.sdk", "opentelemetry.exporter"):
            require_extra("tracing", library)
    return url


history_option = option(
    "--history",
    "history_url",
    metavar="URL",
    show_default="SQLite in the data dir",
    help="History's database.",
)
server_options = bundle(
    "server",
    ServerSettings,
    option("--host", default="127.0.0.1", help="The API needs credentials on any other address."),
    option(
        "--port", type=PORT, show_default=f"{API_PORT} with the API", help="For the API, health and metrics."
    ),
    option("--metrics-port", type=PORT, help="A second port, whose metrics name worker groups to anyone."),
    option("--basic-auth", metavar="USER:PASSWORD", help="Credentials that may do anything."),
    option("--token", "tokens", metavar="NAME:TENANT:read|write:SECRET", multiple=True, help="Repeatable."),
    option(
        "--access-file",
        type=click.Path(path_type=Path),
        help="Providers and grants. It is read again when it changes.",
    ),
    option("--oidc-client-secret", metavar="SECRET", help="Of the provider at which people sign in."),
    history_option,
    option("--history-retention", type=DURATION, show_default="for ever", help="How long history is kept."),
    option(
        "--log-format", type=click.Choice(["text", "json"]), default="text", help="Of this process's log."
    ),
    option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning"], case_sensitive=False),
        default="info",
        help="At debug, every state change is logged.",
    ),
    option(
        "--otlp-endpoint",
        metavar="URL",
        callback=_check_tracing,
        help="An OTLP/HTTP receiver, to which the executor sends traces.",
    ),
)
