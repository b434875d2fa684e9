"""Reads a request's body, within the limits."""

import shutil
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import IO, Any
from urllib.parse import parse_qsl, unquote_to_bytes
from zipfile import BadZipFile, ZipFile, ZipInfo

import msgspec
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from streams import exact_json
from streams.api.errors import ApiError
from streams.api.limits import (
    BODY_BYTES_MAX,
    BULK_MAX,
    FORM_TEXT_BYTES_MAX,
    JSON_DEPTH_MAX,
    PARTS_MAX,
    UPLOAD_BYTES_MAX,
)
from streams.storage import Files
from streams.tasks.http.content import BadContent, charset_of, decompressed, text_of

_FILES_IN_MEMORY = 16  # Each may take a megabyte. Later ones stay there only if they are small.
_SMALL_FILE_BYTES = 2**16
_TOO_DEEP = f"The JSON is nested deeper than the limit of {JSON_DEPTH_MAX} levels"


async def read(request: Request) -> bytes:
    """Returns the body, decompressed if it has a `Content-Encoding`."""
    chunks, body = [chunk async for chunk in _chunks(request, BODY_BYTES_MAX)], bytearray()
    try:
        for chunk in decompressed(chunks, ",".join(request.headers.getlist("content-encoding"))):
            body += chunk
            if len(body) > BODY_BYTES_MAX:
                raise _too_large(BODY_BYTES_MAX)
    except BadContent as error:
        raise ApiError(415, f"The body {error}") from None
    return bytes(body)


def text(content: bytes, content_type: str | None, subject: str = "The body") -> str:
    try:
        return text_of(content, _charset(content_type) or "utf-8")
    except BadContent as error:
        raise ApiError(422, f"{subject} {error}. Send UTF-8, or name the charset in Content-Type") from None


@asynccontextmanager
async def form(request: Request) -> AsyncIterator[FormData]:
    """Yields the parts of a form, or none without a body. Large files stay on disk until the block ends."""
    content_type = request.headers.get("content-type", "")
    kind = content_type.partition(";")[0].strip().lower()
    try:
        if kind == "multipart/form-data" and _has_body(request):
            chunks = _chunks(request, UPLOAD_BYTES_MAX)
            parts = await _Parts(
                request.headers,
                chunks,
                max_files=PARTS_MAX,
                max_fields=PARTS_MAX,
                max_part_size=BODY_BYTES_MAX,
            ).parse()
        elif kind == "application/x-www-form-urlencoded":
            parts = _encoded_form(await read(request), content_type)
        elif (await read(request)).strip() in (b"", b"{}"):
            parts = FormData()
        else:
            raise ApiError(415, f"Send the body as multipart/form-data, not as {kind or 'plain bytes'}")
    except MultiPartException as error:
        raise ApiError(400, f"The form cannot be read: {error.message}") from None
    try:
        yield parts
    finally:
        await parts.close()


@asynccontextmanager
async def uploaded_file(request: Request) -> AsyncIterator[UploadFile]:
    async with form(request) as parts:
        if not isinstance(upload := parts.get("fileContent"), UploadFile):
            raise ApiError(400, "Send the file as a part named `fileContent`")
        yield upload


def from_json(body: str, kind: Any = Any) -> Any:
    try:
        value = exact_json.decode(body)
        _check_depth(value)
        return msgspec.convert(value, kind)
    except RecursionError:
        raise ApiError(413, _TOO_DEEP) from None
    except msgspec.DecodeError as error:
        raise ApiError(422, f"The body is not the JSON that this route takes: {error}") from None


def json_or_none(body: str) -> Any:
    """Returns None for a body that is not JSON, but still refuses one that is nested too deeply."""
    try:
        return from_json(body)
    except ApiError as error:
        if error.status == 413:
            raise
        return None


def check_query_is_text(request: Request) -> None:
    """Refuses a query that is not UTF-8, where Starlette would silently put U+FFFD."""
    try:
        unquote_to_bytes(request.scope["query_string"]).decode()
    except UnicodeDecodeError:
        raise ApiError(422, "The query is not UTF-8 text. Encode it as UTF-8 before escaping it") from None


def store(files: Files, tenant: str, uri: str, content: IO[bytes]) -> None:
    with files.create(tenant, uri) as file:
        shutil.copyfileobj(content, file)


def is_zip(upload: UploadFile) -> bool:
    return (upload.filename or "").lower().endswith(".zip")


@contextmanager
def zip_files(content: IO[bytes]) -> Iterator[tuple[ZipFile, list[ZipInfo]]]:
    """Yields a ZIP and its files. It refuses one that is too large, or that the block cannot read."""
    try:
        with ZipFile(content) as archive:
            members = [each for each in archive.infolist() if not each.filename.endswith("/")]
            # A member is never read past the size that it declares.
            if len(members) > BULK_MAX or sum(each.file_size for each in members) > UPLOAD_BYTES_MAX:
                raise ApiError(
                    413, f"A ZIP may hold {BULK_MAX:,} files, of {UPLOAD_BYTES_MAX:,} bytes in all"
                )
            yield archive, members
    except (BadZipFile, zlib.error, EOFError, UnicodeDecodeError, RuntimeError) as error:
        raise ApiError(422, f"The ZIP cannot be read: {error}") from None


class _Parts(MultiPartParser):
    """Decodes a text part by its charset. Starlette ignores that, and falls back to Latin-1.

    It also bounds the memory of all the parts together, where Starlette bounds only that of each.
    """

    _text_bytes = 0

    def on_part_end(self) -> None:
        part = self._current_part
        if part.file is not None:
            if self._current_files >= _FILES_IN_MEMORY:
                self.spool_max_size = _SMALL_FILE_BYTES
            return super().on_part_end()
        self._text_bytes += len(part.data)
        if self._text_bytes > FORM_TEXT_BYTES_MAX:
            raise ApiError(
                413, f"The form's texts are over the limit of {FORM_TEXT_BYTES_MAX:,} bytes in all"
            )
        own = dict(part.item_headers).get(b"content-type", b"").decode("latin-1")
        content_type = own if _charset(own) else self.headers["content-type"]
        name = part.field_name
        return self.items.append((name, text(bytes(part.data), content_type, f"The part `{name}`")))


def _encoded_form(body: bytes, content_type: str) -> FormData:
    """Parses a URL-encoded form. Starlette's parser would garble all but ASCII and escaped UTF-8."""
    charset = _charset(content_type) or "utf-8"
    try:
        fields = parse_qsl(
            text(body, content_type), True, encoding=charset, errors="strict", max_num_fields=PARTS_MAX
        )
    except (ValueError, LookupError) as error:
        raise ApiError(400, f"The form cannot be read: {error}") from None
    return FormData([*fields])


def _charset(content_type: str | None) -> str | None:
    """Few headers name one, and parsing a header costs more than the rest of a small form."""
    return charset_of(content_type) if content_type and "charset" in content_type.lower() else None


def _too_large(limit: int) -> ApiError:
    return ApiError(413, f"The body is over the limit of {limit:,} bytes")


def _has_body(request: Request) -> bool:
    return "transfer-encoding" in request.headers or request.headers.get("content-length", "0") != "0"


async def _chunks(request: Request, limit: int) -> AsyncGenerator[bytes, None]:
    too_large = _too_large(limit)
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    async for chunk in request.stream():
        if (limit := limit - len(chunk)) < 0:
            raise too_large
        yield chunk


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(JSON_DEPTH_MAX + 1):
        containers = [each for each in level if type(each) in (dict, list)]
        if not containers:
            return
        level = [inner for each in containers for inner in (each.values() if type(each) is dict else each)]
    raise ApiError(413, _TOO_DEEP)
