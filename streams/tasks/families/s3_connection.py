"""An S3 store from Kestra's properties, and its listing."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from streams.tasks.errors import TaskError

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

_BUCKET = re.compile(r"[\w.-]{3,255}", re.ASCII)


@dataclass(kw_only=True)
class S3Bucket:
    """Use it as `Annotated[S3Bucket, Inline]`. Without keys, the process's own AWS identity is used."""

    bucket: str
    region: str | None = None
    endpoint_override: str | None = None
    access_key_id: str | None = None
    secret_key_id: str | None = None
    session_token: str | None = None
    request_payer: str | None = None
    # Kestra needs these two for a service that is not AWS. Here every request is made that way.
    force_path_style: bool = True
    compatibility_mode: bool = True

    @contextmanager
    def connect(self, headers: dict[str, str] | None = None) -> Iterator["S3Store"]:
        """An error of the service in the block becomes a TaskError."""
        from streams.storage import s3

        if not _BUCKET.fullmatch(self.bucket):
            raise TaskError(f"`bucket` must be a bucket's name alone, got {self.bucket!r}")
        try:
            store = s3.connect(self.bucket, headers, **self._settings())
            with s3.translated(f"s3://{self.bucket}"):
                yield store
        except s3.S3Error as error:
            raise TaskError(str(error)) from None

    def _settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"request_payer": bool(self.request_payer)}
        if self.region:
            if not re.fullmatch(r"[\w-]+", region := self.region.strip(), re.ASCII):
                raise TaskError(f"`region` must be a name such as eu-west-1, got {self.region!r}")
            settings["region"] = region
        if self.endpoint_override:
            endpoint = urlsplit(self.endpoint_override.strip())
            if endpoint.scheme not in ("http", "https") or not endpoint.hostname:
                raise TaskError("`endpointOverride` must be a URL that starts with http:// or https://")
            # The second one outranks the first, and the environment may have set it.
            settings["endpoint"] = settings["aws_endpoint_url_s3"] = endpoint.geturl()
        if self.access_key_id is not None or self.secret_key_id is not None:
            if not (self.access_key_id and self.secret_key_id):
                raise TaskError("give both `accessKeyId` and `secretKeyId`, or neither")
            keys = {
                "access_key_id": self.access_key_id.strip(),
                "secret_access_key": self.secret_key_id.strip(),
                "token": self.session_token and self.session_token.strip(),
                "expires_at": None,
            }
            # As plain settings, the keys would be sent with the process's own AWS_SESSION_TOKEN.
            settings["credential_provider"] = lambda: keys
        return settings


def list_objects(store: "S3Store", prefix: str = "", after: str = "") -> Iterator["ObjectMeta"]:
    """The objects whose keys start with `prefix` and come after `after`, in order, a page at a time."""
    # obstore lists whole folders only, while S3's prefix may end within a name.
    folder, _, start_of_name = prefix.rpartition("/")
    offset = max(after, f"{folder}/{start_of_name[:-1]}".strip("/") if start_of_name[:-1] else "")
    for page in store.list(folder or None, offset=offset or None, chunk_size=1000):
        for found in page:
            if found["path"].startswith(prefix):
                yield found
            elif found["path"] > prefix:
                return


def describe_object(found: "ObjectMeta") -> dict[str, Any]:
    """As Kestra's outputs give it."""
    modified = found["last_modified"].isoformat().replace("+00:00", "Z")
    return {"key": found["path"], "etag": found["e_tag"], "size": found["size"], "lastModified": modified}
