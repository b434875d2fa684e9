"""The files that a WorkingDirectory keeps from one execution to the next, as a ZIP archive in the storage."""

import hashlib
import zipfile
import zlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from streams.storage import MissingFile, cache_uri
from streams.tasks.context import Context
from streams.tasks.local_files import create_local, empty_working_dir, find_files, local_path


def restore_cache(context: Context, ttl: timedelta | None) -> None:
    files, tenant, uri = context.services.files, context.identity.tenant, _cache_uri(context)
    if (stored := files.stat(tenant, uri)) is None:
        return
    if ttl is not None and datetime.now(UTC) - stored.modified > ttl:
        files.delete(tenant, uri)
        return
    try:
        with context.open(uri) as file, zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                with archive.open(member) as source, create_local(context, member.filename) as target:
                    context.copy(source, target)
                local_path(context, member.filename).chmod(member.external_attr >> 16 & 0o777 | 0o600)
    except zipfile.BadZipFile:
        context.log("WARN", "the cache is damaged, so the directory starts without it")
        files.delete(tenant, uri)
        empty_working_dir(context)


def save_cache(context: Context, patterns: Sequence[str]) -> None:
    """An unchanged cache is left alone, so that its TTL counts from its last change."""
    found = find_files(context.working_dir, patterns)
    if not found or _fingerprint(context, found) == _stored_fingerprint(context):
        return
    with context.create(_cache_uri(context)) as file, zipfile.ZipFile(file, "w") as archive:
        for name, path in found.items():
            member = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
            with path.open("rb") as source, archive.open(member, "w") as target:
                context.copy(source, target)


def _fingerprint(context: Context, files: dict[str, Path]) -> dict[str, tuple[int, int]]:
    fingerprint = {}
    for name, path in files.items():
        checksum = 0
        with path.open("rb") as file:
            while chunk := file.read(2**20):
                context.check_cancelled()
                checksum = zlib.crc32(chunk, checksum)
            fingerprint[name] = (file.tell(), checksum)
    return fingerprint


def _stored_fingerprint(context: Context) -> dict[str, tuple[int, int]]:
    try:
        with context.open(_cache_uri(context)) as file, zipfile.ZipFile(file) as archive:
            return {member.filename: (member.file_size, member.CRC) for member in archive.infolist()}
    except (MissingFile, zipfile.BadZipFile):
        return {}


def _cache_uri(context: Context) -> str:
    who, value = context.identity, context.loop_value
    variant = "" if value is None else hashlib.sha256(value.encode()).hexdigest()[:32]
    return cache_uri(who.namespace, who.flow_id, who.task_id, variant)
