"""Who has changed a namespace's files, each by their reach. An author of the whole tenant is not noted."""

import json
from collections.abc import Sequence

from streams.storage.files import ACCESS_FOLDER, Files
from streams.storage.uris import ROOT, child_uri


def file_authors(files: Files, tenant: str, namespace: str) -> list[list[str]]:
    return _decoded(files.read(ACCESS_FOLDER, _uri(tenant, namespace)))


def note_file_author(files: Files, tenant: str, namespace: str, reach: Sequence[str] | None) -> None:
    """Call it before the change, so that no file is there without its note."""
    if reach is not None and (author := sorted(reach)) not in file_authors(files, tenant, namespace):
        files.rewrite(
            ACCESS_FOLDER, _uri(tenant, namespace), lambda old: json.dumps([*_decoded(old), author]).encode()
        )


def _decoded(stored: bytes | None) -> list[list[str]]:
    return list(json.loads(stored or b"[]"))


def _uri(tenant: str, namespace: str) -> str:
    return child_uri(ROOT, f"file-authors/{tenant}/{namespace}.json")
