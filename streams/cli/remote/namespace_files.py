"""`headrace file`: the files of a server's namespaces."""

from pathlib import Path, PurePosixPath
from typing import BinaryIO

import click

from streams.cli.errors import BadUse
from streams.cli.options.common import json_option, option
from streams.cli.options.remote import namespace_argument, remote_options
from streams.cli.printing import print_json
from streams.cli.remote.server import Server
from streams.terminal import harmless


@click.group()
def file() -> None:
    """Read and change the files of a server's namespaces."""


@file.command("list")
@namespace_argument
@json_option
@remote_options
def list_files(namespace: str, as_json: bool, server: Server) -> None:
    """Print the path of each file."""
    paths = sorted(server.get(f"{_route(namespace)}/search", q="*"))
    if as_json:
        print_json(paths)
    else:
        for path in paths:
            click.echo(harmless(path))


@file.command()
@namespace_argument
@click.argument("path")
@click.argument("target", metavar="[LOCAL]", type=click.File("wb", lazy=True), default="-")
@remote_options
def get(namespace: str, path: str, target: BinaryIO, server: Server) -> None:
    """Print a file, or save it as LOCAL."""
    server.download(_route(namespace), target, path=path)


@file.command()
@namespace_argument
@click.argument("source", metavar="LOCAL", type=click.Path(exists=True, path_type=Path))
@click.argument("path", required=False)
@remote_options
def put(namespace: str, source: Path, path: str | None, server: Server) -> None:
    """Upload a file as PATH, or a folder's files into PATH. Hidden ones in a folder are left out."""
    if source.is_dir():
        inside = (each.relative_to(source) for each in sorted(source.rglob("*")) if each.is_file())
        visible = (each for each in inside if not any(name.startswith(".") for name in each.parts))
        targets = {source / each: PurePosixPath("/", path or "", *each.parts) for each in visible}
    else:
        is_into_folder = not path or path.endswith("/")
        targets = {source: PurePosixPath("/", path or "", source.name * is_into_folder)}
    if not targets:
        raise BadUse(f"{source} has no file to upload.")
    for local, target in targets.items():
        with local.open("rb") as content:
            # The part has a name of its own, since the server unpacks one whose name ends in `.zip`.
            part = {"fileContent": ("file", content)}
            server.call("POST", _route(namespace), params={"path": str(target)}, files=part)
        click.echo(harmless(f"Uploaded {target}"))


@file.command()
@namespace_argument
@click.argument("path")
@click.argument("new_path")
@remote_options
def move(namespace: str, path: str, new_path: str, server: Server) -> None:
    """Move a file or a folder to a path that is free."""
    server.call("PUT", _route(namespace), params={"from": path, "to": new_path})
    click.echo(f"Moved {path} to {new_path}")


@file.command()
@namespace_argument
@click.argument("path")
@option("--recursive", is_flag=True, help="Delete a folder, with all that it holds.")
@remote_options
def delete(namespace: str, path: str, recursive: bool, server: Server) -> None:
    """Delete a file or a folder."""
    if not path.strip():
        raise BadUse("PATH is empty. The top folder is /.")
    if server.get(f"{_route(namespace)}/stats", path=path)["type"] == "Directory" and not recursive:
        raise BadUse(f"{path} is a folder. To delete all that it holds, add --recursive.")
    server.call("DELETE", _route(namespace), params={"path": path, "all": recursive})
    click.echo(f"Deleted {path}")


def _route(namespace: str) -> str:
    return f"/namespaces/{namespace}/files"
