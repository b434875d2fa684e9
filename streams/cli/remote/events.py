"""`headrace event`: the events that a server's tasks wait for."""

from collections.abc import Callable
from typing import Any, BinaryIO

import click

from streams import exact_json
from streams.cli.errors import BadUse
from streams.cli.options.common import COUNT, days_option, json_option, option
from streams.cli.options.names import checked_name, key_in_path
from streams.cli.options.remote import remote_options
from streams.cli.printing import one_line, print_json, print_table
from streams.cli.remote.server import Server
from streams.flow.model import EVENT_DAYS

_OUTCOMES = {
    "DELIVERED": "Delivered to {executionId}",
    "KEPT": "Kept, since nothing waits for it yet",
    "REPEATED": "Dropped, since an event with this id has come before",
}


def _name_argument(name: str) -> Callable[[Any], Any]:
    return click.argument(name, callback=lambda _context, _parameter, text: checked_name(text))


@click.group()
def event() -> None:
    """Send the events that tasks wait for, and see those that are kept."""


@event.command()
@_name_argument("namespace")
@_name_argument("name")
@click.argument("key")
@option("--body", metavar="JSON")
@option("--body-file", type=click.File("rb"), metavar="FILE", help="Its body, or - for the standard input.")
@option("--event-id", metavar="ID", help="A second event with this name, key and id is dropped.")
@days_option("--keep-days", f"How long it is kept, and its id known. The default is {EVENT_DAYS}.")
@json_option
@remote_options
def send(
    namespace: str,
    name: str,
    key: str,
    body: str | None,
    body_file: BinaryIO | None,
    event_id: str | None,
    keep_days: int | None,
    as_json: bool,
    server: Server,
) -> None:
    """Send an event. It is kept if nothing waits for it yet."""
    if body is not None and body_file:
        raise BadUse("Give --body or --body-file, not both.")
    query = {"eventId": event_id, "keepDays": keep_days}
    receipt = server.call(
        "POST",
        f"/events/{namespace}/{name}/{key_in_path(key)}",
        params={word: value for word, value in query.items() if value is not None},
        content=body_file.read() if body_file else (body or "").encode(errors="surrogateescape"),
        repeatable=True,
    )
    if as_json:
        print_json(receipt)
    elif receipt["outcome"] == "REPEATED" and event_id is None:
        click.echo("Sent, but the answer was lost. `headrace event show` says whether it is still kept")
    else:
        click.echo(_OUTCOMES[receipt["outcome"]].format_map(receipt))


@event.command()
@_name_argument("namespace")
@_name_argument("name")
@click.argument("key")
@json_option
@remote_options
def show(namespace: str, name: str, key: str, as_json: bool, server: Server) -> None:
    """Print the events that are kept for a name and a key, or the executions that wait for one."""
    mailbox = server.get(f"/events/{namespace}/{name}/{key_in_path(key)}")
    if as_json:
        print_json(mailbox)
        return
    click.echo(f"{mailbox['kept']} kept, {mailbox['waiting']} waiting")
    for place, waiter in enumerate(mailbox["executionIds"], 1):
        click.echo(f"place {place}: {waiter}")
    if mailbox["events"]:
        _print_events(mailbox["events"])


@event.command()
@_name_argument("namespace")
@_name_argument("name")
@click.argument("key")
@remote_options
def clear(namespace: str, name: str, key: str, server: Server) -> None:
    """Let the events that are kept for a name and a key expire now, so that no wait takes them."""
    cleared = server.call("DELETE", f"/events/{namespace}/{name}/{key_in_path(key)}")
    click.echo(f"{cleared['count']} cleared. `headrace event expired` lists them")


@event.command()
@_name_argument("namespace")
@option("--limit", type=COUNT, help="The default is all of them.")
@json_option
@remote_options
def expired(namespace: str, limit: int | None, as_json: bool, server: Server) -> None:
    """List the events that expired unclaimed, oldest first."""
    found, after = list[Any](), ""
    while after is not None and (limit is None or len(found) < limit):
        page = server.get(f"/events/{namespace}/expired", after=after)
        found, after = found + page["results"], page["next"]
    (print_json if as_json else _print_events)(found[:limit])


def _print_events(events: list[Any]) -> None:
    def row(each: Any) -> list[str]:
        dates = [f"{each[name][:19]}Z" for name in ("date", "expiryDate")]
        body = one_line(exact_json.encode(each["body"]).decode())
        return [each["name"], each["key"], each["eventId"] or "", *dates, body]

    print_table(["NAME", "KEY", "ID", "CAME", "EXPIRY", "BODY"], map(row, events))
