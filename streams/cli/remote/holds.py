"""`headrace hold`: stops a server's work for a while, and loses none of it."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import click

from streams.cli.errors import UNSUCCESSFUL, BadUse
from streams.cli.options.common import COUNT, bundle, json_option, option
from streams.cli.options.names import checked_name, flow_name
from streams.cli.options.remote import remote_options
from streams.cli.printing import print_json, print_table
from streams.cli.remote.server import Server
from streams.engine.records.holds import PER_SECOND, scope_text

POLL_SECONDS = 0.5


class Scope(NamedTuple):
    everything: bool = False
    namespace: str | None = None
    flow_id: str | None = None

    @property
    def path(self) -> str:
        return "/".join(filter(None, ("/holds", self.namespace, self.flow_id)))

    @property
    def query(self) -> dict[str, Any]:
        return {"everything": True} if self.everything else {}


def _scope(kind: str, words: Sequence[str]) -> Scope:
    if kind == "flow":
        return Scope(False, *flow_name(words))
    if kind == "namespace":
        return Scope(namespace=checked_name(" ".join(words)))
    if words:
        raise BadUse(f"`{kind}` takes no name. To choose a tenant, give --tenant.")
    return Scope(everything=kind == "everything")


scope_arguments = bundle(
    "scope",
    _scope,
    click.argument("kind", type=click.Choice(["flow", "namespace", "tenant", "everything"])),
    click.argument("words", metavar="[NAME]", nargs=-1),
)


@click.group()
def hold() -> None:
    """Make a flow, a namespace, a tenant or everything wait, as for maintenance."""


@hold.command()
@scope_arguments
@option("--reason", required=True, help="It is shown to whoever wonders why their work waits.")
@option("--drains", is_flag=True, help="Let running executions go on to their end.")
@remote_options
def add(scope: Scope, reason: str, drains: bool, server: Server) -> None:
    """Hold a NAMESPACE.FLOW, a NAMESPACE with those below it, the tenant or everything."""
    made = server.call("PUT", scope.path, params=scope.query, json={"reason": reason, "drains": drains})
    click.echo(f"Holding {_name(made)}")
    if scope.namespace and not _has_flows(server, scope):
        click.echo("No such flow is deployed yet, so nothing waits. Is the name right?", err=True)


@hold.command()
@scope_arguments
@option("--per-second", type=COUNT, default=PER_SECOND, help="How fast what has waited goes on.")
@remote_options
def remove(scope: Scope, per_second: int, server: Server) -> None:
    """Release a hold. What has waited goes on, the oldest first."""
    found = _find(server, scope)
    server.call("DELETE", scope.path, params=scope.query | {"perSecond": per_second, "ifId": found["id"]})
    click.echo(f"Released {_name(found)}")


@hold.command()
@scope_arguments
@option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Exit 1 if it is not quiet by then.")
@remote_options
def wait(scope: Scope, timeout: float | None, server: Server) -> None:
    """Wait until all is quiet under a hold."""
    began, shown = time.monotonic(), None
    while not (found := _find(server, scope))["quiet"]:
        if "perSecond" in found:
            raise BadUse(f"The hold on {_name(found)} has been released.")
        if (state := _state(found)) != shown:
            click.echo(shown := state, err=True)
        if timeout is not None and time.monotonic() - began > timeout:
            click.echo(f"It is not quiet after {timeout:g} s. The hold stays.", err=True)
            raise SystemExit(UNSUCCESSFUL)
        time.sleep(POLL_SECONDS)
    click.echo(f"All is quiet in {_name(found)}")


@hold.command("list")
@json_option
@remote_options
def list_holds(as_json: bool, server: Server) -> None:
    """List the holds, and what waits at each."""
    found = server.get("/holds")
    if as_json:
        print_json(found)
    else:
        rows = (
            [
                _name(it),
                f"{it['date'][:19]}Z",
                it.get("actor", "-"),
                it.get("queued", "-"),
                _state(it),
                it["reason"],
            ]
            for it in found
        )
        print_table(["HOLD ON", "SINCE", "BY", "QUEUED", "STATE", "REASON"], rows)


def state_text(*, released: bool, quiet: bool, busy: int | None) -> str:
    if released or quiet:
        return "released" if released else "quiet"
    return f"{busy:,} still at work" if busy else "not yet known to be quiet"


def _state(found: dict[str, Any]) -> str:
    return state_text(released="perSecond" in found, quiet=found["quiet"], busy=found.get("busy"))


def _name(found: dict[str, Any]) -> str:
    return scope_text(found.get("tenant"), found.get("namespace"), found.get("flowId"))


def _find(server: Server, scope: Scope) -> dict[str, Any]:
    holds: list[dict[str, Any]] = server.get("/holds")
    for found in holds:
        if scope == ("tenant" not in found, found.get("namespace"), found.get("flowId")):
            return found
    raise BadUse("There is no such hold. See `headrace hold list`.")


def _has_flows(server: Server, scope: Scope) -> bool:
    flows = server.search("/flows/search", None if scope.flow_id else 1, namespace=scope.namespace)
    return any(not scope.flow_id or (each["namespace"], each["id"]) == scope[1:] for each in flows)
