"""`headrace import`: its options, and which of its steps they ask for."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from streams.cli.errors import UNSUCCESSFUL, BadUse
from streams.cli.importing.export import Export
from streams.cli.importing.holding import is_within
from streams.cli.importing.moving import Move
from streams.cli.importing.report import Report
from streams.cli.importing.settings import converted
from streams.cli.importing.shadow import shadow
from streams.cli.importing.sources import Kestra, Source
from streams.cli.options.common import DURATION, FOLDER, bundle, config_option, option
from streams.cli.options.names import checked_name
from streams.cli.options.remote import remote_options
from streams.cli.remote.server import Server
from streams.cli.replay import PROGRESS_SECONDS, print_groups
from streams.engine.records.base import MAIN_TENANT
from streams.terminal import harmless
from streams.user_files.config import Config


def _source(
    origin: str,
    from_tenant: str,
    from_basic_auth: str | None,
    from_token: str | None,
    from_storage: Path | None,
) -> Source | Path:
    """Returns a path for Kestra's configuration file."""
    suffix = "" if "://" in origin else Path(origin).suffix.lower()
    if from_storage and suffix != ".zip":
        raise BadUse("--from-storage goes with an export: --from flows.zip.")
    if from_storage:
        click.echo("warning: a storage also has the files and keys that were deleted in Kestra", err=True)
    if suffix == ".zip":
        return Export(Path(origin), from_storage, checked_name(from_tenant))
    if suffix in (".yml", ".yaml"):
        return Path(origin)
    return Kestra(origin, checked_name(from_tenant), from_basic_auth, from_token)


source_options = bundle(
    "source",
    _source,
    option("--from", "origin", metavar="URL|FILE", required=True, help="Kestra, its export or its settings."),
    option("--from-tenant", default=MAIN_TENANT),
    option("--from-basic-auth", metavar="USER:PASSWORD"),
    option("--from-token", metavar="SECRET"),
    option("--from-storage", type=FOLDER, help="Kestra's storage, for the files and keys of an export."),
)


@click.command("import")
@source_options
@option("--namespace", "parents", multiple=True, help="Only this one, with its children. Repeatable.")
@option("--leave", "left_out", metavar="NAMESPACE.FLOW", multiple=True, help="A flow to leave. Repeatable.")
@option("--with-history", is_flag=True, help="Also bring the executions that have ended, with their logs.")
@option("--last", type=DURATION, show_default="all", help="How far back history or --shadow goes.")
@option("--dry-run", is_flag=True, help="Report what the flows need, and change nothing.")
@option("--shadow", "shadows", is_flag=True, help="Compare Kestra's executions with what would happen here.")
@option("--cut-over", is_flag=True, help="Catch up a last time, and release the holds.")
@config_option
@remote_options
def import_(
    source: Source | Path,
    parents: Sequence[str],
    left_out: Sequence[str],
    with_history: bool,
    last: int | None,
    dry_run: bool,
    shadows: bool,
    cut_over: bool,
    config: Config,
    server: Server,
) -> None:
    """Bring flows, files, keys and triggers from Kestra, under a hold. It never writes to Kestra."""
    if dry_run + shadows + cut_over > 1:
        raise BadUse("Give only one of --dry-run, --shadow and --cut-over.")
    if (with_history or shadows or cut_over) and not isinstance(source, Kestra):
        raise BadUse("Executions and triggers' positions are only in Kestra's API. Give its URL as --from.")
    if isinstance(source, Path):
        click.echo(converted(source), nl=False)
        return
    if cut_over and not parents:
        raise BadUse("Name what to cut over with --namespace.")
    namespaces, since = _chosen(source, parents), max(0, int(time.time() * 1000) - last) if last else 0
    if dry_run:
        report = Report(source, server, namespaces)
        click.echo(harmless("\n".join(report.lines())))
        has_faults = bool(report.blocked)
    elif shadows and isinstance(source, Kestra):
        has_faults = _shadow(source, namespaces, since, config)
    else:
        move = Move(source, server, namespaces, left_out, since if with_history else None, _progress())
        problems = move.cut_over(source) if cut_over and isinstance(source, Kestra) else move.bring()
        if has_faults := bool(problems):
            click.echo(harmless("\n".join(["These were not brought:", *problems])), err=True)
    if has_faults:
        raise SystemExit(UNSUCCESSFUL)


def _chosen(source: Source, parents: Sequence[str]) -> list[str]:
    known = sorted(source.namespaces())
    for parent in parents:
        if not any(is_within(each, parent) for each in known):
            raise BadUse(f"Kestra has no namespace {harmless(parent)}.")
    if not known:
        raise BadUse("Kestra has no flow and no key. Is --from-tenant right?")
    return [checked_name(it) for it in known if not parents or any(is_within(it, each) for each in parents)]


def _shadow(kestra: Kestra, namespaces: Sequence[str], since: int, config: Config) -> bool:
    result = shadow(kestra, namespaces, since, config, _progress())
    print_groups(result, "Kestra", "Headrace")
    click.echo(
        f"Compared: {result.compared:,}. Different: {result.different:,}. "
        f"Partly unknown: {result.unknown:,}. Killed, restarted or replayed: {result.unfinished:,}."
    )
    return bool(result.groups)


def _progress() -> Callable[[str, int], None]:
    totals, due = Counter[str](), time.monotonic() + PROGRESS_SECONDS

    def advance(kind: str, count: int) -> None:
        nonlocal due
        totals[kind] += count
        if time.monotonic() > due:
            due = time.monotonic() + PROGRESS_SECONDS
            click.echo(
                f"So far: {', '.join(f'{n:,} {each}' for each, n in sorted(totals.items()))}", err=True
            )

    return advance
