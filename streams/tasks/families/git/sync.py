"""`io.kestra.plugin.git.Sync*`: brings flows and namespace files in line with a repository."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from streams.flow.limits import MAX_SOURCE_SIZE
from streams.flow.problems import FlowError
from streams.storage import StorageError, namespace_file_uri
from streams.storage.uris import path_of
from streams.tasks import Context, Inline, TaskError, task
from streams.tasks.deployments import Deployments, FlowSource
from streams.tasks.families.git.files import is_inside, synced_files
from streams.tasks.families.git.repository import IGNORED, IGNORED_WITH_FLOWS, Repository
from streams.tasks.files.local import store_file
from streams.tasks.files.rows import write_rows

_PREFIX = "io.kestra.plugin.git."
_COMPARED_BYTES = 2**20


@dataclass(kw_only=True)
class Sync:
    repository: Annotated[Repository, Inline]
    branch: str = "main"
    delete: bool = False
    dry_run: bool = False
    fail_on_missing_directory: bool = True

    def files(self, context: Context, directory: str, *, with_folders: bool = True) -> dict[str, Path] | None:
        """Clones, and returns the files under the directory by name, or None if it may be and is missing."""
        if not self.branch.strip():
            raise TaskError("`branch` is empty")
        root = self.repository.clone(context, self.branch, depth=1)
        if not is_inside(root, top := Path(os.path.realpath(root / directory.strip("/")))):
            raise TaskError(f"`gitDirectory` must be a folder of the repository, got {directory!r}")
        if top.is_dir():
            return synced_files(root, top, with_folders=with_folders)
        missing = f"the branch {self.branch} has no folder {directory!r}"
        if self.fail_on_missing_directory or top.exists():
            raise TaskError(f"{missing}; set `gitDirectory`")
        context.log("WARN", f"Nothing is synced or deleted: {missing}")
        return None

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
    if wanted is None:
        return {"files": sync.report(context, [])}
    stored = {"/".join(path_of(uri)[len(path_of(folder)) :]): uri for uri in files.list(tenant, folder)}
    changes: list[dict[str, Any]] = []
    for name, path in wanted.items():
        uri = namespace_file_uri(namespace, name)
        state = (
            "ADDED" if name not in stored else "UNCHANGED" if _is_same(context, path, uri) else "OVERWRITTEN"
        )
        if state != "UNCHANGED" and not sync.dry_run:
            store_file(context, path.open("rb"), uri)
        changes.append(
            {"gitPath": _git_path(git_directory, name), "kestraPath": f"/{name}", "syncState": state}
        )
    for name in sorted(stored.keys() - wanted.keys()) if sync.delete else ():
        if not sync.dry_run:
            files.delete(tenant, stored[name])
        changes.append({"kestraPath": f"/{name}", "syncState": "DELETED"})
    return {"files": sync.report(context, changes)}


@task(_PREFIX + "SyncFlows", ignored=IGNORED_WITH_FLOWS)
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
    namespace_file_uri(target_namespace)  # This refuses a malformed namespace.
    if (found := sync.files(context, git_directory, with_folders=include_child_namespaces)) is None:
        return {"flows": sync.report(context, [])}
    files = {name: path for name, path in found.items() if name.endswith((".yml", ".yaml"))}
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
    rows += [_flow_row("DELETED", flow, flow.revision) for flow in deleted]
    return {"flows": sync.report(context, rows)}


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


def _flow_change(new: FlowSource, old: FlowSource | None) -> dict[str, Any]:
    if old and old.source == new.source:
        return _flow_row("UNCHANGED", new, old.revision)
    return _flow_row("UPDATED", new, old.revision + 1) if old else _flow_row("ADDED", new, 1)


def _flow_row(state: str, flow: FlowSource, revision: int) -> dict[str, Any]:
    return {"syncState": state, "namespace": flow.namespace, "flowId": flow.id, "revision": revision}


def _git_path(directory: str, name: str) -> str:
    return str(PurePosixPath(directory, name))


def _is_same(context: Context, path: Path, uri: str) -> bool:
    """A file that this flow may not trust counts as changed, so that the sync vouches for it."""
    with suppress(StorageError), path.open("rb") as local, context.open(uri) as stored:
        while (chunk := local.read(_COMPARED_BYTES)) == stored.read(_COMPARED_BYTES):
            if not chunk:
                return True
    return False
