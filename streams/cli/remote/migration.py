"""`headrace execution migrate`: moves executions to a newer revision."""

from collections.abc import Sequence
from typing import Any

import click

from streams.cli.errors import BadUse
from streams.cli.options.common import COUNT, json_option, option
from streams.cli.options.names import checked_execution_id
from streams.cli.options.remote import remote_options, search_options
from streams.cli.remote.bulk import report
from streams.cli.remote.server import Server
from streams.engine.records.states import FINAL, State

_MIGRATABLE = [state.value for state in State if state is State.FAILED or state not in FINAL]


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@search_options
@option("--revision", type=COUNT, help="The default is the latest.")
@option("--dry-run", is_flag=True, help="Name those that do not fit, and change nothing.")
@json_option
@remote_options
def migrate(
    ids: Sequence[str],
    filters: dict[str, Any],
    revision: int | None,
    dry_run: bool,
    as_json: bool,
    server: Server,
) -> None:
    """Move waiting or failed executions to a newer revision. Those that have failed are restarted."""
    if bool(ids) == bool(filters):
        raise BadUse("Give either ids, or a search by --namespace, --flow, --state or --label.")
    query: dict[str, Any] = {"dryRun": dry_run} | ({"revision": revision} if revision else {})
    if ids:
        body = list(map(checked_execution_id, ids))
        answer = server.call("POST", "/executions/migrate/by-ids", params=query, json=body)
    else:
        query = {"state": _MIGRATABLE, **filters, **query}
        answer = server.call("POST", "/executions/migrate/by-query", params=query)
    report(answer, "would be migrated" if dry_run else "migrated", as_json=as_json)
