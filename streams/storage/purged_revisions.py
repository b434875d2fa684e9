"""Which old revisions of a flow are no longer shown. The catalog keeps them, for executions and replays."""

from streams.storage.files import Files
from streams.storage.uris import PURGED_FOLDER, ROOT, child_uri


def last_purged(files: Files, tenant: str, namespace: str, flow_id: str) -> int:
    """Returns the number up to which the flow's revisions are purged, or 0."""
    return int(files.read(tenant, _uri(namespace, flow_id)) or 0)


def purge_up_to(files: Files, tenant: str, namespace: str, flow_id: str, revision: int) -> None:
    files.rewrite(tenant, _uri(namespace, flow_id), lambda old: b"%d" % max(int(old or 0), revision))


def _uri(namespace: str, flow_id: str) -> str:
    return child_uri(ROOT + PURGED_FOLDER, f"{namespace}/{flow_id}.txt")
