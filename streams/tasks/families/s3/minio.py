"""`io.kestra.plugin.minio.*`: the S3 tasks, under the names that MinIO's plugin gives their properties."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from streams.tasks import Context, Inline, Refused, task
from streams.tasks.families.s3 import objects, removal
from streams.tasks.families.s3.connection import S3Bucket, checked_key
from streams.tasks.families.s3.objects import Attributes, Filter, Listing

PREFIX = "io.kestra.plugin.minio."
TLS_OPTIONS = dict.fromkeys(("caPem", "clientPem", "ssl"), Refused("set AWS_CA_BUNDLE on the worker instead"))

_PAGING = {"maxKeys": "it is the size of a page, and every page is read"}
_task = partial(task, ignored=TLS_OPTIONS)


class _BareEtags(S3Bucket):
    def etag(self, answered: str) -> str:
        return answered.strip('"')


@dataclass(kw_only=True)
class MinioBucket:
    bucket: str
    endpoint: str
    region: str = "us-east-1"
    access_key_id: str | None = None
    secret_key_id: str | None = None

    def as_s3(self) -> S3Bucket:
        return _BareEtags(
            bucket=self.bucket,
            endpoint_override=self.endpoint if "://" in self.endpoint else f"https://{self.endpoint.strip()}",
            region=self.region,
            access_key_id=self.access_key_id,
            secret_key_id=self.secret_key_id,
        )


_Bucket = Annotated[MinioBucket, Inline]


@_task(PREFIX + "Upload")
def upload(
    context: Context,
    *,
    bucket: _Bucket,
    from_: str | list[str] | dict[str, str],
    key: str,
    content_type: str | None = None,
    metadata: dict[str, str] | None = None,
) -> dict[str, Any]:
    """Uploads one stored file to `key`, or a list or a map of several to under it."""
    attributes = Attributes(content_type=content_type, metadata=metadata)
    return objects.upload(context, bucket=bucket.as_s3(), from_=from_, key=key, attributes=attributes)


@_task(PREFIX + "Download")
def download(context: Context, *, bucket: _Bucket, key: str, version_id: str | None = None) -> dict[str, Any]:
    """Stores one object."""
    return objects.download(context, bucket=bucket.as_s3(), listing=Listing(), key=key, version_id=version_id)


@task(
    PREFIX + "List",
    ignored=TLS_OPTIONS | _PAGING | {"includeVersions": Refused("only the current version is listed")},
)
def list_(
    context: Context,
    *,
    bucket: _Bucket,
    selection: Annotated[objects.Selection, Inline],
    start_after: str = "",
    recursive: bool = True,
    filter_: Filter = "BOTH",
) -> dict[str, Any]:
    """Lists the objects under a prefix, in the order of their keys."""
    listing = Listing(**vars(selection))
    listing.marker = max(listing.marker, start_after)
    listing.delimiter = listing.delimiter or ("" if recursive else "/")
    return objects.list_(context, bucket=bucket.as_s3(), listing=listing, filter_=filter_)


@task(PREFIX + "Downloads", ignored=TLS_OPTIONS | _PAGING)
def downloads(
    context: Context,
    *,
    bucket: _Bucket,
    selection: Annotated[objects.Selection, Inline],
    action: removal.Action,
    move_to: removal.Destination | None = None,
    filter_: Literal["FILES", "BOTH"] = "BOTH",
) -> dict[str, Any]:
    """Stores the files under a prefix, and then moves or deletes them in the bucket."""
    listing = Listing(**vars(selection))
    return removal.downloads(context, bucket=bucket.as_s3(), listing=listing, action=action, move_to=move_to)


@_task(PREFIX + "Delete")
def delete(context: Context, *, bucket: _Bucket, key: str) -> dict[str, Any]:
    """Deletes an object, if it is there."""
    with bucket.as_s3().connect(context) as connection:
        connection.delete_key(checked_key(key))
    return {"bucket": bucket.bucket, "key": key}


@_task(PREFIX + "CreateBucket")
def create_bucket(
    context: Context, *, bucket: _Bucket, object_lock_enabled_for_bucket: bool = False
) -> dict[str, Any]:
    """Creates a bucket, unless it is there."""
    with bucket.as_s3().connect(context) as connection:
        connection.create_bucket(object_lock_enabled_for_bucket)
    return {"bucket": bucket.bucket}
