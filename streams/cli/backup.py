"""`headrace backup` and `restore`: move a stopped installation to other topics."""

from contextlib import closing
from pathlib import Path

import click

from streams.agents.backup import restoring, saving
from streams.agents.backup.file import Entry, read_file
from streams.agents.trigger_group import GROUP as TRIGGER_GROUP
from streams.cli.errors import BadUse
from streams.cli.kafka_options import KafkaOptions, kafka_options
from streams.cli.options import FILE
from streams.cli.topics import sizing_options
from streams.engine.records.flows import Deployed
from streams.engine.records.rows import Execution
from streams.runtime.kafka.admin import Sizing, TopicAdmin
from streams.runtime.kafka.cluster import REQUEST_SECONDS, translated
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.topics import shipped_topics

_GROUPS = (*saving.INPUTS, "dispatcher", TRIGGER_GROUP)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@kafka_options(required=True)
def backup(file: Path, kafka: KafkaOptions) -> None:
    """Save a stopped installation's flows, trigger state and live executions to FILE."""
    if file.exists():
        raise BadUse(f"{file} exists already. A backup never replaces a file.")
    if not file.parent.is_dir():
        raise BadUse(f"There is no folder {file.parent}.")
    with closing(kafka.connect()) as log:
        TopicAdmin(log, shipped_topics()).require()
        _require_stopped(log)
        saving.save(log, file)
    click.echo(f"Saved {_contents(file)} to {file}")


@click.command()
@click.argument("file", type=FILE)
@kafka_options(required=True)
@sizing_options
def restore(file: Path, kafka: KafkaOptions, sizing: Sizing) -> None:
    """Write a backup to empty topics, of any partition count. Missing topics are created."""
    contents = _contents(file)
    with closing(kafka.connect()) as log:
        if present := [topic for topic in shipped_topics() if log.has(topic)]:
            restoring.require_empty(log, present)
            _require_stopped(log)
        TopicAdmin(log, shipped_topics()).apply(sizing)
        restoring.restore(log, file)
        click.echo(f"Restored {contents} on {log.partitions('execution-command')} partitions")


def _require_stopped(log: KafkaLog) -> None:
    names = [log.cluster.prefix + group for group in _GROUPS]
    with translated("describe the consumer groups"):
        described = log.admin.describe_consumer_groups(names, request_timeout=REQUEST_SECONDS)
        running = [name for name in names if described[name].result().members]
    if running:
        raise BadUse(
            f"The installation is running: the group {running[0]} has members. Stop every replica first; "
            "one that was killed counts for some ten seconds more."
        )


def _contents(file: Path) -> str:
    """Reads the whole file, and so finds any damage."""
    flows = executions = unread = 0
    for entry in read_file(file):
        if isinstance(entry, Entry):
            flows += bool((deployed := saving.row_as(Deployed, entry.value)) and not deployed.latest.deleted)
            executions += bool((head := saving.row_as(Execution, entry.value)) and not head.is_over)
            unread += entry.topic in saving.INPUTS.values()
    return f"{flows:,} flows, {executions:,} live executions and {unread:,} waiting records"
