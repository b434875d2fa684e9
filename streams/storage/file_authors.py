"""Notes the reach of whoever last wrote a namespace file, unless that was an author of the whole tenant."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import BinaryIO

import msgspec

from streams.storage.files import ACCESS_FOLDER, Files
from streams.storage.uris import ROOT, child_uri, owner_of, path_of


class _Note(msgspec.Struct):
    reach: list[str]
    nonce: str  # It tells one write from the next.


def author_of(files: Files, tenant: str, uri: str) -> list[str] | None:
    stored = _is_namespace_file(uri) and files.unguarded().read(ACCESS_FOLDER, _note_uri(tenant, uri))
    return msgspec.json.decode(stored, type=_Note).reach if stored else None


@contextmanager
def create_as(files: Files, tenant: str, uri: str, reach: Sequence[str] | None) -> Iterator[BinaryIO]:
    """Writes any file. Of two writes that race, the note of the narrow author stays."""
    if not _is_namespace_file(uri):
        with files.create(tenant, uri) as file:
            yield file
        return
    notes, note_uri = files.unguarded(), _note_uri(tenant, uri)

    def renew_note(_old: bytes | None) -> bytes:
        return msgspec.json.encode(_Note(list(reach or ()), secrets.token_hex(8)))

    before = notes.read(ACCESS_FOLDER, note_uri) if reach is None else None
    with files.create(tenant, uri) as file:
        yield file
        if reach is not None:
            notes.rewrite(ACCESS_FOLDER, note_uri, renew_note)
    if reach is not None:
        notes.rewrite(ACCESS_FOLDER, note_uri, renew_note)
    elif before:
        notes.rewrite(ACCESS_FOLDER, note_uri, lambda now: None if now == before else now)


def _is_namespace_file(uri: str) -> bool:
    return owner_of(uri)[1] == "_files"


def _note_uri(tenant: str, uri: str) -> str:
    digest = sha256("/".join(path_of(uri)).encode(errors="surrogateescape")).hexdigest()
    return child_uri(ROOT, f"file-authors/{tenant}/{digest}.json")
