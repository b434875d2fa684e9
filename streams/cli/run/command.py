"""The command itself: loads the flows, starts one, and says how it ended."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import click
import msgspec

from streams.cli.errors import BadUse
from streams.cli.options.common import (
    FILE,
    FOLDER,
    inputs_option,
    is_typed,
    json_option,
    option,
    priority_option,
)
from streams.cli.options.engine import engine_options
from streams.cli.options.kafka import kafka_options
from streams.cli.options.names import check_input_names
from streams.cli.options.private import reserved
from streams.cli.printing import exit_by, print_json
from streams.cli.remote.summaries import describe_causes
from streams.cli.run.events import given_event
from streams.cli.run.follower import Follower
from streams.cli.run.progress import PlainLines, Progress
from streams.cli.run.session import MemorySession, Session
from streams.engine.records.base import MAIN_TENANT
from streams.engine.records.states import State
from streams.flow.model import Flow
from streams.flow.vault import masked_if_sealed
from streams.pebble import to_text
from streams.server.lifetime import Signals, settle_memory
from streams.server.settings.engine import EngineSettings
from streams.server.settings.kafka import KafkaSettings
from streams.storage import Files, Location, StorageError
from streams.storage.errors import WrongStorage
from streams.storage.uris import ROOT
from streams.terminal import harmless
from streams.user_files.config import DATA_DIR_DEFAULT
from streams.user_files.flows import load_paths

FILES_NAMED_MAX = 20


@click.command()
@click.argument("file", type=FILE)
@option("--flows", type=FOLDER, multiple=True, help="Other flows, to be called or triggered. Repeatable.")
@inputs_option
@priority_option
@option(
    "--event",
    "events",
    nargs=3,
    multiple=True,
    metavar="NAME KEY JSON",
    help="An event for the flow's namespace, sent before the start. Repeatable.",
)
@option(
    "--emitted",
    type=click.File("w", encoding="utf-8", lazy=False),
    metavar="FILE",
    help="In memory, Emit writes its records here.",
)
@json_option
@kafka_options(required=False)
@engine_options
def run(
    file: Path,
    flows: Sequence[Path],
    inputs: Sequence[tuple[str, str]],
    priority: int | None,
    events: Sequence[tuple[str, str, str]],
    emitted: TextIO | None,
    as_json: bool,
    kafka: KafkaSettings,
    engine: EngineSettings,
) -> None:
    """Run a flow to its end, in memory unless --kafka is typed. HEADRACE_KAFKA does not count.

    If FILE holds several flows, the first is run and the rest are deployed beside it.
    """
    if kafka.address and not is_typed("address"):
        # The variables name an installation, whose flows and keys a draft must not change by accident.
        click.echo(
            "This run is in memory. To deploy to HEADRACE_KAFKA and run there, type --kafka.", err=True
        )
        kafka = replace(kafka, address=None)
        engine = engine if is_typed("storage") else replace(engine, storage=None)
    if emitted and kafka.address:
        raise BadUse("With --kafka, Emit writes to its topics. Leave out --emitted.")
    loaded = load_paths([file, *flows], engine.config, first_wins=True)
    flow, storage, signals = loaded[0], engine.storage_in(DATA_DIR_DEFAULT), Signals(second_interrupts=True)
    check_input_names([each.id for each in flow.inputs], dict(inputs))
    early = [given_event(flow.namespace, *each) for each in events]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="headrace-")))
        stack.enter_context(reserved(DATA_DIR_DEFAULT))
        if engine.storage and isinstance(storage, Path) and not kafka.address:
            stack.enter_context(reserved(storage))
        session = stack.enter_context(closing(_session(kafka, engine, storage, scratch, emitted)))
        with signals.interrupting():
            session.deploy(loaded)
            session.client.ask_all(early)
        settle_memory()
        with closing(_progress(flow, as_json)) as progress:
            follower = Follower(session, progress, signals)
            execution = session.watcher.json(follower.follow(session.start(flow, dict(inputs), priority)))
        has_failed = execution["state"]["current"] == State.FAILED
        causes = _causes(session, execution["id"]) if has_failed and not as_json else []
    if as_json:
        print_json(execution)
    else:
        for line in [*describe_causes(causes), *_results(execution, session.installation.services.files)]:
            click.echo(harmless(line))
    exit_by(execution["state"]["current"], gave_up=follower.gave_up)


def _session(
    kafka: KafkaSettings, engine: EngineSettings, storage: Location, scratch: Path, emitted: TextIO | None
) -> Session:
    if not kafka.address:
        return MemorySession(engine, storage, scratch, emitted)
    from streams.cli.run.kafka_session import KafkaSession

    return KafkaSession(kafka, engine, storage, scratch)


def _progress(flow: Flow, as_json: bool) -> Progress:
    if as_json:
        return Progress()
    if not sys.stdout.isatty():
        return PlainLines(flow.id)
    from streams.cli.run.live import LiveTree

    return LiveTree()


def _causes(session: Session, execution_id: str) -> list[Any]:
    from streams.client.causes import causes_of, first_batch_among  # It imports history's libraries.

    watcher = session.watcher
    by_end = sorted(watcher.heads.values(), key=lambda head: head.history[-1].at)
    causes = causes_of(
        session.installation,
        watcher.view(execution_id),
        lambda each: watcher.view(each) if each in watcher.heads else None,
        partial(first_batch_among, by_end),
    )
    reveal = session.installation.vault(MAIN_TENANT).reveal
    # A loop's value that was made from a secret is masked, since this may go to a CI's log.
    return [
        reveal(msgspec.to_builtins(each)) | {"values": reveal([*map(masked_if_sealed, each.values)])}
        for each in causes
    ]


def _results(execution: dict[str, Any], files: Files) -> Iterator[str]:
    """Yields the flow's outputs, and the places of the files that it and its tasks name."""
    outputs = execution.get("outputs") or {}
    if isinstance(outputs, dict):
        yield from (f"output {name}: {to_text(value)}" for name, value in outputs.items())
    uris = list(dict.fromkeys(_uris([outputs, [run["outputs"] for run in execution.get("taskRunList", [])]])))
    for uri in uris[:FILES_NAMED_MAX]:
        with suppress(StorageError, WrongStorage):
            if files.stat(MAIN_TENANT, uri):
                yield f"file: {files.address(MAIN_TENANT, uri)}"
    if len(uris) > FILES_NAMED_MAX:
        yield f"and {len(uris) - FILES_NAMED_MAX:,} more files under {files.address(MAIN_TENANT, ROOT)}"


def _uris(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.startswith(ROOT):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _uris(each)
