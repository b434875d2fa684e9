"""`headrace trigger positions`, `seek` and `reprocess`: where a Kafka trigger reads."""

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import click

from streams.cli.errors import UNSUCCESSFUL, BadUse
from streams.cli.options.common import json_option, option
from streams.cli.options.remote import Name, flow_argument, remote_options
from streams.cli.printing import print_json, print_table
from streams.cli.remote.server import Server
from streams.terminal import counted, harmless

FOLLOW_SECONDS = 1.0

_POINT = "earliest, latest, an offset or a time"

trigger_argument = click.argument("trigger_id", metavar="TRIGGER")


def _steering_options(command: Callable[..., None]) -> Callable[..., None]:
    for add in (
        option("--dry-run", is_flag=True, help="Only show what would be done."),
        option("--partition", type=click.IntRange(0), multiple=True, help="Only this one. Repeatable."),
        option("--topic", help="Only this one of the trigger's topics."),
    ):
        command = add(command)
    return command


@click.command()
@flow_argument
@trigger_argument
@json_option
@remote_options
def positions(name: Name, trigger_id: str, as_json: bool, server: Server) -> None:
    """Show where a Kafka trigger stands in each partition."""
    found = server.get(trigger_path(name, trigger_id, "positions"))
    if as_json:
        print_json(found)
    else:
        _print_partitions(found, offset="NEXT", oldest="OLDEST", end="END", lag="LAG")


@click.command()
@flow_argument
@trigger_argument
@option("--to", required=True, metavar="POINT", help=f"Where to read on from: {_POINT}.")
@_steering_options
@remote_options
def seek(name: Name, trigger_id: str, dry_run: bool, server: Server, **query: Any) -> None:
    """Move a Kafka trigger's positions. Going back runs records again, and going forward skips them."""
    sought = _ask(server, trigger_path(name, trigger_id, "seek"), query, dry_run=dry_run)
    _print_partitions(sought["partitions"], start="FROM", end="TO")
    repeats, skips = ("would be repeated", "would be skipped") if dry_run else ("are repeated", "are skipped")
    click.echo(f"Up to {sought['repeated']:,} records {repeats}, and up to {sought['skipped']:,} {skips}.")


@click.command()
@flow_argument
@trigger_argument
@option("--from", "start", metavar="POINT", help=f"The first record: {_POINT}.")
@option("--until", "end", metavar="POINT", help="Stop before this one. The trigger's position by default.")
@option("--failed", is_flag=True, help="Only the records whose latest run failed.")
@_steering_options
@option("--wait", is_flag=True, help="Show its progress until it has started them all.")
@option("--cancel", is_flag=True, help="Drop what is left of the reprocess that is under way.")
@remote_options
def reprocess(
    name: Name, trigger_id: str, dry_run: bool, wait: bool, cancel: bool, server: Server, **query: Any
) -> None:
    """Run records of a Kafka trigger again, beside its live traffic."""
    path = trigger_path(name, trigger_id, "reprocess")
    if cancel:
        if dry_run or wait or any(query.values()):
            raise BadUse("--cancel goes with no other option.")
        click.echo(progress_text(server.call("POST", f"{path}/cancel")))
        return
    if query["start"] is None and not query["failed"]:
        raise BadUse("Give --from, --failed or both.")
    found = _ask(server, path, query, dry_run=dry_run)
    if not found["count"]:
        click.echo("There is no such record, so nothing runs again.")
        return
    _print_partitions(found["partitions"], start="FROM", end="UNTIL", count="RECORDS")
    count = ("" if query["failed"] else "up to ") + counted(found["count"], "record")
    click.echo("No deduplication key stops them.")
    if dry_run:
        click.echo(f"It would run {count} again.")
        return
    click.echo(f"Running {count} again, with the label system.reprocess:{found['reprocess']['id']}")
    if wait:
        _follow(server, name, trigger_id, found["reprocess"]["id"])


def trigger_path(name: Name, trigger_id: str, action: str) -> str:
    return f"/triggers/{'/'.join(name)}/{quote(trigger_id, safe='')}/{action}"


def progress_text(progress: dict[str, Any]) -> str:
    read = progress["total"] - progress["left"]
    counts = f"{read:,} of {progress['total']:,} read, {progress['started']:,} started"
    lost = f", {progress['lost']:,} no longer in the topic" if progress["lost"] else ""
    return f"reprocess {progress['state'].lower()}: {counts}{lost}"


def _ask(server: Server, path: str, query: dict[str, Any], *, dry_run: bool) -> Any:
    given = {key: value for key, value in query.items() if value is not None}
    if "" in given.values():
        raise BadUse("An option is empty. Fill it in or leave it out.")
    return server.call("GET" if dry_run else "POST", path, params=given)


def _follow(server: Server, name: Name, trigger_id: str, reprocess_id: str) -> None:
    shown = None
    while True:
        states = server.search(f"/triggers/{'/'.join(name)}", None)
        state: dict[str, Any] = next((each for each in states if each["triggerId"] == trigger_id), {})
        if (progress := state.get("reprocess", {})).get("id") != reprocess_id:
            raise BadUse("The trigger no longer shows this reprocess. See `headrace trigger list`.")
        obstacle = "it is disabled" if state["disabled"] or "disabledIn" in state else state.get("error")
        line = progress_text(progress) + (f"; the trigger waits: {obstacle}" if obstacle else "")
        if line != shown:
            click.echo(harmless(shown := line))
        if progress["state"] != "RUNNING":
            raise SystemExit(UNSUCCESSFUL if progress["state"] == "CANCELLED" or progress["lost"] else 0)
        time.sleep(FOLLOW_SECONDS)


def _print_partitions(partitions: list[dict[str, Any]], **headings: str) -> None:
    rows = (
        [each["topic"], each["partition"], *("-" if each[key] is None else each[key] for key in headings)]
        for each in partitions
    )
    print_table(["TOPIC", "PARTITION", *headings.values()], rows)
