"""`headrace replay`: applies recorded commands again, and writes nothing to the cluster."""

import os
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from itertools import chain
from multiprocessing import get_context
from pathlib import Path
from time import monotonic

import click

from streams.cli.errors import UNSUCCESSFUL, BadUse
from streams.cli.options.common import FOLDER, data_dir_option, option
from streams.cli.options.engine import engine_options
from streams.cli.options.kafka import kafka_options
from streams.cli.options.names import checked_execution_id, tenant_option
from streams.cli.options.start_point import start_point_options
from streams.cli.printing import one_line, print_json
from streams.engine.records.events import StateChange
from streams.engine.times import iso_date
from streams.flow.loading.loader import load_flow
from streams.ops.log_replay.comparison import Comparison, compare
from streams.ops.log_replay.inspection import Incomplete, Inspection
from streams.ops.log_replay.partition import PartitionReplay, ReplayInstallation
from streams.ops.log_replay.reading import COMMANDS, StartPoint, end_of, scratch_store
from streams.ops.log_replay.redaction import masked
from streams.ops.log_replay.verification import verify
from streams.pebble import Dialect
from streams.server.lifetime import settle_memory
from streams.server.settings.engine import EngineSettings
from streams.server.settings.kafka import KafkaSettings
from streams.terminal import harmless
from streams.testing.differences import path_text, show
from streams.user_files.flows import load_paths

PROGRESS_SECONDS = 2
PROCESSES_MAX = 4
CHANGE_CHARACTERS_MAX = 200

_Connect = Callable[[], AbstractContextManager[ReplayInstallation]]


@click.command()
@start_point_options
@option("--execution", "execution_id", metavar="ID", help="Print each of its commands and what that changed.")
@option("--until", type=click.IntRange(min=0), metavar="OFFSET", help="Print its state after this offset.")
@option("--verify", "verifies", is_flag=True, help="Compare with the state changes that were committed.")
@option(
    "--flows", type=FOLDER, multiple=True, help="Report what these edited flows would have done. Repeatable."
)
@tenant_option
@data_dir_option
@kafka_options(required=True)
@engine_options
def replay(
    start_point: StartPoint,
    execution_id: str | None,
    until: int | None,
    verifies: bool,
    flows: tuple[Path, ...],
    tenant: str,
    data_dir: Path,
    kafka: KafkaSettings,
    engine: EngineSettings,
) -> None:
    """Apply recorded commands again, with no side effects.

    By itself it lists how each execution ends. Give it the engine options that the executor had.
    """
    if sum(map(bool, (execution_id, verifies, flows))) > 1:
        raise BadUse("Give only one of --execution, --verify and --flows.")
    if until is not None and not execution_id:
        raise BadUse("--until needs --execution, since an offset is one partition's.")
    execution_id = execution_id and checked_execution_id(execution_id)
    connect = partial(_connected, kafka, engine, data_dir)
    if flows:
        if not (edited := load_paths(flows, engine.config)):
            raise BadUse(f"There is no flow in {', '.join(map(str, flows))}.")
        _report(_compare(connect, [(flow.source, flow.dialect) for flow in edited], tenant, start_point))
        return
    with connect() as replayed:
        if execution_id:
            _inspect(Inspection(replayed, execution_id), start_point, until)
        elif verifies:
            _verify(replayed, start_point)
        else:
            _list(replayed, start_point)


@contextmanager
def _connected(kafka: KafkaSettings, engine: EngineSettings, data_dir: Path) -> Iterator[ReplayInstallation]:
    log = kafka.connect_to_installation()
    dev_key = data_dir / "key"
    settings = engine.for_rules(dev_key.read_text().split() if dev_key.is_file() else ())
    live = engine.installation(log, settings, engine.storage_in(data_dir), data_dir)
    with closing(live), closing(ReplayInstallation(live)) as replayed:
        yield replayed


def _list(replayed: ReplayInstallation, start_point: StartPoint) -> None:
    log, counts = replayed.log, Counter[str]()
    for partition in range(log.partitions(COMMANDS)):
        start, end = start_point.offset(log, COMMANDS, partition), end_of(log, COMMANDS, partition)
        with scratch_store() as store:
            for applied in chain.from_iterable(PartitionReplay(replayed, partition, store).run(start, end)):
                where = f"{partition}:{applied.record.offset} {applied.command.key}"
                counts.update(commands=1, partial=applied.is_partial)
                if applied.is_partial:
                    click.echo(f"{where} partial")
                for change in applied.messages:
                    if isinstance(change, StateChange) and change.over:
                        view = change.execution
                        counts["endings"] += 1
                        click.echo(harmless(f"{where} {view.namespace}.{view.flow_id} {change.new_state}"))
    click.echo(
        f"Commands: {counts['commands']:,}. Endings: {counts['endings']:,}. Partial: {counts['partial']:,}."
    )


def _inspect(inspection: Inspection, start_point: StartPoint, until: int | None) -> None:
    """With `until` the steps go to stderr and only the state to stdout, so that it can be piped."""
    try:
        for offset, time, command, changes in inspection.steps(start_point, until):
            lines = [f"{inspection.partition}:{offset} {iso_date(time)} {type(command).__name__}"]
            lines += (f"    {one_line(masked(each), CHANGE_CHARACTERS_MAX)}" for each in changes)
            click.echo("\n".join(lines), err=until is not None)
    except Incomplete as error:
        raise BadUse(str(error)) from None
    if until is not None:
        print_json(inspection.view())


def _verify(replayed: ReplayInstallation, start_point: StartPoint) -> None:
    result = verify(replayed, start_point, _progress("commands"))
    if result.partial:
        click.echo(f"Partial, and so not compared: {result.partial:,} executions.")
    if result.skipped:
        click.echo(f"On the skip list, and so not compared: {result.skipped:,} executions.")
    if result.mismatch:
        click.echo(harmless(result.mismatch.text))
        raise SystemExit(UNSUCCESSFUL)
    click.echo(f"The same: {result.changes:,} state changes from {result.commands:,} commands.")


def _compare(
    connect: _Connect, sources: list[tuple[str, Dialect]], tenant: str, start_point: StartPoint
) -> Comparison:
    """The rules run twice for each execution, so the partitions are shared among several cores."""
    count, total = min(os.cpu_count() or 1, PROCESSES_MAX), Comparison()
    work = partial(_compare_share, connect, sources, tenant, start_point, count)
    with ProcessPoolExecutor(count, get_context("fork")) as pool:
        for result in pool.map(work, range(count)):
            total.add(result)
    return total


def _compare_share(
    connect: _Connect,
    sources: list[tuple[str, Dialect]],
    tenant: str,
    start_point: StartPoint,
    count: int,
    number: int,
) -> Comparison:
    with connect() as replayed:
        defaults = replayed.plugin_defaults
        flows = [load_flow(source, defaults=defaults, dialect=dialect) for source, dialect in sources]
        progress = _progress(f"executions in process {number + 1} of {count}")
        settle_memory()
        result = compare(replayed, flows, tenant, start_point, progress, slice(number, None, count))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C an idle process would print a traceback.
    return result


def print_groups(result: Comparison, was: str, now: str) -> None:
    """`was` and `now` name the two sides of a difference."""
    flow = None
    for kind, group in sorted(
        result.groups.items(), key=lambda each: (each[0].flow, -each[1].count, each[0].what)
    ):
        lines = [] if kind.flow == flow else [flow := kind.flow]
        lines.append(f"{group.count:7,}  {kind.what}")
        if (difference := group.difference) is None:
            lines.append(f"         for example {group.example}")
        else:
            lines.append(f"         for example {group.example}, at {path_text(difference.path)}")
            lines += (
                f"           {was + ':':9} {show(difference.expected)}",
                f"           {now + ':':9} {show(difference.actual)}",
            )
        click.echo(harmless(masked("\n".join(lines))))


def _report(result: Comparison) -> None:
    print_groups(result, "recorded", "edited")
    click.echo(
        f"Compared: {result.compared:,}. Different: {result.different:,}. "
        f"Partly unknown: {result.unknown:,}. Not ended: {result.unfinished:,}. "
        f"Of flows with no edit: {result.unedited:,}."
    )
    if result.groups:
        raise SystemExit(UNSUCCESSFUL)


def _progress(unit: str) -> Callable[[int], None]:
    total, due = 0, monotonic() + PROGRESS_SECONDS

    def advance(count: int) -> None:
        nonlocal total, due
        total += count
        if monotonic() > due:
            due = monotonic() + PROGRESS_SECONDS
            click.echo(f"{total:,} {unit} so far", err=True)

    return advance
