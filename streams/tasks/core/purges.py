"""`namespace.PurgeFiles`, `storage.PurgeStorage` and `flow.PurgeFlows`."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Annotated, Literal

import msgspec

from streams.storage import child_uri, namespace_file_uri
from streams.storage.purged_revisions import last_purged, purge_up_to
from streams.storage.uris import ROOT, is_execution_file, namespace_uri, path_of, slug
from streams.tasks import Context, Inline, TaskError, task
from streams.tasks.core.scopes import Flows, Namespaces, Range, Versions
from streams.tasks.deployments import Deployments
from streams.tasks.plugin import Narrowing

EXECUTIONS_AT_ONCE = 500

_CORE = "io.kestra.plugin.core."
_EXECUTIONS = "executions"
_EXECUTION_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")


class FileVersions(Versions):
    type: Literal["version"] = "version"


class Revisions(Versions):
    keep_amount: Annotated[int, msgspec.Meta(ge=1)] | None = None


@task(_CORE + "namespace.PurgeFiles")
def purge_files(
    context: Context,
    *,
    within: Annotated[Namespaces, Inline],
    file_pattern: Annotated[str, Narrowing] = "*",
    behavior: FileVersions | None = None,
) -> dict[str, int]:
    """Deletes namespace files, if `behavior` keeps no version of them. Only the latest is ever stored."""
    if behavior is None or behavior.keeps_latest():
        context.log("INFO", "there are no old versions to purge: only the latest version of a file is kept")
        return {"size": 0}
    files, tenant, size = context.services.files, context.identity.tenant, 0
    known = {*within.namespaces, *(flow.namespace for flow in _deployments(context).current())}
    for namespace in within.choose(known, context.fence):
        for path in files.paths(tenant, namespace_file_uri(namespace)):
            context.check_cancelled()
            if fnmatchcase(path, file_pattern) or fnmatchcase(f"/{path}", file_pattern):
                size += files.delete(tenant, namespace_file_uri(namespace, path))
    return {"size": size}


@task(_CORE + "flow.PurgeFlows")
def purge_flows(
    context: Context, *, within: Annotated[Flows, Inline], behavior: Revisions | None = None
) -> dict[str, int]:
    """Withdraws old revisions of flows, so that they can no longer be listed, read or started."""
    if within.namespace:
        context.fence.check_change(within.namespace)
    deployments, kept, size = _deployments(context), behavior or Revisions(), 0
    for flow in deployments.current():
        if within.covers(flow.namespace, flow.id):
            context.check_cancelled()
            place = context.services.files, context.identity.tenant, flow.namespace, flow.id
            dates, gone = deployments.revisions(flow.namespace, flow.id), last_purged(*place)
            old = sorted(dates)[: -(kept.keep_amount or 1)]
            if doomed := [n for n in old if n > gone and (kept.before is None or dates[n] <= kept.before)]:
                purge_up_to(*place, doomed[-1])
                size += len(doomed)
    return {"size": size}


@task(_CORE + "storage.PurgeStorage")
def purge_storage(
    context: Context, *, within: Annotated[Range, Inline], dry_run: bool = True
) -> dict[str, int]:
    """Deletes executions' files by their dates, even if history no longer has those executions."""
    context.fence.check_change(within.namespace or "")
    files, tenant, counts = context.services.files, context.identity.tenant, Counter[str]()
    for folder in _folders_of_executions(context, within):
        ids = list(filter(_EXECUTION_ID.fullmatch, files.folders(tenant, folder)))
        counts["scanned"] += len(ids)
        for start in range(0, len(ids), EXECUTIONS_AT_ONCE):
            batch = set(ids[start : start + EXECUTIONS_AT_ONCE])
            for name in batch - context.controls.unfinished(batch):
                found = _purge_folder(context, child_uri(folder, name), within, dry_run=dry_run)
                counts.update({"purged": int(found > 0), "deleted.files": 0 if dry_run else found})
    for name in ("scanned", "purged", "deleted.files"):
        context.metric(name, counts[name])
    if dry_run:
        context.log("INFO", f"set `dryRun: false` to delete the files of {counts['purged']} executions")
    return {
        "scannedCount": counts["scanned"],
        "purgedCount": counts["purged"],
        "deletedFilesCount": counts["deleted.files"],
    }


def _folders_of_executions(context: Context, within: Flows) -> Iterator[str]:
    """Yields the folder that holds each flow's executions. A namespace may share its folder with a flow."""

    def under(namespace: str) -> Iterator[str]:
        context.check_cancelled()
        for name in context.services.files.folders(context.identity.tenant, namespace):
            if name != _EXECUTIONS and not name.startswith("_"):
                yield child_uri(namespace, f"{name}/{_EXECUTIONS}")
                yield from under(child_uri(namespace, name))

    top = namespace_uri(within.namespace) if within.namespace else ROOT
    return iter([child_uri(top, f"{slug(within.flow_id)}/{_EXECUTIONS}")]) if within.flow_id else under(top)


def _purge_folder(context: Context, folder: str, within: Range, *, dry_run: bool) -> int:
    """Returns how many of one execution's files are in the range. Its large values are not files."""

    def is_doomed(uri: str, modified: datetime) -> bool:
        # In a namespace that ends in `.executions`, a flow's folder looks like an execution's.
        is_own = is_execution_file(uri) and path_of(uri)[len(path_of(folder))] != _EXECUTIONS
        return is_own and (within.start_date or modified) <= modified <= within.end_date

    context.check_cancelled()
    files, tenant = context.services.files, context.identity.tenant
    found = files.walk(tenant, folder)
    doomed = [each.uri for each in found if is_doomed(each.uri, each.modified)]
    if not dry_run and doomed and len(doomed) == len(found):
        files.delete_tree(tenant, folder)
    elif not dry_run:
        for uri in doomed:
            files.delete(tenant, uri)
    return len(doomed)


def _deployments(context: Context) -> Deployments:
    if context.deployments is None:
        raise TaskError("this task reads the deployed flows, so it needs an engine")
    return context.deployments
