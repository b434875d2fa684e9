"""The files of an SFTP server, under the paths that Kestra gives them: absolute, from the home folder."""

import hashlib
import posixpath
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from streams.pebble import java_pattern
from streams.tasks import Context, TaskError
from streams.tasks.families.ssh.connection import Host
from streams.tasks.files.globs import MATCH_TIMEOUT_SECONDS
from streams.tasks.files.lines import extension_of

if TYPE_CHECKING:
    from asyncssh import SFTPAttrs, SFTPClient

MAX_LISTED = 100_000

_CHUNK_BYTES = 4 * 2**20  # The library sends the requests for one chunk side by side.

File = dict[str, Any]  # as Kestra's outputs give it


@dataclass(kw_only=True)
class SftpHost(Host):
    keyfile: str | None = None  # the private key itself
    passphrase: str | None = None
    root_dir: bool = True
    key_exchange_algorithm: str | None = None

    @asynccontextmanager
    async def files(self, context: Context) -> AsyncIterator["RemoteFiles"]:
        options = {"kex_algs": self.key_exchange_algorithm} if self.key_exchange_algorithm else {}
        async with (
            self.connect(context, self.keyfile, self.passphrase, **options) as connection,
            connection.start_sftp_client(path_errors="surrogateescape") as client,
        ):
            yield RemoteFiles(context, self, client)

    def url(self, path: str) -> str:
        return f"sftp://{self.host.strip()}{quote(absolute(path))}"


def absolute(path: str) -> str:
    if "\0" in path or posixpath.normpath(f"./{path}").split("/")[0] == "..":
        raise TaskError(
            f"the path {path!r} leads out of the root folder; for the server's, set `rootDir: false`"
        )
    return posixpath.normpath("/" + path.lstrip("/"))


class RemoteFiles:
    def __init__(self, context: Context, host: SftpHost, client: "SFTPClient") -> None:
        self._context, self._client = context, client
        self._top = "." if host.root_dir else ""

    async def find(self, path: str) -> File | None:
        """Follows a link. Returns None if nothing is there."""
        from asyncssh import SFTPNoSuchFile, SFTPNoSuchPath

        async with self._at(path) as remote:
            with suppress(SFTPNoSuchFile, SFTPNoSuchPath):
                return _describe(absolute(path), await self._client.stat(remote))
        return None

    async def list(self, folder: str, regexp: str | None, recursive: bool) -> list[File]:
        """The files whose whole paths match, by path. A link to a folder is not followed."""
        if (top := await self.find(folder)) is None:
            raise TaskError(f"the server has no folder {absolute(folder)}")
        pattern, found = java_pattern(regexp) if regexp else None, []
        async for each in self._walk(top, recursive):
            if not pattern or pattern.fullmatch(each["path"], timeout=MATCH_TIMEOUT_SECONDS):
                found.append(each)
            if len(found) > MAX_LISTED:
                raise TaskError(f"over {MAX_LISTED:,} files match; narrow the folder or `regExp`")
        return sorted(found, key=lambda each: each["path"])

    async def _walk(self, top: File, recursive: bool) -> AsyncIterator[File]:
        if top["fileType"] == "FILE":
            yield top
            return
        async with self._at(top["path"]) as remote:
            entries = await self._client.readdir(remote)
        for entry in entries:
            if (name := str(entry.filename)) in (".", "..") or "/" in name:
                continue
            if any("\ud800" <= each <= "\udfff" for each in name):
                self._context.log("WARN", f"{name!a} is left out, since its name is not UTF-8")
                continue
            file = _describe(posixpath.join(top["path"], name), entry.attrs)
            if is_link := file["symbolicLink"]:
                file = (await self.find(file["path"]) or file) | {"symbolicLink": True}
            if file["fileType"] == "FILE" or (file["fileType"] == "FOLDER" and recursive and not is_link):
                async for each in self._walk(file, recursive):
                    yield each

    async def download(self, path: str, algorithm: str = "sha256") -> tuple[str, str]:
        """Stores a file. Returns its URI and its checksum."""
        uri, digest = self._context.new_uri(extension_of(path)), hashlib.new(algorithm, usedforsecurity=False)
        async with self._at(path) as remote, self._client.open(remote, "rb") as source:
            with self._context.create(uri) as target:
                while chunk := await source.read(_CHUNK_BYTES):
                    digest.update(chunk)  # type: ignore[arg-type]
                    target.write(chunk)  # type: ignore[call-overload]
        return uri, digest.hexdigest()

    async def upload(self, uri: str, path: str) -> None:
        """Writes in place, since many servers that take deliveries allow no renaming."""
        with self._context.open(uri) as source:
            await self._make_folder_for(path)
            async with self._at(path) as remote, self._client.open(remote, "wb") as target:
                try:
                    while chunk := source.read(_CHUNK_BYTES):
                        await target.write(chunk)
                except BaseException:
                    # Half of a file is removed, unless a later delivery may be writing it by now.
                    with suppress(Exception):
                        if not self._context.is_let_go:
                            await self._client.remove(remote)
                    raise

    async def move(self, path: str, to: str) -> None:
        """Replaces a file that is there."""
        from asyncssh import SFTPOpUnsupported

        if absolute(path) == absolute(to):
            raise TaskError(f"{absolute(path)} would be moved onto itself")
        await self._make_folder_for(to)
        async with self._at(to) as target, self._at(path) as source:
            if await self.find(to) is None:
                return await self._client.rename(source, target)
            try:
                await self._client.posix_rename(source, target)
            except SFTPOpUnsupported:  # Only OpenSSH's extension replaces a file in one step.
                await self._client.remove(target)
                await self._client.rename(source, target)

    async def delete(self, path: str, recursive: bool = False) -> None:
        """Deletes a link, and never what it points to. What has gone already is no error."""
        from asyncssh import SFTPNoSuchFile, SFTPNoSuchPath

        if absolute(path) == "/":
            raise TaskError("the root folder is not deleted; to empty it, give a `regExp`")
        async with self._at(path) as remote:
            try:
                mode = (await self._client.lstat(remote)).permissions or 0
            except (SFTPNoSuchFile, SFTPNoSuchPath):
                return
            if not stat.S_ISDIR(mode):
                await self._client.remove(remote)
            elif recursive:
                await self._client.rmtree(remote)
            elif set(await self._client.listdir(remote)) - {".", ".."}:
                raise TaskError(f"the folder {absolute(path)} is not empty; set `recursive`")
            else:
                await self._client.rmdir(remote)

    async def _make_folder_for(self, path: str) -> None:
        if (folder := posixpath.dirname(absolute(path))) != "/" and await self.find(folder) is None:
            await self._make_folder_for(folder)
            async with self._at(folder) as remote:
                try:
                    await self._client.mkdir(remote)
                except Exception:
                    if await self.find(folder) is None:  # Otherwise another task has just made it.
                        raise

    @asynccontextmanager
    async def _at(self, path: str) -> AsyncIterator[str]:
        """Gives the server's name for a path, and names the path in the server's errors."""
        from asyncssh import SFTPError

        try:
            yield self._top + absolute(path)
        except SFTPError as error:
            raise TaskError(f"{absolute(path)}: {error.reason}") from None


def _describe(path: str, attributes: "SFTPAttrs") -> File:
    def instant(seconds: int | None) -> str:
        return f"{datetime.fromtimestamp(seconds or 0, UTC):%FT%TZ}"

    mode = attributes.permissions or stat.S_IFREG
    kinds = {0: "FILE", stat.S_IFREG: "FILE", stat.S_IFDIR: "FOLDER"}
    return {
        "path": path,
        "name": posixpath.basename(path),
        "fileType": kinds.get(stat.S_IFMT(mode)),
        "symbolicLink": stat.S_ISLNK(mode),
        "size": attributes.size,
        "userId": attributes.uid,
        "groupId": attributes.gid,
        "permissions": attributes.permissions,
        "accessDate": instant(attributes.atime),
        "updatedDate": instant(attributes.mtime),
    }
