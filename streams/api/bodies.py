"""Reads a request's body, within the limits."""

import shutil
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Any

import msgspec
from starlette.datastructures import FormData
from starlette.formparsers import FormParser, MultiPartException, MultiPartParser
from starlette.requests import Request

from streams.api.errors import ApiError
from streams.api.limits import BODY_BYTES_MAX, JSON_DEPTH_MAX, PARTS_MAX, UPLOAD_BYTES_MAX
from streams.storage import Files

_TOO_DEEP = f"The JSON is nested deeper than the limit of {JSON_DEPTH_MAX} levels"


async def read(request: Request) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request, BODY_BYTES_MAX)])


@asynccontextmanager
async def form(request: Request) -> AsyncIterator[FormData]:
    """The parts of a form; none if there is no body. Large files wait on disk until the block ends."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    limits: dict[str, Any] = {"max_fields": PARTS_MAX, "max_part_size": BODY_BYTES_MAX}
    try:
        if kind == "multipart/form-data" and _has_body(request):
            chunks = _chunks(request, UPLOAD_BYTES_MAX)
            parts = await MultiPartParser(request.headers, chunks, max_files=PARTS_MAX, **limits).parse()
        elif kind == "application/x-www-form-urlencoded":
            parts = await FormParser(request.headers, _chunks(request, BODY_BYTES_MAX), **limits).parse()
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


def from_json(body: bytes, kind: Any = Any) -> Any:
    try:
        value = msgspec.json.decode(body)
        _check_depth(value)
        return msgspec.convert(value, kind)
    except RecursionError:
        raise ApiError(413, _TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ApiError(422, f"The body is not the JSON that this route takes: {error}") from None


def json_or_none(body: bytes) -> Any:
    """For a body that may as well be text."""
    try:
        return from_json(body)
    except ApiError as error:
        if error.status == 413:
            raise
        return None


def store(files: Files, tenant: str, uri: str, content: IO[bytes]) -> None:
    with files.create(tenant, uri) as file:
        shutil.copyfileobj(content, file)


def _has_body(request: Request) -> bool:
    return "transfer-encoding" in request.headers or request.headers.get("content-length", "0") != "0"


async def _chunks(request: Request, limit: int) -> AsyncGenerator[bytes, None]:
    too_large = ApiError(413, f"The body is over the limit of {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    async for chunk in request.stream():
        if (limit := limit - len(chunk)) < 0:
            raise too_large
        yield chunk


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(JSON_DEPTH_MAX + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return
        level = [inner for each in containers for inner in (each.values() if type(each) is dict else each)]
    raise ApiError(413, _TOO_DEEP)
