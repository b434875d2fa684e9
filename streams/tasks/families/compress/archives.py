"""Packs stored files into a ZIP or a TAR, and unpacks one straight into the storage."""

import os
import re
import stat
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from tempfile import TemporaryFile
from typing import IO, Any, Literal, NamedTuple

from streams.tasks import Context, TaskError, task
from streams.tasks.families.compress.files import (
    PREFIX,
    ByteCount,
    Compression,
    Unpacking,
    coded,
    extension_for,
)
from streams.tasks.files.local import storable

MAX_ENTRIES = 50_000
MAX_NAME_LENGTH = 1024

_TAR_READ_BYTES = 2 * 2**20
_FILE_MODE = stat.S_IFREG | 0o644

Algorithm = Literal["ZIP", "JAR", "TAR"]


class _Entry(NamedTuple):
    name: str
    is_folder: bool = False
    content: IO[bytes] | None = None
    same_as: str | None = None  # for a hard link, the earlier file of which it is a second name


@task(PREFIX + "ArchiveCompress")
def pack(
    context: Context, *, from_: dict[str, str], algorithm: Algorithm, compression: Compression | None = None
) -> dict[str, str]:
    """Makes an archive of stored files. `from` gives each its name."""
    sources = {_checked(name): context.host.file_uri(uri.strip(), None) for name, uri in from_.items()}
    if folders := [name for name in sources if name.endswith("/")]:
        raise TaskError(f"the name {folders[0]!r} is a folder's, so its file would not be unpacked")
    uri = context.new_uri(f".{algorithm.lower()}{extension_for(compression)}")
    with context.create(uri) as file, coded(file, compression, "wb") as target:
        (_write_tar if algorithm == "TAR" else _write_zip)(context, sources, _Stream(context, target))
    return {"uri": uri}


@task(PREFIX + "ArchiveDecompress")
def unpack(
    context: Context,
    *,
    from_: str,
    algorithm: Algorithm,
    compression: Compression | None = None,
    max_bytes: ByteCount | None = None,
) -> dict[str, Any]:
    """Stores each file of an archive."""
    unpacking = Unpacking(context, from_, " with ".join(filter(None, (algorithm, compression))), max_bytes)
    files: dict[str, str] = {}
    with ExitStack() as stack, ExitStack() as on_failure:
        archive = stack.enter_context(coded(stack.enter_context(context.open(from_)), compression, "rb"))
        if compression and algorithm != "TAR":  # A ZIP is read from its end.
            unpacking.copy(archive, archive := stack.enter_context(TemporaryFile(dir=context.scratch_dir)))
        folder = context.uri(os.urandom(8).hex())
        on_failure.callback(context.services.files.delete_tree, context.identity.tenant, folder)
        entries = stack.enter_context(
            closing((_read_tar if algorithm == "TAR" else _read_zip)(unpacking, archive))
        )
        for number, (name, is_folder, content, same_as) in enumerate(entries, 1):
            context.check_cancelled()
            if number > MAX_ENTRIES:
                raise TaskError(f"the archive has over {MAX_ENTRIES:,} entries")
            if is_folder:
                continue
            if _checked(name) in files:
                raise TaskError(f"the archive has two files named {name!r}")
            if same_as in files:
                files[name] = files[same_as]
            elif content is None:
                context.log("WARN", f"{name!r} is left out: it is a link or a device")
            else:
                files[name] = f"{folder}/{number}/{_file_name(name)}"
                with context.create(files[name]) as target:
                    unpacking.copy(content, target)
        on_failure.pop_all()
    return {"files": files}


def _checked(name: str) -> str:
    """A later task, or whoever gets the archive, may use the name as a path."""
    if (
        len(name) > MAX_NAME_LENGTH
        or not name.strip("./")
        or "\0" in name
        or re.search(r"^([/\\]|[A-Za-z]:[/\\])|(^|[/\\])\.\.($|[/\\])", name)
    ):
        raise TaskError(
            f"the name {name[:200]!r} is refused: it is too long, or leads out of the archive's folder"
        )
    return name


def _file_name(name: str) -> str:
    return storable(re.sub(r"[^\w.-]", "_", name.rstrip("/.").rpartition("/")[2]))


class _Stream:
    """A file that goes only forwards, as a compressed one must, and that stops when its task is cancelled."""

    def __init__(self, context: Context, file: IO[bytes]) -> None:
        self._context, self._file = context, file

    def write(self, data: bytes) -> int:
        self._context.check_cancelled()
        self._file.write(data)
        return len(data)

    def flush(self) -> None:
        """Its owner flushes it at the end."""


def _write_tar(context: Context, sources: dict[str, str], target: Any) -> None:
    import tarfile

    with tarfile.open(fileobj=target, mode="w|") as archive:
        for name, uri in sources.items():
            with context.open(uri) as source:
                entry = tarfile.TarInfo(name)
                entry.size, entry.mtime = source.seek(0, os.SEEK_END), int(time.time())
                source.seek(0)
                archive.addfile(entry, source)


def _write_zip(context: Context, sources: dict[str, str], target: Any) -> None:
    import zipfile

    with zipfile.ZipFile(target, "w") as archive:
        for name, uri in sources.items():
            with context.open(uri) as source:
                entry = zipfile.ZipInfo(name, time.gmtime()[:6])
                entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, _FILE_MODE << 16
                entry.file_size = source.seek(0, os.SEEK_END)  # From this it knows whether it needs ZIP64.
                source.seek(0)
                with archive.open(entry, "w") as content:
                    context.copy(source, content)


def _read_zip(unpacking: Unpacking, file: IO[bytes]) -> Generator[_Entry, None, None]:
    import zipfile

    with unpacking.reading(), zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            if entry.is_dir() or stat.S_ISLNK(entry.external_attr >> 16):
                yield _Entry(entry.filename, entry.is_dir())
                continue
            if entry.flag_bits & 1:
                raise ValueError(f"{entry.filename!r} is encrypted")
            # For any other method, Python holds in memory all that one read unpacks to.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{entry.filename!r} is compressed with a method other than Deflate")
            with archive.open(entry) as content:
                yield _Entry(_zip_name(entry.filename), content=content)


def _zip_name(name: str) -> str:
    """Many programs write UTF-8 without the flag that says so, and Python then reads code page 437."""
    try:
        return name.encode("cp437").decode()
    except UnicodeError:
        return name


class _TarFile:
    """Guards what `tarfile` reads. It would take a header of any size, and a broken one for the end."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self.last_read = b""

    def read(self, size: int) -> bytes:
        if size > _TAR_READ_BYTES:
            raise ValueError(f"it has a header of {size:,} bytes")
        self.last_read = self._file.read(size)
        return self.last_read


def _read_tar(unpacking: Unpacking, file: IO[bytes]) -> Generator[_Entry, None, None]:
    import tarfile

    guarded: Any = _TarFile(file)
    with unpacking.reading(), tarfile.open(fileobj=guarded, mode="r:", errors="replace") as archive:
        for entry in archive:
            unpacking.count(entry.offset_data - entry.offset)
            entry.pax_headers = {}  # `tarfile` keeps every entry in memory.
            content = archive.extractfile(entry) if entry.isfile() else None
            yield _Entry(entry.name, entry.isdir(), content, entry.linkname if entry.islnk() else None)
        is_whole = guarded.last_read == bytes(tarfile.BLOCKSIZE)
        # To read on also checks the checksum of a compressed file.
        if not is_whole or any(chunk.strip(b"\0") for chunk in unpacking.chunks(file)):
            raise ValueError("it is cut short or damaged, or goes on after its end")
