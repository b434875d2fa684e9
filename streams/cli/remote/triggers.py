"""`headrace trigger`: the triggers of a server."""

from typing import Any

import click

from streams.cli.options.common import json_option
from streams.cli.options.remote import Name, flow_argument, namespace_option, remote_options
from streams.cli.printing import print_json, print_table
from streams.cli.remote.backfills import backfill
from streams.cli.remote.positions import (
    positions,
    progress_text,
    reprocess,
    seek,
    trigger_argument,
    trigger_path,
)
from streams.cli.remote.server import Server
from streams.cli.remote.summaries import flow_of


@click.group(commands=[backfill, positions, seek, reprocess])
def trigger() -> None:
    """See and steer a server's triggers."""


@trigger.command("list")
@namespace_option
@json_option
@remote_options
def list_triggers(namespace: str | None, as_json: bool, server: Server) -> None:
    """List the triggers, each with its lag, its state and its last error."""
    found = server.search(
        "/triggers/search", None, namespace=namespace, sort=["namespace:asc", "flowId:asc", "triggerId:asc"]
    )
    if as_json:
        print_json(found)
    else:
        rows = (_row(each["abstractTrigger"], each["triggerContext"]) for each in found)
        print_table(["FLOW", "TRIGGER", "TYPE", "LAG", "STATE"], rows)


@trigger.command()
@flow_argument
@trigger_argument
@remote_options
def disable(name: Name, trigger_id: str, server: Server) -> None:
    """Switch off one trigger of any type, until it is enabled again."""
    _switch(server, name, trigger_id, disabled=True)


@trigger.command()
@flow_argument
@trigger_argument
@remote_options
def enable(name: Name, trigger_id: str, server: Server) -> None:
    """Undo `disable`, or a `stopAfter`."""
    _switch(server, name, trigger_id, disabled=False)


@trigger.command()
@flow_argument
@trigger_argument
@remote_options
def unlock(name: Name, trigger_id: str, server: Server) -> None:
    """Let a trigger fire though its last execution is not over."""
    server.call("POST", trigger_path(name, trigger_id, "unlock"))
    click.echo(f"Unlocked {trigger_id} of {'.'.join(name)}")


def _switch(server: Server, name: Name, trigger_id: str, *, disabled: bool) -> None:
    body = {"namespace": name[0], "flowId": name[1], "triggerId": trigger_id, "disabled": disabled}
    place = server.call("PUT", "/triggers", json=body).get("disabledIn")
    but = f", but it stays off while the source disables the {place}" if place and not disabled else ""
    click.echo(f"{'Disabled' if disabled else 'Enabled'} {trigger_id} of {'.'.join(name)}{but}")


def _row(declared: dict[str, Any], state: dict[str, Any]) -> list[str]:
    if state["disabled"] or state.get("disabledIn"):
        shown = "its flow is disabled" if state.get("disabledIn") == "flow" else "disabled"
    elif "error" in state:
        shown = f"failing: {state['error']}"
    elif "executionId" in state:
        shown = f"locked by {state['executionId']}"
    elif "nextExecutionDate" in state:
        shown = f"next at {state['nextExecutionDate']}{', if its conditions hold' * ('conditional' in state)}"
    elif "nextEvaluationDate" in state:
        shown = f"next date unknown, but after {state['nextEvaluationDate']}"
    else:
        shown = "enabled"
    if filling := state.get("backfill"):
        shown += f"; backfill {'paused ' * filling['paused']}at {filling['currentDate']}"
    if progress := state.get("reprocess"):
        shown += f"; {progress_text(progress)}"
    lag = f"{state['lag']:,}" if "lag" in state else "-"
    kind = str(declared.get("type")).removeprefix("io.kestra.plugin.")
    return [flow_of(state), state["triggerId"], kind, lag, shown]
