"""An execution for the objects that have appeared or changed in a bucket.

An object is moved or deleted only after its execution's start has been committed. Until then the cursor
lists it as owed, so after a crash in between the next poll does it, and starts nothing.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from streams.storage.key_values import MAX_KEY_LENGTH
from streams.tasks import Inline, TaskError
from streams.tasks.families.s3 import minio
from streams.tasks.families.s3.connection import S3Bucket, S3Object
from streams.tasks.families.s3.objects import Filter, Selection
from streams.tasks.families.s3.removal import (
    KEY_DIGITS,
    VERSION_DIGITS,
    Action,
    Destination,
    digests,
    download_version,
    removing,
)
from streams.tasks.triggers.kestra_state import default_state_key, is_imported_state
from streams.tasks.triggers.plugin import TriggerContext, trigger

REMEMBERED_MAX = 20_000


class Cursor(msgspec.Struct):
    """The cursor: digests of each object's key and version, end to end."""

    seen: str = ""
    owed: str = ""
    imported: str = ""  # the date of the last state of Kestra's that `seen` has taken in


@dataclass(kw_only=True)
class Watch(Selection):
    action: Action
    move_to: Destination | None = None
    filter_: Filter = "FILES"
    on: Literal["CREATE", "UPDATE", "CREATE_OR_UPDATE"] = "CREATE_OR_UPDATE"
    max_files: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 25
    max_keys: Annotated[int, msgspec.Meta(ge=1)] = 1000
    state_key: str | None = None


class SeenByKestra(msgspec.Struct):
    uri: str
    version: str | None = None  # the ETag


@trigger("io.kestra.plugin.aws.s3.Trigger", ignored={"encodingType": "keys are always decoded"})
def new_objects(
    context: TriggerContext, *, source: Annotated[S3Bucket, Inline], watch: Annotated[Watch, Inline]
) -> None:
    """Starts an execution with the objects that are new in a bucket, and downloads them for it."""
    action, cursor = watch.action, msgspec.convert(context.cursor or {}, Cursor)
    seen, owed = _unpack(cursor.seen), _unpack(cursor.owed)
    imported, etags = _imported_state(context, watch, cursor.imported)
    with removing(context, source, watch.prefix, action, watch.move_to) as after:
        kept: list[str] = []
        fired: list[tuple[S3Object, str]] = []
        for found in watch.matching(after.source, watch.filter_):
            name, version = digests(found)
            if (etag := etags.get(f"s3://{source.bucket}/{found.key}")) == found.etag.strip('"'):
                seen[name] = version
            elif etag is not None:
                seen.setdefault(name, "-" * VERSION_DIGITS)  # Kestra has seen an older version.
            change = "UPDATE" if name in seen else "CREATE"
            if after.has_moved(found.key):
                continue
            if owed.get(name) == version and action != "NONE":
                after.take(found, is_retry=True)
            elif version in (seen.get(name), owed.get(name)) or change not in watch.on:
                kept.append(name + version)
            elif len(fired) < min(watch.max_files, watch.max_keys):
                after.destination(found.key)  # One that cannot be moved must not fire.
                fired.append((found, change))
            elif name in seen:
                kept.append(name + seen[name])  # Its turn comes at a later poll.
            if len(kept) > REMEMBERED_MAX:
                raise TaskError(
                    f"over {REMEMBERED_MAX:,} objects match. Narrow `prefix`, or use MOVE or DELETE"
                )
        objects = [download_version(after.source, found) | {"changeType": change} for found, change in fired]
        new = "".join("".join(digests(found)) for found, _ in fired)
        now = Cursor("".join(kept) + new, "", imported) if action == "NONE" else Cursor("".join(kept), new)
        context.commit([{"objects": objects}] if objects else [], None if now == cursor else now)
        for found, _ in fired if action != "NONE" else ():
            after.take(found)


@dataclass(kw_only=True)
class MinioWatch(Watch):
    action: Action = "NONE"


@trigger(minio.PREFIX + "Trigger", ignored=minio.TLS_OPTIONS)
def new_minio_objects(
    context: TriggerContext,
    *,
    source: Annotated[minio.MinioBucket, Inline],
    watch: Annotated[MinioWatch, Inline],
) -> None:
    """Starts an execution with the objects that are new in a bucket, and downloads them for it."""
    new_objects(context, source=source.as_s3(), watch=watch)


def _imported_state(context: TriggerContext, watch: Watch, taken_in: str) -> tuple[str, dict[str, str]]:
    """Returns the date of Kestra's state and, if the cursor has yet to take it in, its ETags by URI."""
    if watch.action != "NONE":  # Kestra has removed the objects that it has fired for.
        return taken_in, {}
    who = context.identity
    key = watch.state_key or default_state_key(who.namespace, who.flow_id, who.task_id)
    entry = context.key_values.get(who.tenant, who.namespace, key) if len(key) <= MAX_KEY_LENGTH else None
    if entry is None or not is_imported_state(entry) or entry.updated.isoformat() == taken_in:
        return taken_in, {}
    try:
        listed = msgspec.json.decode(entry.value, type=list[SeenByKestra])
    except msgspec.DecodeError as error:
        raise TaskError(f"the key {key} does not list the objects that Kestra has seen: {error}") from None
    return entry.updated.isoformat(), {each.uri: (each.version or "").strip('"') for each in listed}


def _unpack(packed: str) -> dict[str, str]:
    size = KEY_DIGITS + VERSION_DIGITS
    entries = (packed[start : start + size] for start in range(0, len(packed), size))
    return {entry[:KEY_DIGITS]: entry[KEY_DIGITS:] for entry in entries}
