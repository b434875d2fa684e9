"""`headrace history`: looks after the database that the indexer writes."""

from contextlib import closing
from pathlib import Path

import click

from streams.cli.kafka_options import KafkaOptions, kafka_options
from streams.cli.options import data_dir_option
from streams.cli.server_options import history_option, open_history


@click.group()
def history() -> None:
    """Migrate or rebuild history's database."""


@history.command()
@history_option
@data_dir_option
def migrate(history_url: str | None, data_dir: Path) -> None:
    """Create the tables, or bring them up to this release. An indexer also does so as it starts."""
    with open_history(history_url, data_dir) as opened:
        opened.migrate()
    click.echo("History's tables are up to date")


@history.command()
@kafka_options(required=True)
@history_option
@data_dir_option
def rebuild(kafka: KafkaOptions, history_url: str | None, data_dir: Path) -> None:
    """Write all that the topics still hold to history again."""
    from streams.agents import indexer

    with open_history(history_url, data_dir) as opened, closing(kafka.connect()) as log:
        count = indexer.rebuild(log.cluster, opened)
    click.echo(f"Read {count:,} records into history")
