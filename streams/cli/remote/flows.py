"""`headrace flow`: the flows of a server."""

from collections.abc import Sequence
from pathlib import Path

import click

from streams.cli.errors import BadUse
from streams.cli.options.common import COUNT, json_option, option, paths_argument
from streams.cli.options.names import checked_name, flow_name
from streams.cli.options.remote import Name, flow_argument, namespace_option, remote_options
from streams.cli.printing import print_json, print_table
from streams.cli.remote.deployment import Change, carry_out, changes_for
from streams.cli.remote.server import Server
from streams.terminal import harmless

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_RELATIONS = {"FLOW_TASK": "calls", "FLOW_TRIGGER": "triggers"}


@click.group()
def flow() -> None:
    """Deploy and read a server's flows."""


@flow.command()
@paths_argument
@option("--prune", is_flag=True, help="Also delete the other flows of these flows' namespaces.")
@option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@json_option
@remote_options
def deploy(paths: Sequence[Path], prune: bool, dry_run: bool, as_json: bool, server: Server) -> None:
    """Deploy files and folders. Nothing changes unless every flow is valid."""
    changes = changes_for(server, paths, prune=prune)
    for change in changes if dry_run else carry_out(server, changes):
        if not as_json:
            _show(change, dry_run=dry_run)
    if as_json:
        print_json(
            [{"namespace": each.name[0], "id": each.name[1], "action": each.action} for each in changes]
        )
    elif dry_run:
        click.echo("This was a dry run: nothing has changed.")


def _show(change: Change, *, dry_run: bool) -> None:
    click.echo(f"{change.action:<9} {'.'.join(change.name)}")
    for line in change.difference() if dry_run else ():
        click.secho(harmless(line), fg=_COLOURS.get(line[:1]))


@flow.command("list")
@namespace_option
@json_option
@remote_options
def list_flows(namespace: str | None, as_json: bool, server: Server) -> None:
    """List the flows."""
    flows = server.search("/flows/search", None, namespace=namespace, sort=["namespace:asc", "id:asc"])
    if as_json:
        print_json(flows)
        return
    rows = [
        [
            f"{each['namespace']}.{each['id']}",
            each["revision"],
            ("(disabled) " if each.get("disabled") else "") + str(each.get("description", "")),
        ]
        for each in flows
    ]
    print_table(["FLOW", "REVISION", "DESCRIPTION"], rows)


@flow.command()
@flow_argument
@option("--revision", type=COUNT, show_default="the latest")
@json_option
@remote_options
def show(name: Name, revision: int | None, as_json: bool, server: Server) -> None:
    """Print a flow's source."""
    found = server.get(f"/flows/{'/'.join(name)}", source=True, revision=revision)
    if as_json:
        print_json(found)
    else:
        click.echo(harmless(found["source"]).removesuffix("\n"))


@flow.command()
@flow_argument
@remote_options
def delete(name: Name, server: Server) -> None:
    """Delete a flow. Its executions go on."""
    server.call("DELETE", f"/flows/{'/'.join(name)}")
    click.echo(f"Deleted {'.'.join(name)}")


@flow.command()
@click.argument("words", metavar="[NAMESPACE.FLOW]", nargs=-1)
@option("--namespace", help="In place of a flow: all of this namespace and its children.")
@json_option
@remote_options
def dependencies(words: Sequence[str], namespace: str | None, as_json: bool, server: Server) -> None:
    """List which flows call or trigger which, as far as the links from a flow lead."""
    if words:
        graph = server.get(f"/flows/{'/'.join(flow_name(words))}/dependencies", expandAll=True)
    elif namespace:
        graph = server.get(f"/namespaces/{checked_name(namespace)}/dependencies")
    else:
        raise BadUse("Give a flow, or --namespace.")
    if as_json:
        print_json(graph)
        return
    names = {node["uid"]: f"{node['namespace']}.{node['id']}" for node in graph["nodes"]}
    rows = (
        [names[each["source"]], _RELATIONS[each["relation"]], names[each["target"]]]
        for each in graph["edges"]
    )
    print_table(["FLOW", "DOES", "TO"], rows)
