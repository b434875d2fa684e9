"""`headrace backup` and `restore`: move a stopped installation to other topics."""

import time
from contextlib import closing
from pathlib import Path

import click

from streams.cli.errors import BadUse
from streams.cli.options.common import FILE, NEW_FILE, option
from streams.cli.options.kafka import kafka_options
from streams.cli.options.sizing import sizing_options
from streams.engine.records.flows import Deployed
from streams.engine.records.rows import Execution
from streams.installation import RECORD_TYPES
from streams.installation.identities import Identities
from streams.ops.backup import restoring, saving
from streams.ops.backup.file import SavedRecord, read_file
from streams.ops.dead_letters import DeadLetters
from streams.ops.roles import AGENT_INPUTS
from streams.runtime.codec import Codec
from streams.runtime.kafka.admin import Sizing, TopicAdmin, group_sizes
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.kafka.probe import KafkaProbe
from streams.runtime.topics import shipped_topics
from streams.server.settings.kafka import KafkaSettings
from streams.triggers.group import GROUP as TRIGGER_GROUP

INDEXER_PATIENCE_SECONDS = 60  # The wait ends once the indexer has made no progress for this long.

_GROUPS = (*saving.INPUTS, "dispatcher", TRIGGER_GROUP)


@click.command()
@click.argument("file", type=NEW_FILE)
@option("--without-indexer", is_flag=True, help="Do not wait for history, which then loses what it lacks.")
@kafka_options(required=True)
def backup(file: Path, without_indexer: bool, kafka: KafkaSettings) -> None:
    """Save a stopped installation's flows, trigger state, live executions and audit trail to FILE."""
    if file.exists():
        raise BadUse(f"{file} exists already. A backup never replaces a file.")
    if not file.parent.is_dir():
        raise BadUse(f"There is no folder {file.parent}.")
    with closing(kafka.connect_to_installation()) as log:
        _require_stopped(log)
        if not without_indexer:
            _await_indexer(log)
        saving.save(log, file)
        _warn_of_dead_letters(log)
    click.echo(f"Saved {_contents(file)} to {file}")


@click.command()
@click.argument("file", type=FILE)
@kafka_options(required=True)
@sizing_options
def restore(file: Path, kafka: KafkaSettings, sizing: Sizing) -> None:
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
    if running := [log.cluster.prefix + group for group, size in group_sizes(log, _GROUPS).items() if size]:
        raise BadUse(
            f"The installation is running: the group {running[0]} has members. Stop every replica first; "
            "one that was killed counts for some ten seconds more."
        )


def _await_indexer(log: KafkaLog) -> None:
    """The journal and the logs are not in the file, so history must have all of them first."""
    if not group_sizes(log, ["indexer"]) and "history" not in Identities(log).read():
        return  # The installation keeps no history.
    topics = [each.topic for each in AGENT_INPUTS if each.role == "indexer"]
    before, deadline = 0, 0.0
    with closing(KafkaProbe(log)) as probe:
        while left := sum(
            it.records for topic in topics for it in probe.unread("indexer", topic, {}).values()
        ):
            if left != before:
                click.echo(f"History has {left:,} records left to read", err=True)
                before, deadline = left, time.monotonic() + INDEXER_PATIENCE_SECONDS
            if time.monotonic() > deadline or not group_sizes(log, ["indexer"]).get("indexer"):
                raise BadUse(
                    "No indexer is catching up, and what history has not read would be lost. Run "
                    "`headrace serve indexer` until the backup is done, or give --without-indexer."
                )
            time.sleep(1)


def _warn_of_dead_letters(log: KafkaLog) -> None:
    with closing(KafkaProbe(log)) as probe:
        letters = DeadLetters(log, Codec(shipped_topics(), RECORD_TYPES, log.partitions), probe).recent()
    if count := sum(not each.retried for each in letters):
        click.echo(
            f"Warning: dead letters are not in a backup, and {count:,} of them had not been retried. See "
            "`headrace dead-letter list`. To take one along, retry it and back up again.",
            err=True,
        )


def _contents(file: Path) -> str:
    """Says what a backup holds. This reads the whole file, and so finds any damage."""
    flows = executions = unread = entries = 0
    for record in read_file(file):
        if isinstance(record, SavedRecord):
            flows += bool((deployed := saving.row_as(Deployed, record.value)) and not deployed.latest.deleted)
            executions += bool((head := saving.row_as(Execution, record.value)) and not head.is_over)
            unread += record.topic in saving.INPUTS.values()
            entries += record.topic == "audit"
    return (
        f"{flows:,} flows, {executions:,} live executions, {unread:,} waiting records and "
        f"{entries:,} audit entries"
    )
