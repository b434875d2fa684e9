"""`headrace overview`, `inbox` and `logs`: a look across all of a server's flows."""

from collections.abc import Callable, Iterator, Sequence

import click

from streams import exact_json
from streams.cli.options.common import COUNT, DATE, json_option, option
from streams.cli.options.remote import namespace_option, remote_options
from streams.cli.printing import one_line, print_json, print_table, span, task_name
from streams.cli.remote.server import Server
from streams.cli.remote.summaries import Json, flow_of, local_date
from streams.engine.records.events import LEVELS
from streams.terminal import harmless


def _execution_row(found: Json) -> list[str]:
    usual = f"usually takes {span(found['usualSeconds'] * 1000)}" if "usualSeconds" in found else ""
    return [local_date(found["startDate"]), flow_of(found), found["id"], f"{found['state']}  {usual}"]


def _trigger_row(found: Json) -> list[str]:
    lock = f"locked by {found['executionId']}" if "executionId" in found else ""
    date = local_date(found.get("nextEvaluationDate") or found["date"])
    note = found.get("error") or lock or "if its conditions hold" * found.get("conditional", False)
    return [date, flow_of(found), found["triggerId"], note]


# Each list of the overview has its title, its first and third headings, and its row.
_LISTS: dict[str, tuple[str, str, str, Callable[[Json], list[str]]]] = {
    "failed": ("Failed in the last 24 hours", "STARTED", "EXECUTION", _execution_row),
    "failing": ("Failing triggers", "DATE", "TRIGGER", _trigger_row),
    "late": ("Late executions", "STARTED", "EXECUTION", _execution_row),
    "overdue": ("Late schedules", "DUE", "TRIGGER", _trigger_row),
    "upcoming": ("About to run", "DUE", "TRIGGER", _trigger_row),
}


@click.command()
@namespace_option
@json_option
@remote_options
def overview(namespace: str | None, as_json: bool, server: Server) -> None:
    """Show what has failed, what is late, and what is about to run."""
    found = server.get("/overview", namespace=namespace)
    if as_json:
        print_json(found)
        return
    for name, (title, date, subject, row) in _LISTS.items():
        click.secho(f"{title}: {found[name]['total']:,}", bold=True)
        if results := found[name]["results"]:
            print_table([date, "FLOW", subject, ""], map(row, results))
            click.echo()
    click.secho(f"Paused: {found['paused']:,}" + ". See `headrace inbox`" * bool(found["paused"]), bold=True)


@click.command()
@namespace_option
@option("--limit", type=COUNT, default=100)
@json_option
@remote_options
def inbox(namespace: str | None, limit: int, as_json: bool, server: Server) -> None:
    """List the pauses that wait for a person, oldest execution first."""
    found = server.search("/inbox", limit, namespace=namespace)
    if as_json:
        print_json(found)
        return
    pauses = ["\n  ".join(_pause_lines(each, pause)) for each in found for pause in each["pauses"]]
    click.echo(harmless("\n\n".join(pauses) or "Nothing waits for a person."))


def _pause_lines(execution: Json, pause: Json) -> Iterator[str]:
    name = task_name(pause.get("taskId", "paused by hand"), pause.get("value"))
    until = f", until {local_date(pause['until'])}" if "until" in pause else ""
    yield f"{flow_of(execution)}: {name}, since {local_date(pause['since'])}{until}"
    if "description" in pause:
        yield one_line(pause["description"], 320)
    if (approval := pause.get("approval")) is not None:
        users = (each for each in approval.get("users", ()) if each != approval.get("excluded"))
        named = [*users, *(f"the group {each}" for each in approval.get("groups", ()))]
        but = f", but not {approval['excluded']}" if "excluded" in approval else ""
        yield f"may resume: {', '.join(named) or 'anybody with a name'}{but}"
        given = approval.get("given", [])
        yield f"approved by {len(given)} of {approval.get('needed', 1)}: {', '.join(given) or 'nobody yet'}"
    inputs = pause.get("inputs", ())
    needed = [each for each in inputs if each["required"] and each.get("defaults") is None]
    if optional := [each["id"] for each in inputs if each not in needed]:
        yield f"optional inputs: {', '.join(optional)}"
    blanks = "".join(f" -i {each['id']}=<{each['type']}>" for each in needed)
    yield f"headrace execution resume {execution['id']} --task {pause['taskRunId']}{blanks}"


@click.command()
@click.argument("words", nargs=-1)
@namespace_option
@option("--flow", "flowId", metavar="ID")
@option("--level", "minLevel", type=click.Choice(list(LEVELS), case_sensitive=False), help="The least.")
@option("--since", "startDate", type=DATE, help="A date, or an age such as 7d.")
@option("--until", "endDate", type=DATE)
@option("--limit", type=COUNT, default=100)
@option("--json", "as_json", is_flag=True, help="Print a JSON object for each line.")
@remote_options
def logs(words: Sequence[str], limit: int, as_json: bool, server: Server, **filters: str | None) -> None:
    """Search the logs of all executions for the newest lines that have all the words."""
    found = server.search("/logs/search", limit, q=" ".join(words), **filters)
    for line in reversed(found):
        source = " ".join(filter(None, [flow_of(line), line["executionId"], line.get("taskId")]))
        text = f"{local_date(line['timestamp'])} {line['level']:<5} {source}: {line['message']}"
        click.echo(exact_json.encode(line) if as_json else harmless(text))
    if len(found) == limit:
        click.echo(f"These are the newest {limit:,}. For more, raise --limit.", err=True)
