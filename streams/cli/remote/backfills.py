"""`headrace trigger backfill`: runs a schedule for dates that have passed."""

from collections.abc import Sequence

import click

from streams.cli.errors import BadUse
from streams.cli.options.common import DATE, inputs_option, option, priority_option
from streams.cli.options.remote import Name, flow_argument, labels_option, remote_options
from streams.cli.remote.positions import trigger_argument, trigger_path
from streams.cli.remote.server import Server
from streams.terminal import counted

# Each flag has its method, its route, and what is said once it is done.
_CONTROLS = {
    "pause": ("PUT", "pause", "Paused"),
    "resume": ("PUT", "unpause", "Resumed"),
    "cancel": ("POST", "delete", "Dropped"),
}


@click.command()
@flow_argument
@trigger_argument
@option("--from", "start", type=DATE, help="The first date, or an age such as 7d.")
@option("--until", "end", type=DATE, show_default="now", help="The last date.")
@inputs_option
@labels_option
@priority_option
@option("--dry-run", is_flag=True, help="Only show the dates.")
@option("--pause", is_flag=True, help="Pause the backfill that is under way.")
@option("--resume", is_flag=True, help="Let it go on.")
@option("--cancel", is_flag=True, help="Drop what is left of it.")
@remote_options
def backfill(
    name: Name,
    trigger_id: str,
    start: str | None,
    end: str | None,
    inputs: Sequence[tuple[str, str]],
    labels: Sequence[tuple[str, str]],
    priority: int | None,
    dry_run: bool,
    server: Server,
    **controls: bool,
) -> None:
    """Run a schedule for its past dates, oldest first."""
    which = {"namespace": name[0], "flowId": name[1], "triggerId": trigger_id}
    chosen = [flag for flag, is_given in controls.items() if is_given]
    if len(chosen) + bool(start) != 1:
        raise BadUse("Give one of --from, --pause, --resume and --cancel.")
    if chosen:
        if end or inputs or labels or dry_run or priority is not None:
            raise BadUse(f"--{chosen[0]} goes with no other option.")
        method, route, done = _CONTROLS[chosen[0]]
        server.call(method, f"/triggers/backfill/{route}", json=which)
        click.echo(f"{done} the backfill of {trigger_id}")
        return
    ticks = server.get(trigger_path(name, trigger_id, "ticks"), start=start, end=end)
    if not ticks["count"] and ticks["complete"]:
        raise BadUse(f"The schedule, in {ticks['timezone']}, has no past date in this range.")
    if not dry_run:
        pairs = [{"key": key, "value": value} for key, value in labels]
        asked = {"start": start, "end": end, "inputs": dict(inputs), "labels": pairs, "priority": priority}
        server.call("PUT", "/triggers", json=which | {"backfill": asked})
    count = ("" if ticks["complete"] else "more than ") + counted(ticks["count"], "date")
    click.echo(f"{'It would run' if dry_run else 'Running'} for {count}, in {ticks['timezone']}:")
    hidden = ticks["count"] - len(ticks["first"])
    last = [ticks["last"]] if hidden and ticks["complete"] else []
    for line in [*ticks["first"], *["…"] * (hidden > 1 or not ticks["complete"]), *last]:
        click.echo(f"  {line}")
