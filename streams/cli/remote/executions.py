"""`headrace execution`: the executions of a server."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from streams.cli.errors import BadUse
from streams.cli.names import check_input_names, checked_execution_id, open_input_file
from streams.cli.options import COUNT, Pair, inputs_option, json_option, option
from streams.cli.printing import exit_by, harmless, print_json, print_table
from streams.cli.remote.flows import Name, flow_argument
from streams.cli.remote.following import LogPrinter, await_end
from streams.cli.remote.server import Server, completing, server_options
from streams.cli.remote.summaries import describe, row_of
from streams.engine.records.events import LEVELS
from streams.engine.records.states import State
from streams.storage.uris import SCHEME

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
labels_option = option("-l", "--label", "labels", type=Pair(), multiple=True, help="Repeatable.")


@click.group()
def execution() -> None:
    """Start, read and steer a server's executions."""


@execution.command()
@flow_argument
@inputs_option
@labels_option
@follow_option
@json_option
@server_options
def start(name: Name, inputs: Pairs, labels: Pairs, follow: bool, as_json: bool, server: Server) -> None:
    """Start an execution, and print its id."""
    path = "/".join(name)
    declared = server.get(f"/flows/{path}").get("inputs", []) if inputs else []
    query = {"labels": [":".join(label) for label in labels]}
    started = _post_inputs(server, f"/executions/{path}", declared, dict(inputs), query)
    if follow:
        _conclude(server, started["id"], follow=True, as_json=as_json)
    elif as_json:
        print_json(started)
    else:
        click.echo(started["id"])


@execution.command("list")
@option("--namespace", help="With its children.")
@option("--flow", "flow_id", metavar="ID")
@option(
    "--state",
    "states",
    type=click.Choice(list(State.__members__), case_sensitive=False),
    metavar="STATE",
    multiple=True,
    help="Repeatable.",
)
@labels_option
@option("--limit", type=COUNT, default=25)
@json_option
@server_options
def list_executions(
    namespace: str | None,
    flow_id: str | None,
    states: Sequence[str],
    labels: Pairs,
    limit: int,
    as_json: bool,
    server: Server,
) -> None:
    """List executions, newest first. History may be a moment behind."""
    filters = {
        "namespace": namespace,
        "flowId": flow_id,
        "state": states,
        "labels": list(map(":".join, labels)),
    }
    found = server.search("/executions/search", limit, sort=NEWEST_FIRST, **filters)
    if as_json:
        print_json(found)
    else:
        print_table(["ID", "FLOW", "STATE", "STARTED", "TOOK"], [row_of(each) for each in found])


@execution.command()
@id_argument
@follow_option
@json_option
@server_options
def show(execution_id: str, follow: bool, as_json: bool, server: Server) -> None:
    """Print an execution with its task runs."""
    _conclude(server, execution_id, follow=follow, as_json=as_json)


@execution.command()
@id_argument
@option("--level", type=click.Choice(list(LEVELS), case_sensitive=False), help="The least that is printed.")
@follow_option
@option("--json", "as_json", is_flag=True, help="Print a JSON object for each line.")
@server_options
def logs(execution_id: str, level: str | None, follow: bool, as_json: bool, server: Server) -> None:
    """Print an execution's log."""
    printer = LogPrinter(server, execution_id, level, as_json=as_json)
    if follow:
        exit_by(await_end(server, execution_id, printer)["state"]["current"])
    else:
        server.get(f"/executions/{execution_id}")  # an unknown id has an empty log, which would mislead
        printer.finish()


@execution.command()
@id_argument
@json_option
@server_options
def why(execution_id: str, as_json: bool, server: Server) -> None:
    """Say what an execution waits for."""
    answer = server.get(f"/executions/{execution_id}/why")
    if as_json:
        print_json(answer)
    else:
        reasons = [wait["message"] for wait in answer["waits"]]
        click.echo(harmless("\n".join(reasons) or f"It is {answer['state']}, and waits for nothing."))


@execution.command()
@id_argument
@option("--as-test", is_flag=True, help="Print a file for `headrace test`, with no secret in it.")
@server_options
def export(execution_id: str, as_test: bool, server: Server) -> None:
    """Print an ended execution as a test of its flow."""
    if not as_test:
        raise BadUse("Give --as-test. For an execution's JSON there is `execution show --json`.")
    click.echo(server.get_text(f"/executions/{execution_id}/test"), nl=False)


@execution.command()
@id_argument
@option("--cascade/--no-cascade", default=True, help="Also kill the executions that it has started.")
@json_option
@server_options
def kill(execution_id: str, cascade: bool, as_json: bool, server: Server) -> None:
    """Kill an execution."""
    server.call("DELETE", f"/executions/{execution_id}/kill", params={"isOnKillCascade": cascade})
    _conclude(server, execution_id, as_json=as_json, briefly=True)


@execution.command()
@id_argument
@json_option
@server_options
def pause(execution_id: str, as_json: bool, server: Server) -> None:
    """Let no further task of an execution start."""
    server.call("POST", f"/executions/{execution_id}/pause")
    _conclude(server, execution_id, as_json=as_json, briefly=True)


@execution.command()
@id_argument
@inputs_option
@follow_option
@json_option
@server_options
def resume(execution_id: str, inputs: Pairs, follow: bool, as_json: bool, server: Server) -> None:
    """Resume a paused execution, with its `onResume` inputs."""
    paused = server.get(f"/executions/{execution_id}")
    flow = server.get(f"/flows/{paused['namespace']}/{paused['flowId']}", revision=paused["flowRevision"])
    _post_inputs(server, f"/executions/{execution_id}/resume", list(_resume_inputs(flow)), dict(inputs), {})
    _conclude(server, execution_id, follow=follow, as_json=as_json, briefly=not follow)


@execution.command()
@id_argument
@follow_option
@json_option
@server_options
def restart(execution_id: str, follow: bool, as_json: bool, server: Server) -> None:
    """Run an execution's failed tasks again."""
    server.call("POST", f"/executions/{execution_id}/restart")
    _conclude(server, execution_id, follow=follow, as_json=as_json, briefly=not follow)


def _conclude(
    server: Server, execution_id: str, *, as_json: bool, follow: bool = False, briefly: bool = False
) -> None:
    if follow:
        found = await_end(server, execution_id, None if as_json else LogPrinter(server, execution_id))
    else:
        found = server.get(f"/executions/{execution_id}")
    if as_json:
        print_json(found)
    elif briefly:
        click.echo(f"{execution_id} is {found['state']['current']}")
    else:
        click.echo(harmless("\n".join(describe(found))))
    if follow:
        exit_by(found["state"]["current"])


def _post_inputs(
    server: Server, path: str, declared: Sequence[Any], given: Mapping[str, str], query: Mapping[str, Any]
) -> Any:
    types = {each.get("id", each.get("name")): each.get("type") for each in declared}
    check_input_names(types, given)
    with ExitStack() as stack:
        parts: dict[str, Any] = {name: (None, text.encode(errors="replace")) for name, text in given.items()}
        for name, text in given.items():
            if str(types[name]).upper() == "FILE" and text and not text.startswith(SCHEME):
                parts[name] = Path(text).name, stack.enter_context(open_input_file(name, Path(text)))
        return server.call("POST", path, params=query, files=parts or None)


def _resume_inputs(node: Any) -> Iterator[Any]:
    """Of every Pause in a flow's JSON."""
    if isinstance(node, dict) and isinstance(node.get("onResume"), list):
        yield from node["onResume"]
    if isinstance(node, dict | list):
        for each in node.values() if isinstance(node, dict) else node:
            yield from _resume_inputs(each)
