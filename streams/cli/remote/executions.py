"""`headrace execution`: the executions of a server."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from streams.cli.errors import BadUse
from streams.cli.options.common import COUNT, days_option, inputs_option, json_option, option, priority_option
from streams.cli.options.names import (
    check_input_names,
    checked_execution_id,
    flow_name,
    key_in_path,
    open_input_file,
)
from streams.cli.options.remote import (
    Name,
    completing,
    flow_argument,
    labels_option,
    remote_options,
    search_options,
)
from streams.cli.printing import exit_by, print_json, print_table, task_name
from streams.cli.remote.bulk import bulk
from streams.cli.remote.following import LogPrinter, await_end
from streams.cli.remote.migration import migrate
from streams.cli.remote.server import NotFound, Server
from streams.cli.remote.summaries import describe, describe_causes, purpose_of, row_of
from streams.engine.records.events import LEVELS
from streams.engine.records.states import FINAL, State
from streams.flow.model import DEDUPLICATION_DAYS
from streams.storage.uris import SCHEME
from streams.terminal import harmless

Pairs = Sequence[tuple[str, str]]

NEWEST_FIRST = "state.startDate:desc"


def _recent_ids(server: Server) -> list[str]:
    return [each["id"] for each in server.search("/executions/search", 50, sort=NEWEST_FIRST)]


id_argument = click.argument(
    "execution_id",
    metavar="ID",
    callback=lambda _context, _parameter, text: checked_execution_id(text),
    shell_complete=completing(_recent_ids),
)
follow_option = option(
    "-f", "--follow", is_flag=True, help="Print the log until the end; exit 1 unless it succeeds."
)


@click.group()
def execution() -> None:
    """Start, read and steer a server's executions."""


execution.add_command(bulk)
execution.add_command(migrate)


@execution.command()
@flow_argument
@inputs_option
@labels_option
@priority_option
@option("--deduplication-key", metavar="KEY", help="If an execution has this key, print its id instead.")
@days_option("--deduplication-days", f"How long the key is known. The default is {DEDUPLICATION_DAYS}.")
@follow_option
@json_option
@remote_options
def start(
    name: Name,
    inputs: Pairs,
    labels: Pairs,
    priority: int | None,
    deduplication_key: str | None,
    deduplication_days: int | None,
    follow: bool,
    as_json: bool,
    server: Server,
) -> None:
    """Start an execution, and print its id."""
    path = "/".join(name)
    declared = server.get(f"/flows/{path}").get("inputs", []) if inputs else []
    query: dict[str, Any] = {"labels": [":".join(label) for label in labels]}
    more = {
        "priority": priority,
        "deduplicationKey": deduplication_key,
        "deduplicationDays": deduplication_days,
    }
    query |= {word: value for word, value in more.items() if value is not None}
    started = _post_inputs(server, f"/executions/{path}", declared, dict(inputs), query, repeatable=True)
    if started.get("deduplicated"):
        click.echo("An earlier execution has this key, so none was started.", err=True)
    if follow:
        _print_execution(server, started["id"], follow=True, as_json=as_json)
    elif as_json:
        print_json(started)
    else:
        click.echo(started["id"])


@execution.command("list")
@search_options
@option("--limit", type=COUNT, default=25)
@json_option
@remote_options
def list_executions(filters: dict[str, Any], limit: int, as_json: bool, server: Server) -> None:
    """List executions, newest first. History may be a moment behind."""
    found = server.search("/executions/search", limit, sort=NEWEST_FIRST, **filters)
    if as_json:
        print_json(found)
    else:
        print_table(
            ["ID", "FLOW", "STATE", "STARTED", "TOOK", "FOR"],
            [[*row_of(each), purpose_of(each)] for each in found],
        )


@execution.command()
@id_argument
@follow_option
@json_option
@remote_options
def show(execution_id: str, follow: bool, as_json: bool, server: Server) -> None:
    """Print an execution with its task runs."""
    _print_execution(server, execution_id, follow=follow, as_json=as_json)


@execution.command()
@click.argument("flow", nargs=-1, required=True)
@click.argument("key")
@follow_option
@json_option
@remote_options
def find(flow: Sequence[str], key: str, follow: bool, as_json: bool, server: Server) -> None:
    """Print the execution of a flow that has a deduplication key."""
    found = server.get(f"/executions/by-key/{'/'.join(flow_name(flow))}/{key_in_path(key)}")
    _print_execution(server, found["id"], follow=follow, as_json=as_json)


@execution.command()
@id_argument
@option("--level", type=click.Choice(list(LEVELS), case_sensitive=False), help="The least that is printed.")
@follow_option
@option("--json", "as_json", is_flag=True, help="Print a JSON object for each line.")
@remote_options
def logs(execution_id: str, level: str | None, follow: bool, as_json: bool, server: Server) -> None:
    """Print an execution's log."""
    printer = LogPrinter(server, execution_id, level, as_json=as_json)
    if follow:
        exit_by(await_end(server, execution_id, printer)["state"]["current"])
    else:
        server.get(f"/executions/{execution_id}")  # An unknown id must fail, and not print an empty log.
        printer.finish()


@execution.command()
@id_argument
@json_option
@remote_options
def why(execution_id: str, as_json: bool, server: Server) -> None:
    """Say what an execution waits for, or why it did not succeed."""
    answer = server.get(f"/executions/{execution_id}/why")
    if as_json:
        print_json(answer)
    else:
        reasons = [*describe_causes(answer.get("causes", [])), *(wait["message"] for wait in answer["waits"])]
        hint = " If a subflow has been mended, `restart` goes on." * (answer["state"] == State.FAILED)
        click.echo(harmless("\n".join(reasons) or f"It is {answer['state']}, and waits for nothing.{hint}"))


@execution.command()
@id_argument
@option("--as-test", is_flag=True, help="Print a file for `headrace test`, with no secret in it.")
@remote_options
def export(execution_id: str, as_test: bool, server: Server) -> None:
    """Print an ended execution as a test of its flow."""
    if not as_test:
        raise BadUse("Give --as-test. For an execution's JSON there is `execution show --json`.")
    click.echo(server.get_text(f"/executions/{execution_id}/test"), nl=False)


@execution.command()
@id_argument
@option("--cascade/--no-cascade", default=True, help="Also kill the executions that it has started.")
@json_option
@remote_options
def kill(execution_id: str, cascade: bool, as_json: bool, server: Server) -> None:
    """Kill an execution."""
    server.call("DELETE", f"/executions/{execution_id}/kill", params={"isOnKillCascade": cascade})
    state = _print_execution(server, execution_id, as_json=as_json, briefly=True)
    if cascade and state in FINAL - {State.KILLED}:
        click.echo("It had already ended. Whatever it started that still runs is being killed.", err=True)


@execution.command()
@id_argument
@json_option
@remote_options
def pause(execution_id: str, as_json: bool, server: Server) -> None:
    """Let no further task of an execution start."""
    server.call("POST", f"/executions/{execution_id}/pause")
    _print_execution(server, execution_id, as_json=as_json, briefly=True)


@execution.command()
@id_argument
@option("--task", metavar="ID", help="The Pause that is meant: its task's id, or its task run's.")
@inputs_option
@follow_option
@json_option
@remote_options
def resume(
    execution_id: str, task: str | None, inputs: Pairs, follow: bool, as_json: bool, server: Server
) -> None:
    """Resume a paused execution, with its `onResume` inputs."""
    paused = server.get(f"/executions/{execution_id}")
    outline = server.get(f"{_flow_path(paused)}/outline", revision=paused["flowRevision"])
    forms = {node["id"]: node["onResume"] for node in outline["nodes"] if "onResume" in node}
    runs = (run for run in paused.get("taskRunList", ()) if run["taskId"] in forms)
    pauses = [
        run | {"value": _item_of(paused, run)} for run in runs if run["state"]["current"] == State.PAUSED
    ]
    waits = server.get(f"/executions/{execution_id}/why")["waits"]
    if any(wait["kind"] == "person" and "taskId" not in wait for wait in waits):
        pauses.append({"id": execution_id, "taskId": "the pause by hand"})
    run = _chosen_pause(pauses, task)
    if run and task == run["taskId"] and run.get("value") is not None:
        raise BadUse(
            f"{task} is in a loop, where a repeat would resume the next one. Give --task {run['id']}"
        )
    declared = forms.get(run["taskId"], []) if run else []
    query = {"taskRunId": run["id"]} if run else _if_unchanged(paused)
    _post_inputs(server, f"/executions/{execution_id}/resume", declared, dict(inputs), query)
    if run:
        name, after = task_name(run["taskId"], run.get("value")), server.get(f"/executions/{execution_id}")
        states = {each["id"]: each["state"]["current"] for each in after.get("taskRunList", ())}
        still_waits = states.get(run["id"]) == State.PAUSED
        click.echo(
            f"Approved {name}, which needs more approvals" if still_waits else f"Resumed {name}", err=True
        )
    _print_execution(server, execution_id, follow=follow, as_json=as_json, briefly=not follow)


@execution.command()
@id_argument
@option(
    "--latest/--same-revision",
    default=None,
    help="With the flow's latest revision, as a new execution; or as before, without being asked.",
)
@follow_option
@json_option
@remote_options
def restart(execution_id: str, latest: bool | None, follow: bool, as_json: bool, server: Server) -> None:
    """Run an execution's failed tasks again."""
    failed = server.get(f"/executions/{execution_id}")
    query = _if_unchanged(failed)
    if latest is not False and (newer := _newer_revision(server, failed)):
        news = f"It ran revision {failed['flowRevision']}, and the latest is {newer}."
        if latest is None and sys.stdin.isatty():
            latest = click.confirm(f"{news} Use the latest, as a new execution?", default=True, err=True)
        elif latest is None:
            click.echo(f"{news} This asks for the old one; for the latest, add --latest.", err=True)
        query |= {"revision": newer} if latest else {}
    path = f"/executions/{execution_id}/restart"
    restarted = server.call("POST", path, params=query, repeatable="revision" in query)
    _print_execution(server, restarted["id"], follow=follow, as_json=as_json, briefly=not follow)


@execution.command()
@id_argument
@option("--task", metavar="ID", help="Keep what ran before this task, or this task run.")
@option("--latest", is_flag=True, help="With the flow's latest revision.")
@inputs_option
@follow_option
@json_option
@remote_options
def replay(
    execution_id: str,
    task: str | None,
    latest: bool,
    inputs: Pairs,
    follow: bool,
    as_json: bool,
    server: Server,
) -> None:
    """Run an execution again as a new one, with the same inputs but for those given."""
    source = server.get(f"/executions/{execution_id}")
    query: dict[str, Any] = {}
    if task is not None:
        runs = [run["id"] for run in source.get("taskRunList", ()) if task in (run["taskId"], run["id"])]
        if len(runs) != 1:
            raise BadUse(
                f"{task} ran {len(runs):,} times. Give a task run's id, from `execution show --json`."
            )
        query = {"taskRunId": runs[0], **_if_unchanged(source)}
    if latest and (newer := _newer_revision(server, source)):
        query["revision"] = newer
    revision = query.get("revision", source["flowRevision"])
    declared = server.get(_flow_path(source), revision=revision).get("inputs", []) if inputs else []
    path = f"/executions/{execution_id}/replay{'-with-inputs' * bool(inputs)}"
    made = _post_inputs(server, path, declared, dict(inputs), query, repeatable=True)
    _print_execution(server, made["id"], follow=follow, as_json=as_json, briefly=not follow)


def _chosen_pause(open_pauses: Sequence[Any], task: str | None) -> Any:
    """Returns the pause that `task` names, or the only one. Returns None if no pause is open."""
    meant = [run for run in open_pauses if task in (None, run["taskId"], run["id"])]
    if len(meant) > 1 or (task is not None and not meant):
        choices = ", ".join(
            f"{task_name(run['taskId'], run.get('value'))} ({run['id']})" for run in open_pauses
        )
        fault = "More than one pause is open, so choose with --task" if meant else f"{task} is no open pause"
        raise BadUse(harmless(f"{fault}. Open are: {choices or 'none'}"))
    return meant[0] if meant else None


def _item_of(execution: Any, run: Any) -> Any:
    """Returns the value of the nearest loop around the task run, if there is one."""
    parents = (each for each in execution.get("taskRunList", ()) if each["id"] == run.get("parentTaskRunId"))
    return run["value"] if "value" in run else next((_item_of(execution, each) for each in parents), None)


def _newer_revision(server: Server, execution: Any) -> int | None:
    with suppress(NotFound):  # Its flow has been deleted.
        latest: int = server.get(_flow_path(execution))["revision"]
        return latest if latest != execution["flowRevision"] else None
    return None


def _flow_path(execution: Any) -> str:
    return f"/flows/{execution['namespace']}/{execution['flowId']}"


def _if_unchanged(execution: Any) -> dict[str, Any]:
    return {"ifAttempt": execution["metadata"]["attemptNumber"]}


def _print_execution(
    server: Server, execution_id: str, *, as_json: bool, follow: bool = False, briefly: bool = False
) -> Any:
    """Returns the state that it has printed."""
    if follow:
        found = await_end(server, execution_id, None if as_json else LogPrinter(server, execution_id))
    else:
        found = server.get(f"/executions/{execution_id}")
    if as_json:
        print_json(found)
    elif briefly:
        click.echo(f"{execution_id} is {found['state']['current']}")
    else:
        has_causes = found["state"]["current"] in FINAL - {State.SUCCESS}
        causes = server.get(f"/executions/{execution_id}/why").get("causes", []) if has_causes else []
        click.echo(harmless("\n".join(describe(found, causes))))
    if follow:
        exit_by(found["state"]["current"])
    return found["state"]["current"]


def _post_inputs(
    server: Server,
    path: str,
    declared: Sequence[Any],
    given: Mapping[str, str],
    query: Mapping[str, Any],
    *,
    repeatable: bool = False,
) -> Any:
    types = {each.get("id", each.get("name")): each.get("type") for each in declared}
    check_input_names(types, given)
    with ExitStack() as stack:
        parts: dict[str, Any] = {name: (None, text.encode(errors="replace")) for name, text in given.items()}
        for name, text in given.items():
            if str(types[name]).upper() == "FILE" and text and not text.startswith(SCHEME):
                parts[name] = Path(text).name, stack.enter_context(open_input_file(name, Path(text)))
                repeatable &= parts[name][1].seekable()  # A pipe would be empty the second time.
        return server.call("POST", path, params=query, files=parts or None, repeatable=repeatable)
