"""`io.kestra.plugin.git.*`: clones a repository, and brings flows and namespace files in line with one."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec

from streams.flow.limits import MAX_SOURCE_SIZE
from streams.flow.problems import FlowError
from streams.storage import namespace_file_uri
from streams.storage.uris import path_of
from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.families.deployments import Deployments, FlowSource
from streams.tasks.families.git_repository import IGNORED, Repository, git
from streams.tasks.families.rows import write_rows
from streams.tasks.local_files import find_files, local_path
from streams.tasks.plugin import Inline
from streams.tasks.registry import task

_PREFIX = "io.kestra.plugin.git."
_NOT_SYNCED = frozenset((".git", ".gitignore", ".gitkeep", ".kestraignore"))
_COMPARED_BYTES = 2**20


@task(_PREFIX + "Clone", ignored=IGNORED)
def clone(
    context: Context,
    *,
    repository: Annotated[Repository, Inline],
    directory: str | None = None,
    branch: str | None = None,
    tag: str | None = None,
    commit: str | None = None,
    depth: Annotated[int, msgspec.Meta(ge=0, description="0 is the whole history")] = 1,
    clone_all_branches: bool = True,
    no_tags: bool = False,
) -> dict[str, str]:
    """Clones a repository into the working directory, for the later tasks of a WorkingDirectory."""
    if commit and not re.fullmatch(r"[0-9a-fA-F]{4,64}", commit := commit.strip()):
        raise TaskError(f"`commit` must be a commit's hash, got {commit!r}")
    folder = (
        context.working_dir if directory in (None, "", ".", "./") else local_path(context, str(directory))
    )
    options = ["--no-single-branch" if clone_all_branches else "--single-branch"]
    options += [f"--branch={name.strip()}"] if (name := tag or branch) else []
    options += [f"--depth={depth}"] if depth and not commit else []
    options += ["--no-tags"] if no_tags else []
    repository.clone(context, folder, options, commit)
    return {"directory": str(folder)}


@dataclass(kw_only=True)
class Sync:
    repository: Annotated[Repository, Inline]
    branch: str = "main"
    delete: bool = False
    dry_run: bool = False
    fail_on_missing_directory: bool = True

    def files(self, context: Context, directory: str) -> dict[str, Path]:
        """By their names under the directory. Links, and what a `.kestraignore` names, are left out."""
        root = context.scratch_dir / "repository"
        self.repository.clone(context, root, ["--depth=1", f"--branch={self.branch.strip()}"])
        if not (top := (root / directory.strip("/")).resolve()).is_relative_to(root):
            raise TaskError(f"`gitDirectory` must be a folder of the repository, got {directory!r}")
        if not top.is_dir():
            if self.fail_on_missing_directory:
                raise TaskError(f"the branch {self.branch} has no folder {directory!r}; set `gitDirectory`")
            return {}
        listing = "ls-files", "-z", "--cached", "--ignored", "--exclude-per-directory=.kestraignore"
        ignored = set(git(context, top, *listing).split("\0"))
        found = find_files(top, ["**"]).items()
        return {
            name: path
            for name, path in found
            if name not in ignored and _NOT_SYNCED.isdisjoint(name.split("/"))
        }

    def report(self, context: Context, changes: list[dict[str, Any]]) -> Any:
        states = [each["syncState"] for each in changes]
        counts = ", ".join(f"{states.count(state)} {state.lower()}" for state in dict.fromkeys(states))
        context.log("INFO", ("Dry run: " if self.dry_run else "") + (counts or "nothing to sync"))
        return write_rows(context, changes)["uri"]


@task(_PREFIX + "SyncNamespaceFiles", ignored=IGNORED)
def sync_namespace_files(
    context: Context,
    *,
    sync: Annotated[Sync, Inline],
    namespace: str | None = None,
    git_directory: str = "_files",
) -> dict[str, Any]:
    """Makes a namespace's files those of a folder in git. `files` lists what happened to each."""
    files, tenant = context.services.files, context.identity.tenant
    namespace = context.identity.namespace if namespace is None else namespace
    folder, wanted = namespace_file_uri(namespace), sync.files(context, git_directory)
    stored = {"/".join(path_of(uri)[len(path_of(folder)) :]): uri for uri in files.list(tenant, folder)}
    changes: list[dict[str, Any]] = []
    for name, path in wanted.items():
        uri = namespace_file_uri(namespace, name)
        state = (
            "ADDED" if name not in stored else "UNCHANGED" if _is_same(context, path, uri) else "OVERWRITTEN"
        )
        if state != "UNCHANGED" and not sync.dry_run:
            with path.open("rb") as source, context.create(uri) as target:
                context.copy(source, target)
        changes.append(
            {"gitPath": _git_path(git_directory, name), "kestraPath": f"/{name}", "syncState": state}
        )
    for name in sorted(stored.keys() - wanted.keys()) if sync.delete else ():
        if not sync.dry_run:
            files.delete(tenant, stored[name])
        changes.append({"kestraPath": f"/{name}", "syncState": "DELETED"})
    return {"files": sync.report(context, changes)}


@task(_PREFIX + "SyncFlows", ignored=IGNORED)
def sync_flows(
    context: Context,
    *,
    sync: Annotated[Sync, Inline],
    target_namespace: str,
    git_directory: str = "_flows",
    include_child_namespaces: bool = False,
    ignore_invalid_flows: bool = False,
) -> dict[str, Any]:
    """Deploys the flows of a folder in git, having checked them all. `flows` lists what happened to each."""
    if (deployments := context.deployments) is None:
        raise TaskError("this task runs only on a worker, which can deploy")
    namespace_file_uri(target_namespace)  # refuses a malformed one
    files = {
        name: path
        for name, path in sync.files(context, git_directory).items()
        if name.endswith((".yml", ".yaml")) and (include_child_namespaces or "/" not in name)
    }
    wanted, faults = _checked_flows(deployments, files, target_namespace)
    if faults and not ignore_invalid_flows:
        raise TaskError("\n".join(["no flow was changed, since some are invalid:", *faults]))
    for fault in faults:
        context.log("WARN", fault)
    if faults and sync.delete:
        context.log("WARN", "No flow is deleted while a file is invalid: it may be that flow's")

    current = {flow[:2]: flow for flow in deployments.current()}
    kept = {flow[:2] for flow in wanted.values()} | {(context.identity.namespace, context.identity.flow_id)}
    covered = re.escape(target_namespace) + (r"(\..+)?" if include_child_namespaces else "")
    others = [
        flow for key, flow in current.items() if key not in kept and re.fullmatch(covered, flow.namespace)
    ]
    deleted = others if sync.delete and not faults else []
    changes = {name: _flow_change(flow, current.get(flow[:2])) for name, flow in wanted.items()}
    if not sync.dry_run:
        changed = [name for name in wanted if changes[name]["syncState"] != "UNCHANGED"]
        revisions = deployments.apply([wanted[name] for name in changed], deleted)
        for name, revision in zip(changed, revisions, strict=True):
            changes[name]["revision"] = revision
    rows = [{"gitPath": _git_path(git_directory, name), **change} for name, change in changes.items()]
    return {"flows": sync.report(context, rows + [_flow_change(None, flow) for flow in deleted])}


def _checked_flows(
    deployments: Deployments, files: dict[str, Path], target: str
) -> tuple[dict[str, FlowSource], list[str]]:
    """Each file's flow, in the namespace that its folder stands for, and what is wrong with the others."""
    flows: dict[str, FlowSource] = {}
    names: dict[tuple[str, str], str] = {}
    faults = []
    for name, path in files.items():
        namespace = ".".join([target, *name.split("/")[:-1]])
        try:
            with path.open(encoding="utf-8-sig") as file:
                source = file.read(MAX_SOURCE_SIZE + 1)
            flow = deployments.check(_in_namespace(source, namespace))
            if flow.namespace != namespace:
                raise ValueError("its `namespace` must be on a line of its own, to be replaced")
            if (first := names.setdefault(flow[:2], name)) != name:
                raise ValueError(f"{first} has the id {flow.id} too")
        except (FlowError, ValueError) as error:
            faults.append(f"{name}: {error}")
        else:
            flows[name] = flow
    return flows, faults


def _in_namespace(source: str, namespace: str) -> str:
    return re.sub(r"(?m)^namespace:.*", lambda _: f"namespace: {namespace}", source, count=1)


def _flow_change(new: FlowSource | None, old: FlowSource | None) -> dict[str, Any]:
    revision = old.revision if old else 0
    if new is None:
        state = "DELETED"
    elif old and old.source == new.source:
        state = "UNCHANGED"
    else:
        state, revision = "UPDATED" if old else "ADDED", revision + 1
    flow = new or old
    assert flow is not None
    return {"syncState": state, "namespace": flow.namespace, "flowId": flow.id, "revision": revision}


def _git_path(directory: str, name: str) -> str:
    return str(PurePosixPath(directory, name))


def _is_same(context: Context, path: Path, uri: str) -> bool:
    with path.open("rb") as local, context.open(uri) as stored:
        while (chunk := local.read(_COMPARED_BYTES)) == stored.read(_COMPARED_BYTES):
            if not chunk:
                return True
    return False
