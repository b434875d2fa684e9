"""`headrace execution bulk`: one action on the executions that a search finds."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from streams.cli.errors import UNSUCCESSFUL, BadUse
from streams.cli.options.common import PAIR, json_option, option
from streams.cli.options.remote import remote_options, search_options
from streams.cli.printing import print_json, print_table
from streams.cli.remote.server import Server
from streams.cli.remote.summaries import row_of
from streams.engine.records.states import FINAL, State
from streams.terminal import counted, harmless

SHOWN = 10

_UNFINISHED = set(State) - FINAL
# Each action has its method, its route, and the states that it applies to.
_ACTIONS = {
    "kill": ("DELETE", "/kill", _UNFINISHED),
    "pause": ("POST", "/pause", {State.RUNNING}),
    "resume": ("POST", "/resume", {State.PAUSED}),
    "restart": ("POST", "/restart", {State.FAILED}),
    "replay": ("POST", "/replay", FINAL),
    "unqueue": ("POST", "/unqueue", {State.QUEUED}),
    "label": ("POST", "/labels", FINAL),
    "delete": ("DELETE", "", FINAL),
}


@click.command()
@click.argument("action", type=click.Choice(list(_ACTIONS)))
@search_options
@option("--latest", is_flag=True, help="Restart or replay with each flow's latest revision.")
@option("--add-label", "added", type=PAIR, multiple=True, help="What `label` adds. Repeatable.")
@option("--dry-run", is_flag=True, help="Only show what it would act on.")
@option("-y", "--yes", is_flag=True, help="Do not ask first.")
@json_option
@remote_options
def bulk(
    action: str,
    filters: dict[str, Any],
    latest: bool,
    added: Sequence[tuple[str, str]],
    dry_run: bool,
    yes: bool,
    as_json: bool,
    server: Server,
) -> None:
    """Act on all the executions that a search finds, where the action applies."""
    if not filters or "" in filters.values():
        raise BadUse(
            "Give a search by --namespace, --flow, --state, --label, --since or --until, none empty."
        )
    if bool(added) != (action == "label"):
        raise BadUse("`label` needs --add-label, which no other action takes.")
    if latest and action not in ("restart", "replay"):
        raise BadUse("--latest goes with `restart` and `replay` only.")
    method, route, states = _ACTIONS[action]
    query = filters | {"filters[state][NOT_IN]": ",".join(sorted(set(State) - states))}
    if action != "delete":  # Nothing else can be done with one that ran on Kestra.
        query["filters[labels][NOT_IN][system.importedFrom]"] = "kestra"
    found = server.get("/executions/search", size=SHOWN, taskRuns=False, **query)
    if dry_run and as_json:
        print_json(found)
        return
    if not found["total"]:
        report({"count": 0}, f"found to {action}", as_json=as_json)
        return
    count = "about " * ("totalIsEstimate" in found) + counted(found["total"], "execution")
    if not as_json and (dry_run or not yes):
        print_table(["ID", "FLOW", "STATE", "STARTED", "TOOK"], map(row_of, found["results"]))
    if dry_run:
        click.echo(f"It would {action} {count}.")
        return
    if not yes and not sys.stdin.isatty():
        raise BadUse(f"To {action} {count}, add --yes.")
    if not yes:
        click.confirm(f"{action.capitalize()} {count}?", abort=True, err=True)
    # An execution that has started since the search was not counted, so it is left alone.
    query["endDate"] = found["results"][0]["state"]["startDate"]
    query |= {"latestRevision": True} if latest else {}
    body = [{"key": key, "value": value} for key, value in added] or None
    server.set_timeout(None)
    answer = server.call(method, f"/executions{route}/by-query", params=query, json=body)
    report(answer, "done", as_json=as_json)


def report(answer: dict[str, Any], done: str, *, as_json: bool) -> None:
    """Prints the answer to an action on many, and exits 1 if it skipped any."""
    skipped = answer.get("skipped", [])
    if as_json:
        print_json(answer)
    else:
        for each in skipped:
            click.echo(harmless(f"{each['invalidValue']}: {each['message']}"))
        click.echo(f"{answer['count']} {done}, {len(skipped) + answer.get('unlisted', 0)} skipped")
    if skipped:
        raise SystemExit(UNSUCCESSFUL)
