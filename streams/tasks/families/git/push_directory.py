"""`io.kestra.plugin.git.Push`, the older type that commits what the working directory holds.

Git never works in that directory, since a script could have put commands in its hooks and settings.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec

from streams.tasks import Context, Inline, TaskError, task
from streams.tasks.families.git.files import ignore_test, synced_files
from streams.tasks.families.git.push import Content, Push, flows_under
from streams.tasks.families.git.repository import IGNORED_WITH_FLOWS, Repository
from streams.tasks.files import local


class Flows(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    enabled: bool = True
    child_namespaces: bool = True
    git_directory: str = "_flows"


class Author(msgspec.Struct, forbid_unknown_fields=True):
    name: str | None = None
    email: str | None = None


@dataclass(kw_only=True)
class Origin(Repository):
    url: str = ""  # Without one, it is that of the directory's clone.


@dataclass(kw_only=True)
class _PushOntoClone(Push):
    """Its commit follows the one that the flow has cloned, so it can undo nobody's later change."""

    source: Repository

    def _clone(self, context: Context, *, with_history: bool) -> tuple[Path, str | None]:
        root = self.source.clone(context, "", depth=0)
        self.repository.git(
            context, "remote", "set-url", "--", "origin", self.repository.public_url, folder=root
        )
        return root, None


@task("io.kestra.plugin.git.Push", ignored=IGNORED_WITH_FLOWS)
def push_directory(
    context: Context,
    *,
    origin: Annotated[Origin, Inline],
    branch: str,
    commit_message: str,
    author: Author | None = None,
    directory: str = "",
    input_files: local.InputFiles | None = None,
    namespace_files: local.NamespaceFiles | None = None,
    flows: Flows | None = None,
    add_files_pattern: Sequence[str] = (".",),
) -> dict[str, Any]:
    """Commits the working directory, with the namespace's flows. The output `files` lists what changed."""
    flows, author, own = flows or Flows(), author or Author(), context.identity.namespace
    top = local.local_path(context, directory) if Path(directory).parts else context.working_dir
    top.mkdir(parents=True, exist_ok=True)
    is_clone = (top / ".git").is_dir()
    if not (is_clone or origin.url):
        raise TaskError("give `url`, or put a Clone before this task in a WorkingDirectory")
    local.write_input_files(context, input_files)
    local.write_namespace_files(context, namespace_files)
    for flow in flows_under(context, own) if flows.enabled else ():
        if flows.child_namespaces or flow.namespace == own:
            name = Path(top, flows.git_directory, f"{flow.namespace}.{flow.id}.yml")
            with local.create_local(context, str(name)) as file:
                file.write(flow.source.encode())

    def is_added(name: str) -> bool:
        return any(PurePosixPath(name).is_relative_to(each) for each in add_files_pattern)

    def is_flow(name: str) -> bool:
        path = PurePosixPath(name)
        namespace = path.stem.rpartition(".")[0]
        is_own = namespace == own or (flows.child_namespaces and namespace.startswith(f"{own}."))
        return flows.enabled and is_own and path == PurePosixPath(flows.git_directory, f"{path.stem}.yml")

    # As in Kestra, namespace files go to the working directory, and not to `directory`.
    mirrored = (top == context.working_dir and namespace_files) or local.NamespaceFiles(enabled=False)
    included, excluded = map(local.namespace_matcher, (mirrored.include or ["**"], mirrored.exclude))

    def covers(name: str) -> bool:
        is_namespace_file = mirrored.enabled and included(name) and not excluded(name)
        is_written = is_clone or is_flow(name) or is_namespace_file
        return is_added(name) and is_written and not is_left_out(top / name)

    push = Push(repository=origin, branch=branch, author_name=author.name, author_email=author.email)
    tracked = list[str]()
    if is_clone:
        source, settings = Repository(url=str(top)), f"--file={top}/.git/config"
        url = origin.url or source.git(context, "config", settings, "--default=", "remote.origin.url")
        if not url:
            raise TaskError("the directory's clone has no origin; give `url`")
        push = _PushOntoClone(**vars(replace(push, repository=replace(origin, url=url))), source=source)
        tracked = _tracked(context, source)
    is_left_out = _gitignored(top, tracked)
    found = synced_files(top, top, with_folders=True, leaves_out=is_left_out)
    files = {name: partial(local.open_local, context, path) for name, path in found.items() if is_added(name)}
    return push.run(context, Content("", files, covers, commit_message, "files"))


def _tracked(context: Context, source: Repository) -> list[str]:
    root, listing = source.clone(context, "", depth=1), context.scratch_dir / "tracked"
    source.git(context, "ls-files", "-z", folder=root, stdout=listing)
    return os.fsdecode(listing.read_bytes()).split("\0")


def _gitignored(top: Path, tracked: list[str]) -> Callable[[Path], bool]:
    """As in git, a `.gitignore` counts before it is committed, but not for a file that is tracked."""
    is_ignored = ignore_test(top, ".gitignore")
    kept = {top / each for name in tracked for each in (Path(name), *Path(name).parents)}
    return lambda path: path not in kept and is_ignored(path, path.is_dir())
