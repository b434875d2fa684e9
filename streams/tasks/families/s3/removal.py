"""Takes objects out of a bucket once they are stored, for `Downloads` and for the trigger."""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import blake2b
from posixpath import splitext
from typing import Annotated, Any, Literal

import msgspec

from streams.tasks import Context, Inline, TaskError, task
from streams.tasks.families.s3.connection import Connection, S3Bucket, S3Object, checked_key
from streams.tasks.families.s3.objects import Listing, under

KEY_DIGITS, VERSION_DIGITS = 10, 6  # With this few base64 digits, a trigger's cursor fits a record.

Action = Literal["NONE", "MOVE", "DELETE"]


class Destination(msgspec.Struct, forbid_unknown_fields=True):
    key: str
    bucket: str | None = None


@dataclass
class Removal:
    """What is done to an object once it is stored. Without a target, it is only deleted."""

    source: Connection
    prefix: str
    target: Connection | None = None
    folder: str = ""

    def has_moved(self, key: str) -> bool:
        """Whether the object lies where others are moved to, in a folder inside the watched prefix."""
        inside = under(self.folder, "")
        return self._stays_in_bucket() and key.startswith(inside) and not self.prefix.startswith(inside)

    def destination(self, key: str) -> str:
        """The key to move to. It keeps the path below the prefix, so objects of one name stay apart."""
        top = (
            self.prefix + "/"
            if key.startswith(self.prefix + "/")
            else self.prefix[: self.prefix.rfind("/") + 1]
        )
        moved = under(self.folder, key.removeprefix(top))
        if self._stays_in_bucket() and moved.startswith(self.prefix) and not self.has_moved(moved):
            raise TaskError(f"{key} would be moved to {moved}, and fire again there; change `moveTo.key`")
        return moved

    def take(self, found: S3Object, *, is_retry: bool = False) -> None:
        if self.source.find(found.key) != found:
            return  # A newer version is for the next poll to find.
        if self.target:
            self._copy(self.target, found, is_retry)
        self.source.delete(found)

    def _copy(self, target: Connection, found: S3Object, is_retry: bool) -> None:
        key = self.destination(found.key)
        if is_retry and (there := target.find(key)) and there.etag == found.etag:
            return
        if not target.copy(self.source.bucket, found, key):
            # Only this version of this object gets that name, so whatever has it is an earlier try's copy.
            stem, extension = splitext(key)
            digest = blake2b(" ".join([self.source.bucket, *digests(found)]).encode(), digest_size=4)
            spare = f"{stem}.{found.modified:%Y%m%dT%H%M%SZ}-{digest.hexdigest()}{extension}"
            target.copy(self.source.bucket, found, spare)

    def _stays_in_bucket(self) -> bool:
        return self.target is not None and self.target.bucket == self.source.bucket


@contextmanager
def removing(
    context: Context, bucket: S3Bucket, prefix: str, action: Action, to: Destination | None
) -> Iterator[Removal]:
    if action == "MOVE" and to is None:
        raise TaskError("`action: MOVE` needs `moveTo`")
    with bucket.connect(context) as source:
        if action != "MOVE" or to is None:
            yield Removal(source, prefix)
        else:
            folder = checked_key(to.key.strip("/") + "/")
            with replace(bucket, bucket=to.bucket or bucket.bucket).connect(context) as target:
                yield Removal(source, prefix, target, folder)


def download_version(bucket: Connection, found: S3Object) -> dict[str, Any]:
    return found.describe() | {"uri": bucket.download(found.key, IfMatch=found.etag)["uri"]}


def digests(found: S3Object) -> tuple[str, str]:
    def digest(text: str, digits: int) -> str:
        return b64encode(blake2b(text.encode(), digest_size=9).digest()).decode()[:digits]

    return digest(found.key, KEY_DIGITS), digest(f"{found.etag} {found.modified}", VERSION_DIGITS)


@task("io.kestra.plugin.aws.s3.Downloads", ignored={"encodingType": "keys are always decoded"})
def downloads(
    context: Context,
    *,
    bucket: Annotated[S3Bucket, Inline],
    listing: Annotated[Listing, Inline],
    action: Action,
    move_to: Destination | None = None,
    filter_: Literal["FILES", "BOTH"] = "BOTH",
) -> dict[str, Any]:
    """Stores the files under a prefix, and then moves or deletes them in the bucket."""
    with removing(context, bucket, listing.prefix, action, move_to) as after:
        if not (note := context.note):
            found = [
                each
                for each in listing.objects(context, after.source, "FILES")
                if not after.has_moved(each.key)
            ]
            objects = [download_version(after.source, each) for each in found]
            if action != "NONE" and objects:  # The next delivery could no longer download what is removed.
                context.leave_note({"objects": objects})
        else:
            objects = note["objects"]
        for each in objects if action != "NONE" else ():
            modified = datetime.fromisoformat(each["lastModified"])
            after.take(S3Object(each["key"], each["etag"], each["size"], modified), is_retry=bool(note))
    return {"objects": objects, "outputFiles": {each["key"]: each["uri"] for each in objects}}
