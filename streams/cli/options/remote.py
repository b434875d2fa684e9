"""The options and arguments of a command that calls a server's API."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import click

from streams.cli.errors import BadUse
from streams.cli.options.common import DATE, PAIR, bundle, option
from streams.cli.options.names import checked_name, flow_name, tenant_option
from streams.cli.remote.server import Server
from streams.engine.records.base import MAIN_TENANT
from streams.engine.records.states import State

URL_DEFAULT = "http://127.0.0.1:8080"
COMPLETION_SECONDS = 2

Name = tuple[str, str]  # a flow's namespace and id


def completing(offer: Callable[[Server], Iterable[str]]) -> Callable[[click.Context, Any, str], list[str]]:
    """Completes an argument in a shell from what the server has, or with nothing if it does not answer."""

    def complete(context: click.Context, _parameter: Any, typed: str) -> list[str]:
        given = {name: value for name, value in context.params.items() if isinstance(value, str)}
        try:
            url, tenant = given.get("url", URL_DEFAULT), given.get("tenant", MAIN_TENANT)
            server = Server(url, tenant, given.get("basic_auth"), given.get("token"))
            server.set_timeout(COMPLETION_SECONDS)
            return [word for word in offer(server) if word.startswith(typed)]
        except BadUse:
            return []

    return complete


def _flow_names(server: Server) -> list[str]:
    return [f"{each['namespace']}.{each['id']}" for each in server.search("/flows/search", None)]


flow_argument = bundle(
    "name",
    flow_name,
    click.argument(
        "words", metavar="NAMESPACE.FLOW", nargs=-1, required=True, shell_complete=completing(_flow_names)
    ),
)
namespace_argument = click.argument(
    "namespace",
    callback=lambda _context, _parameter, name: checked_name(name),
    shell_complete=completing(lambda server: server.get("/flows/distinct-namespaces")),
)
server_option = option("--server", "url", metavar="URL", default=URL_DEFAULT)
remote_options = bundle(
    "server",
    Server,
    server_option,
    tenant_option,
    option("--basic-auth", metavar="USER:PASSWORD"),
    option("--token", metavar="SECRET", help="A bearer token."),
)


namespace_option = option("--namespace", help="With its children.")
labels_option = option("-l", "--label", "labels", type=PAIR, multiple=True, help="Repeatable.")


def search_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `filters`, the parameters of a search of executions."""
    states = click.Choice(list(State.__members__), case_sensitive=False)

    @namespace_option
    @option("--flow", "flow_id", metavar="ID")
    @option("--state", "states", type=states, metavar="STATE", multiple=True, help="Repeatable.")
    @labels_option
    @option("--since", type=DATE, help="Those that started from this date on, or within an age such as 7d.")
    @option("--until", type=DATE, help="Those that started up to this date.")
    @wraps(command)
    def with_filters(
        namespace: Any, flow_id: Any, states: Any, labels: Any, since: Any, until: Any, **others: Any
    ) -> None:
        given = {
            "namespace": namespace,
            "flowId": flow_id,
            "state": list(states),
            "labels": list(map(":".join, labels)),
            "startDate": since,
            "endDate": until,
        }
        command(filters={word: value for word, value in given.items() if value not in (None, [])}, **others)

    return with_filters
