"""A bucket of S3 from Kestra's properties, and what the tasks and the trigger ask of it.

The client is boto3. The storage's, obstore, takes keys for paths, and so changes or refuses some.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from streams.storage.extras import require_extra
from streams.storage.uris import namespace_uri
from streams.tasks import Context, TaskError
from streams.tasks.files.lines import extension_of

_BUCKET = re.compile(r"[\w.-]{3,255}", re.ASCII)
_COPY_BYTES_MAX = 5 * 2**30  # S3's limit for a copy in one request
_CLIENT = {
    "s3": {"addressing_style": "path"},
    "retries": {"mode": "standard", "max_attempts": 5},
    # Some services that are not AWS know no checksums.
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}

_session_lock = threading.Lock()


class S3Object(NamedTuple):
    key: str
    etag: str
    size: int
    modified: datetime

    def describe(self) -> dict[str, Any]:
        """The object as Kestra's outputs give it."""
        modified = self.modified.isoformat().replace("+00:00", "Z")
        return {"key": self.key, "etag": self.etag, "size": self.size, "lastModified": modified}


@dataclass(kw_only=True)
class S3Bucket:
    bucket: str
    region: str | None = None
    endpoint_override: str | None = None
    access_key_id: str | None = None
    secret_key_id: str | None = None
    session_token: str | None = None
    request_payer: str | None = None
    expected_bucket_owner: str | None = None
    # Kestra needs these two for a service that is not AWS. Here every request is made that way.
    force_path_style: bool = True
    compatibility_mode: bool = True

    @contextmanager
    def connect(self, context: Context) -> Iterator["Connection"]:
        """Connects for the block, in which an error of the service becomes a TaskError."""
        require_extra("s3", "boto3")
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        if not _BUCKET.fullmatch(self.bucket):
            raise TaskError(f"`bucket` must be a bucket's name alone, got {self.bucket!r}")
        settings = self._place() | self._login(context)
        try:
            with _session_lock:
                client = _session().client("s3", config=Config(**_CLIENT), **settings)
            with closing(client):
                yield Connection(context, client, self)
        except ClientError as error:
            answer = error.response["Error"]
            raise TaskError(f"s3://{self.bucket}: {answer.get('Code')}: {answer.get('Message')}") from None
        except BotoCoreError as error:
            raise TaskError(f"s3://{self.bucket}: {error}") from None

    def etag(self, answered: str) -> str:
        """An ETag as the outputs give it."""
        return answered

    def _place(self) -> dict[str, str | None]:
        region = (self.region or "").strip()
        if not re.fullmatch(r"[\w-]*", region, re.ASCII):
            raise TaskError(f"`region` must be a name such as eu-west-1, got {self.region!r}")
        endpoint = urlsplit((self.endpoint_override or "").strip())
        if self.endpoint_override and not (endpoint.scheme in ("http", "https") and endpoint.hostname):
            raise TaskError("`endpointOverride` must be a URL that starts with http:// or https://")
        return {"region_name": region or os.getenv("AWS_REGION"), "endpoint_url": endpoint.geturl() or None}

    def _login(self, context: Context) -> dict[str, str | None]:
        """The flow's keys. With none, boto3 finds the worker's own."""
        if self.access_key_id is None and self.secret_key_id is None:
            self._check_may_borrow(context)
            return {}
        key, secret = (self.access_key_id or "").strip(), (self.secret_key_id or "").strip()
        if not (key and secret):
            raise TaskError("give both `accessKeyId` and `secretKeyId`")
        token = (self.session_token or "").strip() or None
        return {"aws_access_key_id": key, "aws_secret_access_key": secret, "aws_session_token": token}

    def _check_may_borrow(self, context: Context) -> None:
        who, advice = context.identity, "give `accessKeyId` and `secretKeyId`"
        storage = context.services.files.address(who.tenant, namespace_uri(who.namespace))
        if storage.lower().startswith(f"s3://{self.bucket.lower()}/"):
            raise TaskError(f"{advice}: the worker's identity is never lent for the storage's own bucket")
        if who.tenant not in context.services.identity_borrowers:
            raise TaskError(f"{advice}, or lend the worker's own identity with --lend-identity {who.tenant}")
        # Another endpoint would be sent the session token, or could name the storage's bucket in its URL.
        endpoint = (self.endpoint_override or "").strip().rstrip("/")
        if endpoint not in ("", os.getenv("AWS_ENDPOINT_URL", "").rstrip("/")):
            raise TaskError(f"{advice}: the worker's identity is lent only for its own AWS_ENDPOINT_URL")


class Connection:
    """The calls to one bucket. `options` are parameters of S3's API, under its names."""

    def __init__(self, context: Context, client: Any, bucket: S3Bucket) -> None:
        self.bucket = bucket.bucket
        self._context = context
        self._client = client
        self._etag = bucket.etag
        common = {"RequestPayer": bucket.request_payer, "ExpectedBucketOwner": bucket.expected_bucket_owner}
        self._common = {name: value for name, value in common.items() if value}
        self._written: dict[str, Any] = {}
        # An upload in parts gives no answer of its own, and a later look could find another writer's object.
        for operation in ("PutObject", "CompleteMultipartUpload"):
            client.meta.events.register(f"after-call.s3.{operation}", self._note_written)

    def objects(self, prefix: str, **options: Any) -> Iterator[S3Object]:
        """Lists objects in the order of their keys, a page at a time."""
        given = {name: value for name, value in options.items() if value} | self._common
        listing = self._client.get_paginator("list_objects_v2")
        pages = iter(listing.paginate(Bucket=self.bucket, Prefix=prefix, **given))
        while page := self._context.wait_for(lambda: next(pages, None)):
            for each in page.get("Contents", ()):
                yield S3Object(
                    each["Key"], self._etag(each.get("ETag", "")), each["Size"], each["LastModified"]
                )

    def find(self, key: str) -> S3Object | None:
        """Finds an object by a listing, since HEAD gives its time only in whole seconds."""
        first = next(self.objects(key, MaxKeys=1), None)
        return first if first and first.key == key else None

    def download(self, key: str, **options: Any) -> dict[str, Any]:
        """Stores the object, and gives Kestra's outputs for it."""
        context = self._context
        try:
            answer = self._call("get_object", Key=key, **options)
        except self._client.exceptions.NoSuchKey:
            raise TaskError(f"there is no object {key!r} in the bucket") from None
        uri = context.new_uri(extension_of(key))
        with closing(answer["Body"]) as source, context.create(uri) as target:
            context.wait_for(lambda: context.copy(source, target))
        return {
            "uri": uri,
            "contentLength": answer["ContentLength"],
            "contentType": answer.get("ContentType"),
            "metadata": {name.lower(): value for name, value in answer["Metadata"].items()},
            **self._version_of(answer),
        }

    def upload(self, key: str, file: IO[bytes], **options: Any) -> dict[str, Any]:
        """Uploads a file, in parts if it is large. The object appears whole or not at all."""
        self._transfer(self._client.upload_fileobj, file, key, options)
        return self._version_of(self._written)

    def copy(self, bucket: str, source: S3Object, key: str) -> bool:
        """Copies that version, with its attributes, to a key of this bucket. False if the key is taken."""
        from botocore.exceptions import ClientError

        origin, version = {"Bucket": bucket, "Key": source.key}, {"CopySourceIfMatch": source.etag}
        if self.find(key):
            return False
        try:
            if source.size > _COPY_BYTES_MAX:
                self._transfer(self._client.copy, origin, key, version)
            else:
                self._call("copy_object", CopySource=origin, Key=key, IfNoneMatch="*", **version)
        except ClientError:
            if self.find(key):  # Another writer has come first.
                return False
            raise
        return True

    def delete(self, found: S3Object) -> None:
        """Deletes that version of an object, and fails if it has been replaced."""
        self._call("delete_object", Key=found.key, IfMatch=found.etag)

    def delete_key(self, key: str) -> None:
        self._call("delete_object", Key=key)

    def create_bucket(self, locks_objects: bool) -> None:
        errors = self._client.exceptions
        try:
            self._call("create_bucket", **{"ObjectLockEnabledForBucket": True} if locks_objects else {})
        except (errors.BucketAlreadyOwnedByYou, errors.BucketAlreadyExists):
            self._call(
                "head_bucket"
            )  # Some services say the latter of one's own, and this fails if it is not.

    def _version_of(self, answer: dict[str, Any]) -> dict[str, Any]:
        return {
            "eTag": (etag := answer.get("ETag")) and self._etag(etag),
            "versionId": answer.get("VersionId"),
        }

    def _call(self, operation: str, **options: Any) -> Any:
        call = getattr(self._client, operation)
        return self._context.wait_for(lambda: call(Bucket=self.bucket, **self._common, **options))

    def _transfer(self, send: Any, source: Any, key: str, options: dict[str, Any]) -> None:
        context, extra = self._context, self._common | options
        context.wait_for(lambda: send(source, self.bucket, key, extra, lambda _: context.check_cancelled()))

    def _note_written(self, parsed: dict[str, Any], **_: Any) -> None:
        self._written = parsed


def checked_key(key: str) -> str:
    """Refuses an unsafe key: a proxy or a service may resolve `..`, and so reach another bucket."""
    if not key or not key.isprintable() or {".", ".."} & set(key.split("/")):
        raise TaskError(f"the key {key!r} is refused: it is empty, or has `.`, `..` or a control character")
    return key


@cache
def _session() -> Any:
    """The process's one session, since each new one would read S3's description afresh."""
    import boto3

    return boto3.Session()
