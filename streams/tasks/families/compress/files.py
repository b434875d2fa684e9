"""Compresses and decompresses one stored file, as a stream."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import msgspec

from streams.storage.extras import require_extra
from streams.tasks import Context, TaskError, task
from streams.tasks.files.damage import reading

# Unless a task sets `maxBytes`, a file may unpack to the larger of these.
ALWAYS_ALLOWED_BYTES = 2**30
MAX_GROWTH = 200

PREFIX = "io.kestra.plugin.compress."

Compression = Literal["GZIP", "BZIP2", "XZ", "LZMA", "ZSTD", "LZ4FRAME"]
ByteCount = Annotated[int, msgspec.Meta(ge=1)]

# Each module has an `open` like gzip's. The extension is for a file that it writes.
_CODECS = {
    "GZIP": ("gzip", ".gz"),
    "BZIP2": ("bz2", ".bz2"),
    "XZ": ("lzma", ".xz"),
    "LZMA": ("lzma", ".lzma"),
    "ZSTD": ("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", ".zst"),
    "LZ4FRAME": ("lz4.frame", ".lz4"),
}
_WRITING: dict[str, dict[str, Any]] = {
    "GZIP": {"compresslevel": 6},
    "LZMA": {"format": 2},
    "LZ4FRAME": {"content_checksum": True},
}
_CHUNK_BYTES = 2**20


@task(PREFIX + "FileCompress")
def compress(context: Context, *, from_: str, compression: Compression) -> dict[str, str]:
    """Compresses a stored file."""
    uri = context.new_uri(extension_for(compression))
    with context.open(from_) as source, context.create(uri) as file, coded(file, compression, "wb") as target:
        context.copy(source, target)
    return {"uri": uri}


@task(PREFIX + "FileDecompress")
def decompress(
    context: Context, *, from_: str, compression: Compression, max_bytes: ByteCount | None = None
) -> dict[str, str]:
    """Decompresses a stored file."""
    unpacking, uri = Unpacking(context, from_, compression, max_bytes), context.new_uri()
    with context.open(from_) as file, coded(file, compression, "rb") as source, context.create(uri) as target:
        unpacking.copy(source, target)
    return {"uri": uri}


def extension_for(compression: Compression | None) -> str:
    return _CODECS[compression][1] if compression else ""


def coded(file: IO[bytes], compression: Compression | None, mode: Literal["rb", "wb"]) -> Any:
    """Opens the plain content of a compressed file. Closing that leaves the file open."""
    if compression is None:
        return nullcontext(file)
    if compression in ("ZSTD", "LZ4FRAME"):
        require_extra("compress", "lz4")
    options = _WRITING.get(compression, {}) if mode == "wb" else {}
    plain = import_module(_CODECS[compression][0]).open(file, mode, **options)
    if mode == "rb" and compression in ("BZIP2", "XZ", "LZMA"):
        # Python would take a damaged second stream for the end, and has no public way to forbid that.
        plain._buffer.raw._trailing_error = ()
    return plain


class Unpacking:
    """Counts what comes out of one file, since a small one can hold enough to fill any disk."""

    def __init__(self, context: Context, uri: str, form: str, max_bytes: int | None) -> None:
        self._context, self._uri, self._form = context, uri, form
        files, tenant = context.services.files, context.identity.tenant
        with context.open(uri) as file:
            allowed = max_bytes or max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * file.seek(0, 2))
        # In a bucket, a file is written on the worker's disk first.
        stored = Path(files.address(tenant, uri))
        half_of_free = (
            min(shutil.disk_usage(each).free for each in (context.scratch_dir, stored) if each.exists()) // 2
        )
        self._left, self._limit = min(
            (allowed, f"{allowed:,} bytes; if that is right, raise `maxBytes`"),
            (half_of_free, f"{half_of_free:,} bytes, which is half of the disk's free space"),
        )

    def count(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise TaskError(f"{self._uri} unpacks to over {self._limit}")

    def chunks(self, source: IO[bytes]) -> Iterator[bytes]:
        with self.reading():
            while chunk := source.read(_CHUNK_BYTES):
                self._context.check_cancelled()
                self.count(len(chunk))
                yield chunk

    def copy(self, source: IO[bytes], target: IO[bytes]) -> None:
        for chunk in self.chunks(source):
            target.write(chunk)

    def reading(self) -> AbstractContextManager[None]:
        return reading(self._uri, self._form)
