"""Fetches single jars from a Maven repository. A Kestra plugin has its dependencies inside it."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

from streams.proxies import transport_to
from streams.tasks.errors import TaskError

_PART = r"([\w][\w.+-]*)"
_COORDINATES = re.compile(rf"{_PART}:{_PART}(?::{_PART})?", re.ASCII)
_RELEASE = re.compile(rf"<release>{_PART}</release>", re.ASCII)
_TIMEOUT_SECONDS = 60


class Artifact(NamedTuple):
    group: str
    name: str
    version: str | None  # None is the newest release.

    @property
    def file_name(self) -> str:
        return f"{self.name}-{self.version}.jar"

    @property
    def folder(self) -> str:
        return f"{self.group.replace('.', '/')}/{self.name}"


def parse_artifact(text: str) -> Artifact:
    if not (found := _COORDINATES.fullmatch(text.strip())):
        raise TaskError(f"{text} is neither a jar's path nor GROUP:ARTIFACT[:VERSION]")
    return Artifact(found[1], found[2], None if found[3] == "LATEST" else found[3])


class Repository:
    """A user and a password may stand in its URL. They are never shown."""

    def __init__(self, url: str) -> None:
        if not url.startswith(("https://", "http://")):
            raise TaskError("the repository must be an https:// or http:// URL")
        self._client = httpx.Client(
            base_url=url, transport=transport_to(url), timeout=_TIMEOUT_SECONDS, follow_redirects=True
        )

    def close(self) -> None:
        self._client.close()

    def pinned(self, artifact: Artifact) -> Artifact:
        if artifact.version:
            return artifact
        if not (release := _RELEASE.search(self._text(f"{artifact.folder}/maven-metadata.xml"))):
            raise TaskError(f"the repository names no release of {artifact.name}; give a version")
        return artifact._replace(version=release[1])

    def fetch(
        self,
        artifact: Artifact,
        folder: Path,
        sha256: str | None = None,
        progress: Callable[[int, int | None], None] = lambda done, size: None,
    ) -> Path:
        """The jar must have this SHA-256 or, if none is given, the SHA-1 that the repository gives."""
        path, jar = f"{artifact.folder}/{artifact.version}/{artifact.file_name}", folder / artifact.file_name
        digest = hashlib.sha256() if sha256 else hashlib.sha1()
        with self._get(path) as response, jar.open("wb") as file:
            size = int(response.headers.get("content-length", 0)) or None
            for chunk in response.iter_bytes():
                file.write(chunk)
                digest.update(chunk)
                progress(file.tell(), size)
        if not (sha256 or self._text(f"{path}.sha1")).strip().lower().startswith(digest.hexdigest()):
            raise TaskError(f"{artifact.file_name} does not match its checksum")
        return jar

    def _text(self, path: str) -> str:
        with self._get(path) as response:
            return response.read().decode(errors="replace")

    @contextmanager
    def _get(self, path: str) -> Iterator[httpx.Response]:
        failure = f"cannot fetch {path} from {self._client.base_url.host}"
        try:
            with self._client.stream("GET", path) as response:
                if not response.is_success:
                    raise TaskError(f"{failure}: {response.status_code} {response.reason_phrase}")
                yield response
        except httpx.HTTPError as error:
            raise TaskError(f"{failure}: {error}") from None
