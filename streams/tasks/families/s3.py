"""`io.kestra.plugin.aws.s3.*`: between the storage and a bucket of S3, or of a service like it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from streams.pebble import java_pattern
from streams.storage.uris import path_of
from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.families.s3_connection import S3Bucket, describe_object, list_objects
from streams.tasks.globs import MATCH_TIMEOUT_SECONDS
from streams.tasks.lines import extension_of
from streams.tasks.plugin import Inline
from streams.tasks.registry import task

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

MAX_LISTED = 100_000

_PREFIX = "io.kestra.plugin.aws.s3."
_Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_LISTED)]


@dataclass(kw_only=True)
class Selection:
    prefix: str = ""
    regexp: str | None = None
    delimiter: str = ""
    marker: str = ""
    max_keys: _Count = 1000
    max_files: _Count | None = None

    def objects(self, context: Context, store: "S3Store") -> "list[ObjectMeta]":
        most = min(self.max_keys, self.max_files or self.max_keys)
        found = context.wait_for(lambda: list(islice(self.matching(context, store), most + 1)))
        if len(found) > most:
            context.log("WARN", f"More than {most:,} objects match; raise `maxKeys`, or go on from `marker`")
        return found[:most]

    def matching(self, context: Context, store: "S3Store") -> "Iterator[ObjectMeta]":
        pattern = java_pattern(self.regexp) if self.regexp else None
        for found in list_objects(store, self.prefix, self.marker):
            context.check_cancelled()
            is_deeper = self.delimiter and self.delimiter in found["path"].removeprefix(self.prefix)
            if not is_deeper and (
                not pattern or pattern.fullmatch(found["path"], timeout=MATCH_TIMEOUT_SECONDS)
            ):
                yield found


@task(
    _PREFIX + "List", ignored={"filter": "only objects are listed", "encodingType": "keys are always decoded"}
)
def list_(
    context: Context, *, bucket: Annotated[S3Bucket, Inline], selection: Annotated[Selection, Inline]
) -> dict[str, Any]:
    """Lists the objects under a prefix, in the order of their keys."""
    with bucket.connect() as store:
        return {"objects": [describe_object(each) for each in selection.objects(context, store)]}


@task(_PREFIX + "Download")
def download(
    context: Context,
    *,
    bucket: Annotated[S3Bucket, Inline],
    selection: Annotated[Selection, Inline],
    key: str | None = None,
    version_id: str | None = None,
) -> dict[str, Any]:
    """Stores one object, or all that `prefix` and `regexp` select."""
    with bucket.connect() as store:
        if key:
            return _download(context, store, _checked(key), version_id)
        if not (selection.prefix or selection.regexp):
            raise TaskError("give `key` for one object, or `prefix` or `regexp` for several")
        keys = [each["path"] for each in selection.objects(context, store)]
        return {"files": {each: _download(context, store, each, None) for each in keys}}


@task(_PREFIX + "Upload")
def upload(
    context: Context,
    *,
    bucket: Annotated[S3Bucket, Inline],
    from_: str | list[str] | dict[str, str],
    key: str,
    content_type: str | None = None,
    content_encoding: str | None = None,
    content_disposition: str | None = None,
    content_language: str | None = None,
    cache_control: str | None = None,
    metadata: dict[str, str] | None = None,
    tagging: dict[str, str] | None = None,
) -> dict[str, Any]:
    """Uploads a stored file to `key`, or a list or a map of them to under it."""
    from streams.storage import s3

    headers = (metadata or {}) | {
        "Content-Type": content_type,
        "Content-Encoding": content_encoding,
        "Content-Disposition": content_disposition,
        "Content-Language": content_language,
        "Cache-Control": cache_control,
    }
    attributes = {name: value.strip() for name, value in headers.items() if value is not None}
    for name, value in attributes.items():
        if not (name.replace("-", "_").isidentifier() and (name + value).isascii() and value.isprintable()):
            raise TaskError(f"{name!r} cannot be sent: S3 takes a plain name, and one line of ASCII")

    def send(uri: str, to: str) -> dict[str, Any]:
        with context.open(context.host.file_uri(uri.strip(), None)) as file:  # closing it ends the upload
            sent = context.wait_for(
                partial(s3.upload, store, _checked(to), file, attributes=attributes, tags=tagging)
            )
        return {"eTag": sent["e_tag"], "versionId": sent["version"]}

    outputs = {"bucket": bucket.bucket, "key": key}
    with bucket.connect() as store:
        if isinstance(from_, str):
            return outputs | send(from_, key)
        named = from_ if isinstance(from_, dict) else {"".join(path_of(uri)[-1:]): uri for uri in from_}
        if not named or len(named) < len(from_):
            raise TaskError("`from` must hold at least one file, and no two of one name; a map can name them")
        return outputs | {
            "files": {name: send(uri, f"{key.rstrip('/')}/{name}") for name, uri in named.items()}
        }


def _checked(key: str) -> str:
    """obstore would refuse such a key, or change it in silence."""
    if not key.isprintable() or {"", ".", ".."} & set(key.removeprefix("/").split("/")):
        raise TaskError(f"the key {key!r} is refused: it has an empty part, `.`, `..` or a control character")
    return key.removeprefix("/")


def _download(context: Context, store: "S3Store", key: str, version: str | None) -> dict[str, Any]:
    from streams.storage import s3

    options: Any = {"head": True, "version": version} if version else {"head": True}
    try:
        head = context.wait_for(lambda: store.get(key, options=options))
    except FileNotFoundError:
        raise TaskError(f"there is no object {key!r} in the bucket, or no such bucket") from None
    found, attributes = head.meta, dict(head.attributes)
    with (
        s3.open_object(store, found) as source,
        context.create(uri := context.new_uri(extension_of(key))) as target,
    ):
        context.copy(source, target)
    return {
        "uri": uri,
        "contentLength": found["size"],
        "contentType": attributes.get("Content-Type"),
        "metadata": {name: value for name, value in attributes.items() if name == name.lower()},
        "eTag": found["e_tag"],
        "versionId": found["version"],
    }
