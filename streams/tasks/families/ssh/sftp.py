"""`io.kestra.plugin.fs.sftp.*`: between the storage and an SFTP server."""

import posixpath
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from streams.pebble import java_pattern
from streams.storage.uris import path_of
from streams.tasks import Context, Inline, Refused, TaskError, task
from streams.tasks.families.ssh.connection import IGNORED
from streams.tasks.families.ssh.remote_files import File, RemoteFiles, SftpHost, absolute
from streams.tasks.files.globs import MATCH_TIMEOUT_SECONDS

_PREFIX = "io.kestra.plugin.fs.sftp."
_PROXY = ("Type", "Address", "Host", "Port", "Username", "User", "Password")
_task = partial(task, ignored=IGNORED | {f"proxy{each}": Refused("there is no proxy") for each in _PROXY})

_Host = Annotated[SftpHost, Inline]
_Count = Annotated[int, msgspec.Meta(ge=1)]


@dataclass(kw_only=True)
class Listing:
    from_: str
    reg_exp: str | None = None
    recursive: bool = False
    max_files: _Count | None = None
    sort: Literal["NONE", "NAME_ASC", "NAME_DESC", "LAST_MODIFIED_ASC", "LAST_MODIFIED_DESC"] = "NONE"

    async def files(self, context: Context, remote: RemoteFiles, moved_to: str | None = None) -> list[File]:
        found = await remote.list(self.from_, self.reg_exp, self.recursive)
        if moved_to is not None and Path(absolute(self.from_)) in (done := Path(absolute(moved_to))).parents:
            found = [each for each in found if done not in Path(each["path"]).parents]
        if self.sort != "NONE":
            field = "name" if self.sort.startswith("NAME") else "updatedDate"
            found.sort(key=lambda each: each[field], reverse=self.sort.endswith("DESC"))
        return _at_most(context, found, self.max_files)


@_task(_PREFIX + "List")
async def list_(context: Context, *, host: _Host, listing: Annotated[Listing, Inline]) -> dict[str, Any]:
    """Lists the files in a folder of an SFTP server."""
    async with host.files(context) as remote:
        return {"files": await listing.files(context, remote)}


@_task(_PREFIX + "Download")
async def download(
    context: Context,
    *,
    host: _Host,
    from_: str,
    validate_checksum: bool = False,
    checksum_expected: str = "",
    checksum_algorithm: Literal["MD5", "SHA_1", "SHA_256", "SHA_512"] = "SHA_256",
) -> dict[str, Any]:
    """Stores one file of an SFTP server."""
    async with host.files(context) as remote:
        uri, checksum = await remote.download(from_, checksum_algorithm.replace("_", "").lower())
    if validate_checksum and checksum != checksum_expected.strip().lower():
        raise TaskError(
            f"the file's {checksum_algorithm} checksum is {checksum}, which is not `checksumExpected`"
        )
    return {"from": host.url(from_), "to": uri, "checksum": checksum}


@_task(_PREFIX + "Downloads")
async def downloads(
    context: Context,
    *,
    host: _Host,
    listing: Annotated[Listing, Inline],
    action: Literal["NONE", "MOVE", "DELETE"] = "NONE",
    move_directory: str | None = None,
) -> dict[str, Any]:
    """Stores the files in a folder of an SFTP server, and then moves or deletes them there."""
    if action == "MOVE" and move_directory is None:
        raise TaskError("`action: MOVE` needs `moveDirectory`")
    to_folder = move_directory if action == "MOVE" else None
    async with host.files(context) as remote:
        if not (note := context.note):
            found = await listing.files(context, remote, to_folder)
            _check_names_differ([each["name"] for each in found])
            note = {"found": found, "uris": [(await remote.download(each["path"]))[0] for each in found]}
            if action != "NONE" and found:  # The next delivery could no longer download what is removed.
                context.leave_note(note)
        files = [each | {"path": uri} for each, uri in zip(note["found"], note["uris"], strict=True)]
        outputs = {"files": files, "outputFiles": {each["name"]: each["path"] for each in files}}
        try:
            for each in note["found"] if action != "NONE" else ():
                await _remove(context, remote, each, to_folder)
        except TaskError as error:
            raise TaskError(str(error), outputs) from None
    return outputs


async def _remove(context: Context, remote: RemoteFiles, file: File, to_folder: str | None) -> None:
    if (now := await remote.find(path := file["path"])) is None:
        return
    if (now["size"], now["updatedDate"]) != (file["size"], file["updatedDate"]):
        context.log("WARN", f"{path} is left where it is, since it has changed after it was listed")
        context.warn()
    elif to_folder is None:
        await remote.delete(path)
    else:
        await remote.move(path, posixpath.join(to_folder, file["name"]))


@_task(_PREFIX + "Upload")
async def upload(
    context: Context, *, host: _Host, from_: str, to: str = "/", overwrite: bool = True
) -> dict[str, Any]:
    """Uploads a stored file to an SFTP server. A `to` that ends in `/` is a folder."""
    path = to + _name_of(from_) if to.endswith("/") else to
    await _send(context, host, {path: from_}, overwrite)
    return {"from": from_, "to": host.url(path)}


@_task(_PREFIX + "Uploads")
async def uploads(
    context: Context,
    *,
    host: _Host,
    from_: dict[str, str] | list[str] | str,
    to: str,
    reg_exp: str | None = None,
    max_files: _Count | None = None,
    overwrite: bool = True,
) -> dict[str, Any]:
    """Uploads a list of stored files, or a map of names and files, to a folder of an SFTP server."""
    uris = [from_] if isinstance(from_, str) else from_
    named = list(uris.items()) if isinstance(uris, dict) else [(_name_of(uri), uri) for uri in uris]
    if pattern := java_pattern(reg_exp) if reg_exp else None:
        named = [each for each in named if pattern.fullmatch(each[1], timeout=MATCH_TIMEOUT_SECONDS)]
    named = [
        (absolute(to).rstrip("/") + absolute(name), uri) for name, uri in _at_most(context, named, max_files)
    ]
    _check_names_differ([path for path, _ in named])
    await _send(context, host, dict(named), overwrite)
    return {"files": [host.url(path) for path, _ in named]}


async def _send(context: Context, host: SftpHost, uris: dict[str, str], overwrite: bool) -> None:
    async with host.files(context) as remote:
        # After the note, a file that is there is an earlier delivery's.
        if not overwrite and not context.note:
            for path in uris:
                await _check_is_free(remote, path)
            context.leave_note({"wereFree": True})
        for path, uri in uris.items():
            await remote.upload(context.host.file_uri(uri.strip(), None), path)


@_task(_PREFIX + "Move")
async def move(
    context: Context, *, host: _Host, from_: str, to: str, overwrite: bool = False
) -> dict[str, Any]:
    """Moves a file or a folder on an SFTP server. A `to` that ends in `/` is a folder to move a file into."""
    if to.endswith("/") and not from_.endswith("/"):
        to += posixpath.basename(from_)
    async with host.files(context) as remote:
        is_moved = context.note and not await remote.find(from_) and await remote.find(to)
        if not is_moved:
            if not await remote.find(from_):
                raise TaskError(f"the server has no file {absolute(from_)}")
            if not overwrite:
                await _check_is_free(remote, to)
            context.leave_note({"wasThere": True})
            await remote.move(from_, to)
    return {"from": host.url(from_), "to": host.url(to)}


@_task(_PREFIX + "Delete")
async def delete(
    context: Context,
    *,
    host: _Host,
    uri: str,
    error_on_missing: bool = False,
    recursive: bool = False,
    reg_exp: str | None = None,
) -> dict[str, Any]:
    """Deletes a file or a folder on an SFTP server, or with `regExp` the files in a folder that match."""
    if reg_exp == "":
        raise TaskError("`regExp` is empty; leave it out to delete the whole folder")
    async with host.files(context) as remote:
        paths = (context.note or {}).get("paths", [])
        if not paths and await remote.find(uri):
            paths = (
                [each["path"] for each in await remote.list(uri, reg_exp, recursive)] if reg_exp else [uri]
            )
            context.leave_note({"paths": paths})  # The next delivery could no longer find them.
        elif not paths and error_on_missing:
            raise TaskError(f"the server has no file {absolute(uri)}")
        for path in paths:
            await remote.delete(path, recursive)
    uris = [host.url(path) for path in paths] if reg_exp else []
    return {"uri": host.url(uri), "deleted": bool(paths), "uris": uris}


async def _check_is_free(remote: RemoteFiles, path: str) -> None:
    if await remote.find(path):
        raise TaskError(f"the server already has {absolute(path)}; to replace it, set `overwrite`")


def _check_names_differ(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise TaskError(f"two of the files are named {repeated[0]!r}")


def _name_of(uri: str) -> str:
    return "".join(path_of(uri.strip())[-1:])


def _at_most(context: Context, files: list[Any], most: int | None) -> list[Any]:
    if most and len(files) > most:
        context.log("WARN", f"{len(files):,} files match, and `maxFiles` leaves out all but {most:,}")
    return files[:most]
