"""`headrace status`: the state of an installation, and what is wrong with it."""

from collections import Counter
from collections.abc import Sequence

import click

from streams.cli.errors import UNSUCCESSFUL
from streams.cli.options.common import json_option
from streams.cli.options.source import Source, source_options
from streams.cli.printing import print_json, print_table, span
from streams.cli.remote.holds import state_text
from streams.engine.records.holds import scope_text
from streams.ops.status.model import AgentStatus, ClusterStatus
from streams.terminal import harmless


@click.command()
@json_option
@source_options
def status(source: Source, as_json: bool) -> None:
    """Show the replicas, partitions, lag, restores, workers and holds. Exits 1 if anything is wrong."""
    found = source.status()
    if as_json:
        print_json(found)
    else:
        _print(found)
    if found.problems:
        raise SystemExit(UNSUCCESSFUL)


def _print(found: ClusterStatus) -> None:
    _section(
        ("REPLICA", "ROLES", "STATE", "RELEASE", "STARTED"),
        [
            (it.name, ", ".join(it.roles), it.state, it.version, f"{it.started[:19]}Z")
            for it in found.replicas
        ],
    )
    _section(
        ("AGENT", "TOPIC", "PARTITIONS", "LAG", "OLDEST", "RESTORING", "HELD BY"),
        [_agent_row(each) for each in found.agents],
    )
    _section(
        ("WORKER GROUP", "WORKERS", "SLOTS", "BUSY", "WAITING"),
        [(it.name, len(it.workers), it.slots, it.busy, f"{it.waiting:,}") for it in found.worker_groups],
    )
    _section(
        ("TENANT", "FLOW", "TRIGGER", "LAG"),
        [
            (it.tenant, f"{it.namespace}.{it.flow_id}", it.trigger_id, f"{it.lag:,}")
            for it in found.trigger_lags
        ],
    )
    _section(
        ("HOLD ON", "SINCE", "STATE", "REASON"),
        [
            (
                scope_text(it.tenant, it.namespace, it.flow_id),
                f"{it.date[:19]}Z",
                state_text(released=it.released, quiet=it.quiet, busy=it.busy),
                it.reason,
            )
            for it in found.holds
        ],
    )
    if not found.worker_groups_known and not found.stale:
        click.echo("Workers' slots and waiting jobs are unknown until a coordinator has counted them.\n")
    if found.as_of:
        click.echo(f"As of {found.as_of[:19]}Z, {span(found.age_seconds * 1000)} ago.\n")
    click.echo(harmless("\n".join(found.problems)) or "Nothing is wrong.")


def _agent_row(agent: AgentStatus) -> Sequence[object]:
    owners = Counter(each.replica for each in agent.partitions if each.replica)
    return (
        agent.name,
        agent.topic,
        len(agent.partitions),
        f"{agent.lag:,}",
        span(agent.oldest_unread_seconds * 1000) if agent.lag else "-",
        sum(each.restoring is not None for each in agent.partitions) or "-",
        ", ".join(f"{name} ({count})" for name, count in sorted(owners.items())) or "-",
    )


def _section(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print_table(headings, rows)
        click.echo()
