"""`headrace audit`: who did what on a server."""

from typing import Any

import click

from streams.cli.options.common import COUNT, json_option, option
from streams.cli.options.remote import remote_options
from streams.cli.printing import print_json, print_table
from streams.cli.remote.server import Server

PAGE_SIZE = 500


@click.command()
@option("--actor", help="Only what this user or token did.")
@option("--action", help="Only actions that have this in their name, such as kill.")
@option(
    "--outcome", type=click.Choice(["DONE", "ACCEPTED", "REFUSED"], case_sensitive=False), help="Only these."
)
@option("--namespace", help="Only this namespace, with its children.")
@option("--execution", help="Only the execution with this id.")
@option("--limit", type=COUNT, default=50, help="The most entries to list.")
@json_option
@remote_options
def audit(execution: str | None, limit: int, as_json: bool, server: Server, **filters: str | None) -> None:
    """List who deployed, started, approved, killed, held or changed what, newest first."""
    found: list[dict[str, Any]] = []
    page = {"next": None}
    while len(found) < limit:
        size = min(PAGE_SIZE, limit - len(found))
        page = server.get("/audit", **filters, executionId=execution, before=page["next"], size=size)
        found += page["results"] or ()
        if page["next"] is None:
            break
    if as_json:
        print_json(found)
    else:
        print_table(["DATE", "ACTOR", "ACTION", "OUTCOME", "SUBJECT", "DETAILS"], map(_row, found))


def _row(entry: dict[str, Any]) -> list[str]:
    flow = ".".join(filter(None, (entry["namespace"], entry["flowId"])))
    subject = " ".join(filter(None, (flow, entry["executionId"])))
    details = " ".join(f"{name}={value}" for name, value in entry["details"].items())
    return [entry["date"], entry["actor"] or "", entry["action"], entry["outcome"], subject, details]
