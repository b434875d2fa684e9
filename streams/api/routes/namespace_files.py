"""The files of a namespace. Storage has only files, so the folders that are made by hand are noted apart."""

import shutil
from typing import IO, Any, Literal

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from streams.api.errors import ApiError
from streams.api.http import bodies
from streams.api.http.downloads import download, download_zip
from streams.api.http.route_call import Call
from streams.api.http.routing import BYTES, MULTIPART, Routes, unsupported
from streams.api.notes import Notes
from streams.engine.records.base import Part
from streams.engine.times import to_millis
from streams.storage import namespace_file_uri
from streams.storage.file_authors import author_of, create_as
from streams.storage.uris import namespace_uri, path_of

routes = Routes()


FileType = Literal["File", "Directory"]


class FileAttributes(Part, kw_only=True):
    file_name: str
    type: FileType
    size: int
    last_modified_time: int
    creation_time: int


@routes.on("GET /namespaces/{namespace}/files", gives=BYTES, extras=(unsupported("revision", "1"),))
async def get_file(call: Call, namespace: str, path: str) -> Response:
    """Download a file."""
    return await download(call, namespace_file_uri(namespace, path))


@routes.on("POST /namespaces/{namespace}/files", takes=MULTIPART)
async def put_file(call: Call, namespace: str, path: str) -> None:
    """Store the part `fileContent`. If its file name ends in `.zip`, it is unpacked into the namespace."""
    async with bodies.uploaded_file(call.request) as upload:
        if bodies.is_zip(upload):
            await run_in_threadpool(_unpack, call, namespace, upload.file)
        else:
            await run_in_threadpool(_store, call, _file_uri(namespace, path), upload.file)


@routes.on("DELETE /namespaces/{namespace}/files")
async def delete_file(call: Call, namespace: str, path: str, all_: bool = False) -> None:
    """Delete a file, or a folder with all that it holds. The top folder needs `all`."""
    uri = namespace_file_uri(namespace, path)
    if uri == namespace_file_uri(namespace) and not all_:
        raise ApiError(422, f"The path {path!r} is the top folder. To delete every file, send all=true")
    if not await run_in_threadpool(call.files.delete, call.tenant, uri):
        await run_in_threadpool(call.files.delete_tree, call.tenant, uri)
        await run_in_threadpool(_move_folders, call, namespace, uri, None)


@routes.on("PUT /namespaces/{namespace}/files")
async def move_file(call: Call, namespace: str, from_: str, to: str) -> None:
    """Move a file or a folder to a path that is free."""
    source, target = _file_uri(namespace, from_), _file_uri(namespace, to)
    is_file = (await describe_file(call, namespace, from_)).type == "File"
    if _is_within(target, source):
        raise ApiError(422, f"{from_} cannot be moved into itself")
    await run_in_threadpool(_check_free, call, namespace, target, may_be_folder=False)

    def move() -> None:
        """Deletes nothing until all is copied, so a failure loses no file."""
        uris = [source] if is_file else call.files.list(call.tenant, source)
        for uri in uris:
            with call.files.open(call.tenant, uri) as file:
                _store(call, target + uri.removeprefix(source), file, author_of(call.files, call.tenant, uri))
        for uri in uris:
            call.files.delete(call.tenant, uri)
        _move_folders(call, namespace, source, target)

    await run_in_threadpool(move)


@routes.on("POST /namespaces/{namespace}/files/directory")
async def make_directory(call: Call, namespace: str, path: str = "") -> None:
    """Make a folder. A file needs none to be made first."""
    if (uri := namespace_file_uri(namespace, path)) != namespace_file_uri(namespace):
        await run_in_threadpool(_check_free, call, namespace, uri, may_be_folder=True)
        made = {uri: call.installation.log.now()}
        await run_in_threadpool(_folders(call, namespace).change, lambda folders: made | folders)


@routes.on("GET /namespaces/{namespace}/files/directory")
async def list_directory(call: Call, namespace: str, path: str = "") -> list[FileAttributes]:
    """List a folder."""
    entries = await run_in_threadpool(_entries, call, namespace, namespace_file_uri(namespace, path))
    if entries is None:
        raise ApiError(404, f"There is no folder {path} in {namespace}")
    return entries


@routes.on("GET /namespaces/{namespace}/files/stats")
async def describe_file(call: Call, namespace: str, path: str = "") -> FileAttributes:
    """Describe a file or a folder."""
    uri = namespace_file_uri(namespace, path)
    if file := await run_in_threadpool(call.files.stat, call.tenant, uri):
        return _attributes(path_of(uri)[-1], "File", file.size, to_millis(file.modified))
    entries = await list_directory(call, namespace, path)
    return _attributes(
        path_of(uri)[-1], "Directory", 0, max((each.last_modified_time for each in entries), default=0)
    )


@routes.on("GET /namespaces/{namespace}/files/search")
async def search_files(call: Call, namespace: str, q: str) -> list[str]:
    """List the paths that contain a text; `*` gives them all."""
    root = namespace_file_uri(namespace)
    uris = await run_in_threadpool(call.files.list, call.tenant, root)
    paths = ("/" + "/".join(_names_under(root, uri)) for uri in uris)
    return [path for path in paths if q == "*" or q in path]


@routes.on("GET /namespaces/{namespace}/files/revisions")
async def list_file_revisions(call: Call, namespace: str, path: str) -> list[dict[str, int]]:
    """List the one revision that is kept of a file."""
    await run_in_threadpool(call.files.size, call.tenant, _file_uri(namespace, path))
    return [{"revision": 1}]


@routes.on("GET /namespaces/{namespace}/files/export", gives=BYTES)
async def export_files(call: Call, namespace: str) -> Response:
    """Download all the files as a ZIP."""
    root = namespace_file_uri(namespace)
    uris = await run_in_threadpool(call.files.list, call.tenant, root)
    return await download_zip(
        ("/".join(_names_under(root, uri)), call.files.open(call.tenant, uri)) for uri in uris
    )


def _file_uri(namespace: str, path: str) -> str:
    if (uri := namespace_file_uri(namespace, path)) == namespace_file_uri(namespace):
        raise ApiError(422, f"The path {path!r} names no file")
    return uri


def _unpack(call: Call, namespace: str, content: IO[bytes]) -> None:
    with bodies.zip_files(content) as (archive, members):
        uris = [_file_uri(namespace, each.filename) for each in members]
        for member, uri in zip(members, uris, strict=True):
            with archive.open(member) as file:
                _store(call, uri, file)


def _store(call: Call, uri: str, content: IO[bytes], earlier_author: list[str] | None = None) -> None:
    with create_as(call.files, call.tenant, uri, call.reach or earlier_author) as file:
        shutil.copyfileobj(content, file)


def _folders(call: Call, namespace: str) -> Notes:
    """When each folder was made, by its URI."""
    return Notes(call, f"{namespace_uri(namespace)}/_folders.json")


def _move_folders(call: Call, namespace: str, source: str, target: str | None) -> None:
    """Moves the notes of a folder and of those in it or, with no target, drops them."""

    def moved(folders: dict[str, Any]) -> dict[str, Any]:
        inside = {uri: folders.pop(uri) for uri in list(folders) if _is_within(uri, source)}
        return folders | {target + uri.removeprefix(source): at for uri, at in inside.items() if target}

    if (notes := _folders(call, namespace)).read():
        notes.change(moved)


def _check_free(call: Call, namespace: str, uri: str, *, may_be_folder: bool) -> None:
    root = namespace_file_uri(namespace)
    if not may_be_folder and _entries(call, namespace, uri) is not None:
        raise ApiError(409, f"There is already a folder /{'/'.join(_names_under(root, uri))}")
    while uri != root:
        if call.files.stat(call.tenant, uri):
            raise ApiError(409, f"There is already a file /{'/'.join(_names_under(root, uri))}")
        uri = uri.rpartition("/")[0]


def _entries(call: Call, namespace: str, folder: str) -> list[FileAttributes] | None:
    """Returns None if there is no such folder."""
    made = {uri: at for uri, at in _folders(call, namespace).read().items() if _is_within(uri, folder)}
    found = [(to_millis(file.modified), file.uri, file.size) for file in call.files.walk(call.tenant, folder)]
    if not (found or made or folder == namespace_file_uri(namespace)):
        return None
    found += [(at, f"{uri}/any", 0) for uri, at in made.items() if uri != folder]
    entries = {}
    for modified, uri, size in sorted(found):  # A folder is as new as its newest.
        name, *deeper = _names_under(folder, uri)
        kind: FileType = "Directory" if deeper else "File"
        entries[name] = _attributes(name, kind, 0 if deeper else size, modified)
    return [entries[name] for name in sorted(entries)]


def _is_within(uri: str, folder: str) -> bool:
    return f"{uri}/".startswith(f"{folder}/")


def _names_under(folder: str, uri: str) -> list[str]:
    return path_of(uri)[len(path_of(folder)) :]


def _attributes(name: str, kind: FileType, size: int, modified: int) -> FileAttributes:
    return FileAttributes(
        file_name=name, type=kind, size=size, last_modified_time=modified, creation_time=modified
    )
