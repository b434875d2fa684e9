"""An execution for the objects that have appeared or changed in a bucket.

An object is moved or deleted only after its execution's start has been committed. Until then the cursor
lists it as owed, so after a crash in between the next poll does it, and starts nothing.
"""

from base64 import b64encode
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from streams.tasks.errors import TaskError
from streams.tasks.families.s3 import Selection
from streams.tasks.families.s3_connection import S3Bucket, describe_object
from streams.tasks.lines import extension_of
from streams.tasks.plugin import Inline
from streams.tasks.triggers.plugin import TriggerContext, trigger

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

REMEMBERED_MAX = 20_000

_KEY_DIGITS, _VERSION_DIGITS = 10, 6  # of base64, so that the cursor of so many objects fits a record


class Destination(msgspec.Struct, forbid_unknown_fields=True):
    key: str
    bucket: str | None = None


class Memory(msgspec.Struct):
    """The cursor: digests of each object's key and version, end to end."""

    seen: str = ""
    owed: str = ""


@dataclass
class _Action:
    source: S3Bucket
    store: "S3Store"
    move_to: Destination | None

    def has_moved(self, key: str) -> bool:
        """Whether the object lies where others are moved to. Moving it onto itself would delete it."""
        to = self.move_to
        return to is not None and to.bucket in (None, self.source.bucket) and key == _moved_key(to, key)

    def take(self, found: "ObjectMeta") -> None:
        from streams.storage import s3

        key, now = found["path"], _head(self.store, found["path"])
        if now is None or now["e_tag"] != found["e_tag"]:
            return  # a newer version is for the next poll to find
        if (to := self.move_to) and to.bucket in (None, self.source.bucket):
            self.store.copy(key, _moved_key(to, key))
        elif to and to.bucket:
            with (
                replace(self.source, bucket=to.bucket).connect() as target,
                s3.open_object(self.store, now) as file,
            ):
                s3.upload(target, _moved_key(to, key), file)
        self.store.delete(key)


@trigger(
    "io.kestra.plugin.aws.s3.Trigger",
    ignored={
        **dict.fromkeys(("maxKeys", "encodingType"), "every page of the listing is read"),
        **dict.fromkeys(
            ("stateKey", "stateTtl"), "the trigger remembers an object for as long as it is listed"
        ),
        "filter": "only files are found",
    },
)
def new_objects(
    context: TriggerContext,
    *,
    source: Annotated[S3Bucket, Inline],
    action: Literal["NONE", "MOVE", "DELETE"],
    move_to: Destination | None = None,
    prefix: str = "",
    delimiter: str = "",
    marker: str = "",
    regexp: str | None = None,
    on: Literal["CREATE", "UPDATE", "CREATE_OR_UPDATE"] = "CREATE_OR_UPDATE",
    max_files: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 25,
) -> None:
    """Starts an execution with the objects that are new in a bucket, and downloads them for it."""
    if action == "MOVE" and move_to is None:
        raise TaskError("`action: MOVE` needs `moveTo`")
    selection = Selection(prefix=prefix, delimiter=delimiter, marker=marker, regexp=regexp)
    memory = msgspec.convert(context.cursor or {}, Memory)
    seen, owed = _unpack(memory.seen), _unpack(memory.owed)
    with source.connect() as store:
        after = _Action(source, store, move_to if action == "MOVE" else None)
        kept: list[str] = []
        fired: list[tuple[ObjectMeta, str]] = []
        for found in selection.matching(context, store):
            name, version = _digests(found)
            change = "UPDATE" if name in seen else "CREATE"
            if after.has_moved(found["path"]):
                continue
            if owed.get(name) == version and action != "NONE":
                after.take(found)
            elif version in (seen.get(name), owed.get(name)) or change not in on:
                kept.append(name + version)
            elif len(fired) < max_files and (
                found["size"] or _head(store, found["path"])
            ):  # or it is a folder
                fired.append((found, change))
            elif name in seen:
                kept.append(name + seen[name])  # its turn comes at a later poll
            if len(kept) > REMEMBERED_MAX:
                raise TaskError(
                    f"over {REMEMBERED_MAX:,} objects match. Narrow `prefix`, or use MOVE or DELETE"
                )
        objects = [_download(context, store, found) | {"changeType": change} for found, change in fired]
        new = "".join("".join(_digests(found)) for found, _ in fired)
        now = Memory("".join(kept) + new) if action == "NONE" else Memory("".join(kept), new)
        context.commit([{"objects": objects}] if objects else [], None if now == memory else now)
        for found, _ in fired if action != "NONE" else ():
            after.take(found)


def _download(context: TriggerContext, store: "S3Store", found: "ObjectMeta") -> dict[str, Any]:
    from streams.storage import s3

    uri = context.new_uri(extension_of(found["path"]))
    with s3.open_object(store, found) as source, context.create(uri) as target:
        context.copy(source, target)
    return describe_object(found) | {"uri": uri}


def _head(store: "S3Store", key: str) -> "ObjectMeta | None":
    try:
        return store.head(key)
    except FileNotFoundError:
        return None


def _moved_key(to: Destination, key: str) -> str:
    return f"{to.key.strip('/')}/{key.rpartition('/')[2]}".removeprefix("/")


def _digests(found: "ObjectMeta") -> tuple[str, str]:
    def digest(text: str, digits: int) -> str:
        return b64encode(blake2b(text.encode(), digest_size=9).digest()).decode()[:digits]

    version = f"{found['e_tag']} {found['last_modified']}"
    return digest(found["path"], _KEY_DIGITS), digest(version, _VERSION_DIGITS)


def _unpack(digests: str) -> dict[str, str]:
    size = _KEY_DIGITS + _VERSION_DIGITS
    entries = (digests[start : start + size] for start in range(0, len(digests), size))
    return {entry[:_KEY_DIGITS]: entry[_KEY_DIGITS:] for entry in entries}
