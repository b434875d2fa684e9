"""`io.kestra.plugin.git.Push*`: commits flows or files to a branch, once, and never by force.

A commit is noted before it is pushed. So a later delivery, or a try after a push whose answer was lost,
can tell whether the branch has it already. The server takes a commit only on top of the tip that it was made
for, so of two deliveries that race only one succeeds, and the other then finds its commit.
"""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Any

from streams.storage import namespace_file_uri
from streams.tasks import Context, Inline, Refused, TaskError, task
from streams.tasks.deployments import FlowSource
from streams.tasks.families.git.files import ignore_test, place_in, synced_files
from streams.tasks.families.git.repository import IGNORED, IGNORED_WITH_FLOWS, Repository
from streams.tasks.files import globs
from streams.tasks.files.folders import remove_tree
from streams.tasks.files.local import find_namespace_files, namespace_matcher
from streams.tasks.files.rows import write_rows

PUSH_TRIES = 10  # A try fails if someone else has pushed since its clone.

_PREFIX = "io.kestra.plugin.git."
_HUNK = re.compile(rb"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")

_Outputs = dict[str, Any]


@dataclass
class Content:
    """What a folder of the repository is to hold."""

    directory: str
    files: Mapping[str, Callable[[], IO[bytes]]]  # by their names in that folder
    covers: Callable[[str], bool]  # whether a file of that name is the task's to delete
    message: str
    output: str  # the output that lists the changes


@dataclass(kw_only=True)
class Push:
    repository: Annotated[Repository, Inline]
    branch: str = "main"
    commit_message: str | None = None
    author_name: str | None = None
    author_email: str | None = None
    delete: bool = True
    dry_run: bool = False

    def run(self, context: Context, content: Content) -> _Outputs:
        if not content.files:
            context.log("WARN", "Nothing matches, so nothing is pushed or deleted")
            return {}
        noted: dict[str, _Outputs] = dict(context.note or {})  # the outputs of each commit that was made
        failure, tips = None, list[str | None]()
        while True:
            remove_tree(context.scratch_dir / "repository")
            root, tip = self._clone(context, with_history=bool(noted))
            if tip and (pushed := self._find(context, root, noted)):
                context.log("INFO", f"The commit {pushed} is on the branch already")
                return noted[pushed]
            if failure and (tip in tips or len(tips) == PUSH_TRIES):
                raise failure
            tips.append(tip)
            self._write(context, root, content)
            changes = list(self._changes(context, root))
            outputs = {content.output: write_rows(context, changes)["uri"]}
            if self.dry_run or not changes:
                context.log("INFO", f"{'Dry run: ' * self.dry_run}{len(changes) or 'no'} files to change")
                return outputs
            commit = self._commit(context, root, self.commit_message or content.message)
            noted[commit] = outputs | {
                "commitId": commit,
                "commitURL": self.repository.page_of(commit, self._ref),
            }
            context.leave_note(noted)
            try:
                self.repository.git(
                    context, "push", "--quiet", "origin", f"{commit}:{self._ref}", folder=root
                )
            except TaskError as error:
                failure = error
            else:
                context.log("INFO", f"Pushed {len(changes)} changed files as {commit}")
                return noted[commit]

    @property
    def _ref(self) -> str:
        return "refs/heads/" + self.branch.strip().removeprefix("refs/heads/")

    def _clone(self, context: Context, *, with_history: bool) -> tuple[Path, str | None]:
        """Gives the clone and the branch's tip. A branch that is new starts from the default one."""
        if self._ref == "refs/heads/":
            raise TaskError("`branch` is empty")
        tip = self.repository.tip(context, self._ref)
        root = self.repository.clone(context, self._ref if tip else "", depth=0 if with_history else 1)
        return root, tip and self.repository.git(context, "rev-parse", "HEAD", folder=root)

    def _find(self, context: Context, root: Path, commits: Mapping[str, object]) -> str | None:
        if not commits:
            return None
        self.repository.git(context, "rev-list", "HEAD", folder=root, stdout=(file := root.with_name("log")))
        with file.open() as lines:
            return next((each for each in map(str.strip, lines) if each in commits), None)

    def _write(self, context: Context, root: Path, content: Content) -> None:
        top = place_in(root, root, content.directory.strip("/"))
        is_ignored = ignore_test(root)
        places = {name: place_in(root, top, name) for name in content.files}
        if self.delete and top.is_dir():
            for name, path in synced_files(root, top, with_folders=True).items():
                # What a linked folder holds belongs to another part of the repository.
                if (
                    name not in content.files
                    and content.covers(name)
                    and path.parent.resolve() == path.parent
                ):
                    path.unlink()
        for name, path in places.items():
            if is_ignored(top / name):
                continue
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                target = path.open("wb")
            except OSError as error:
                raise TaskError(f"{name} cannot be written in the repository: {error.strerror}") from None
            with target, content.files[name]() as source:
                context.copy(source, target)
        self.repository.git(context, "add", "--all", folder=root)

    def _changes(self, context: Context, root: Path) -> Iterator[dict[str, str]]:
        """For each file, the lines that are added, deleted, and replaced one for one."""
        diff = partial(self.repository.git, context, "diff-index", "--cached", folder=root)
        base = self.repository.git(context, "rev-parse", "--revs-only", "HEAD", folder=root)
        base = base or self.repository.git(context, "hash-object", "-t", "tree", "/dev/null", folder=root)
        diff("--name-only", "-z", base, "--", stdout=(names := root.with_name("names")))
        diff("--unified=0", base, "--", stdout=(patch := root.with_name("patch")))
        counts: list[list[int]] = []
        with patch.open("rb") as lines:
            for line in lines:
                if line.startswith(b"diff --git "):
                    counts.append([0, 0, 0])
                elif hunk := _HUNK.match(line):
                    old, new = map(int, hunk.groups(b"1"))
                    counts[-1][0 if new > old else 1 if old > new else 2] += abs(new - old) or new
        for name, (added, deleted, changed) in zip(names.read_bytes().split(b"\0"), counts, strict=False):
            file = name.decode(errors="replace")
            yield {
                "file": file,
                "additions": f"+{added}",
                "deletions": f"-{deleted}",
                "changes": str(changed),
            }

    def _commit(self, context: Context, root: Path, message: str) -> str:
        # A `username` alone may be a token, which must not be published.
        name = self.author_name or (self.author_email and self.repository.username) or "Headrace"
        person = {"NAME": name, "EMAIL": self.author_email or ""}
        env = {f"GIT_{role}_{part}": x for role in ("AUTHOR", "COMMITTER") for part, x in person.items()}
        (file := root.with_name("message")).write_text(message, encoding="utf-8")
        self.repository.git(context, "commit", "--quiet", f"--file={file}", folder=root, env=env)
        return self.repository.git(context, "rev-parse", "HEAD", folder=root)


@task(_PREFIX + "PushFlows", ignored=IGNORED_WITH_FLOWS)
def push_flows(
    context: Context,
    *,
    push: Annotated[Push, Inline],
    source_namespace: str | None = None,
    target_namespace: str | None = None,
    flows: list[str] | str = "**",
    include_child_namespaces: bool = False,
    git_directory: str = "_flows",
) -> _Outputs:
    """Commits a namespace's flows to a folder in git. The output `flows` lists what changed."""
    source = context.identity.namespace if source_namespace is None else source_namespace
    for each in (source, target := target_namespace or source):
        namespace_file_uri(each)  # This refuses a malformed namespace.
    matches = globs.matcher([flows] if isinstance(flows, str) else flows, str)
    named = re.compile(rf"""(?m)^([ \t]*namespace:[ \t]*["']?){re.escape(source)}(?![\w-])""")

    def covers(name: str) -> bool:
        folder, _, file = name.rpartition("/")
        flow_id, _, extension = file.rpartition(".")
        return extension in ("yml", "yaml") and matches(flow_id) and (include_child_namespaces or not folder)

    files = {}
    for flow in flows_under(context, source):
        name = "/".join([*flow.namespace.removeprefix(source).split(".")[1:], f"{flow.id}.yml"])
        if covers(name):
            files[name] = partial(io.BytesIO, named.sub(rf"\g<1>{target}", flow.source).encode())
    message = f"Add flows from {source} namespace"
    return push.run(context, Content(git_directory, files, covers, message, "flows"))


@task(_PREFIX + "PushNamespaceFiles", ignored=IGNORED)
def push_namespace_files(
    context: Context,
    *,
    push: Annotated[Push, Inline],
    namespace: str | None = None,
    files: list[str] | str = "/**",
    error_on_missing: bool = False,
    git_directory: str = "_files",
) -> _Outputs:
    """Commits a namespace's files to a folder in git. The output `files` lists what changed."""
    namespace = context.identity.namespace if namespace is None else namespace
    patterns = [files] if isinstance(files, str) else files
    found = _openers(context, find_namespace_files(context, namespace, patterns), required=error_on_missing)
    message = f"Add files from {namespace} namespace"
    return push.run(context, Content(git_directory, found, namespace_matcher(patterns), message, "files"))


@task(
    _PREFIX + "PushExecutionFiles",
    ignored=IGNORED
    | {"files": Refused("name the files in `filesMap`, such as {{ outputs.TASK.outputFiles }}")},
)
def push_execution_files(
    context: Context,
    *,
    push: Annotated[Push, Inline],
    files_map: dict[str, str],
    error_on_missing: bool = False,
    git_directory: str = "_outputs",
) -> _Outputs:
    """Commits stored files, each under its name in `filesMap`. The output `files` lists what changed."""
    found = _openers(
        context, {str(Path(name)): uri for name, uri in files_map.items()}, required=error_on_missing
    )
    message = f"Add files from execution {context.identity.execution_id}"
    return push.run(context, Content(git_directory, found, lambda name: True, message, "files"))


def flows_under(context: Context, namespace: str) -> Iterator[FlowSource]:
    """The flows of a namespace and of those below it, with no `revision` in their sources."""
    if (deployments := context.deployments) is None:
        raise TaskError("this task runs only on a worker, which can read the flows")
    context.fence.check_change(
        namespace
    )  # Otherwise it would seem to have no flows, and git would lose them.
    for flow in deployments.current():
        if f"{flow.namespace}.".startswith(f"{namespace}."):
            yield flow._replace(source=re.sub(r"(?m)^revision:.*\n?", "", flow.source))


def _openers(
    context: Context, uris: Mapping[str, str], *, required: bool
) -> dict[str, Callable[[], IO[bytes]]]:
    if required and not uris:
        raise TaskError("there is no file to push, and `errorOnMissing` is set")
    return {name: partial(context.open_untrusted, uri) for name, uri in uris.items()}
