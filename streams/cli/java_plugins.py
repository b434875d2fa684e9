"""`headrace plugins install`, `uninstall` and `prefer`: Kestra's Java plugins."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from streams.cli.errors import BadUse
from streams.cli.options.common import option, plugin_dir_option
from streams.tasks import TaskError, specs
from streams.tasks.java.folder import plugin_folder, types_in
from streams.terminal import counted, harmless

if TYPE_CHECKING:
    from streams.tasks.java.installing import Progress

MAVEN_CENTRAL = "https://repo.maven.apache.org/maven2"

_RESTART = "Servers that are running see the change when they restart."


@click.command()
@click.argument("sources", metavar="[GROUP:ARTIFACT[:VERSION] | JAR]...", nargs=-1)
@option("--repository", metavar="URL", default=MAVEN_CENTRAL, help="The Maven repository to fetch from.")
@plugin_dir_option
def install(sources: tuple[str, ...], repository: str) -> None:
    """Install Kestra's Java plugins, and what runs them. It needs a JDK."""
    from streams.tasks.java import installing
    from streams.tasks.java.maven import Repository

    folder = plugin_folder()
    with _as_bad_use(), closing(Repository(repository)) as fetcher, _progress() as progress:
        installed = installing.install(folder, sources, fetcher, progress)
    for plugin in installed:
        names = types_in(plugin)
        click.echo(f"Installed {next(plugin.glob('*.jar')).stem}, with {counted(len(names), 'type')}.")
        if in_python := sum(not specs()[name].is_java for name in names):
            click.echo(f"Python has {in_python} of them too, and wins unless `plugins prefer` names them.")
    click.echo(f"The plugins are in {folder.path}. {_RESTART}")


@click.command()
@click.argument("name")
@plugin_dir_option
def uninstall(name: str) -> None:
    """Remove a Java plugin, such as plugin-redis."""
    from streams.tasks.java import installing

    with _as_bad_use():
        installing.uninstall(plugin_folder(), name.rpartition(":")[2])
    click.echo(f"Removed {name}. {_RESTART}")


@click.command()
@click.argument("starts", metavar="[TYPE]...", nargs=-1)
@plugin_dir_option
def prefer(starts: tuple[str, ...]) -> None:
    """Run these types in Java, though Python has them too. The start of a name will do.

    It replaces the earlier choice, so with no TYPE Python wins everywhere.
    """
    folder = plugin_folder()
    holders = [each for each in (folder.runtime, *folder.installed()) if each.exists()]
    names = [name for holder in holders for name in types_in(holder)]
    for start in starts:
        if not any(name.startswith(start) for name in names):
            raise BadUse(f"No Java type in {folder.path} starts with {start}. Install its plugin first.")
    if holders:
        folder.preferences.write_text("".join(f"{start}\n" for start in starts))
    click.echo(
        f"Java is preferred for {counted(sum(name.startswith(starts) for name in names), 'type')}. {_RESTART}"
    )


@contextmanager
def _as_bad_use() -> Iterator[None]:
    try:
        yield
    except TaskError as error:
        raise BadUse(harmless(str(error))) from None


@contextmanager
def _progress() -> Iterator["Progress"]:
    """Shows a bar on a terminal, and elsewhere a line for each step."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=(console := Console(stderr=True)), transient=True, disable=not console.is_terminal
    ) as bars:
        bar, steps = bars.add_task("Starting", total=None), set()

        def show(step: str, done: int, size: int | None) -> None:
            nonlocal bar
            if step not in steps:
                steps.add(step)
                bars.remove_task(bar)
                bar = bars.add_task(step, total=size)
                if bars.disable:
                    click.echo(step, err=True)
            bars.update(bar, completed=done)

        yield show
