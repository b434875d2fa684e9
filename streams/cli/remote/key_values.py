"""`headrace kv`: the key-value store of a server."""

from collections.abc import Sequence
from typing import BinaryIO

import click

from streams import exact_json
from streams.cli.errors import BadUse
from streams.cli.options.common import json_option, option
from streams.cli.options.names import key_in_path
from streams.cli.options.remote import namespace_argument, namespace_option, remote_options
from streams.cli.printing import print_json, print_table
from streams.cli.remote.server import Server
from streams.cli.remote.summaries import local_date
from streams.terminal import harmless


@click.group()
def kv() -> None:
    """Read and change the key-value store of a server's namespaces."""


@kv.command("list")
@namespace_option
@json_option
@remote_options
def list_keys(namespace: str | None, as_json: bool, server: Server) -> None:
    """List the keys."""
    found = server.search("/kv", None, namespace=namespace)
    if as_json:
        print_json(found)
        return
    rows = (
        [
            each["namespace"],
            each["key"],
            local_date(each["updateDate"]),
            local_date(each["expirationDate"]) if "expirationDate" in each else "",
            each.get("description", ""),
        ]
        for each in found
    )
    print_table(["NAMESPACE", "KEY", "UPDATED", "EXPIRES", "DESCRIPTION"], rows)


@kv.command()
@namespace_argument
@click.argument("key")
@json_option
@remote_options
def get(namespace: str, key: str, as_json: bool, server: Server) -> None:
    """Print a value: text as it is, and anything else as JSON."""
    found = server.get(_path(namespace, key))
    if as_json:
        print_json(found)
    elif isinstance(value := found["value"], str):
        is_shown = click.get_text_stream("stdout").isatty()  # A pipe gets the value unchanged.
        click.echo(harmless(value) if is_shown else value.encode(errors="replace"))
    else:
        print_json(value)


@kv.command("set")
@namespace_argument
@click.argument("key")
@click.argument("value", required=False)
@option("--value-file", type=click.File("rb"), help="In place of VALUE. `-` is the standard input.")
@option("--text", is_flag=True, help="Keep it as text, even if it reads as JSON or a date.")
@option("--ttl", metavar="DURATION", help="After this long, the key expires.")
@option("--description")
@remote_options
def set_value(
    namespace: str,
    key: str,
    value: str | None,
    value_file: BinaryIO | None,
    text: bool,
    server: Server,
    **headers: str | None,
) -> None:
    """Set a value. Unless all of it is JSON, a date or a duration, it is text."""
    if (value is None) == (value_file is None):
        raise BadUse("Give either VALUE or --value-file.")
    try:
        written = value_file.read().decode("utf-8-sig") if value_file else value or ""
        content = exact_json.encode(written) if text else written.encode()
        given = {name: " ".join(each.split()).encode() for name, each in headers.items() if each is not None}
    except UnicodeError:
        raise BadUse("A value and its description must be UTF-8. For other bytes, use `file put`.") from None
    server.call("PUT", _path(namespace, key), content=content, headers=given)
    click.echo(f"Set {key} in {namespace}")


@kv.command()
@namespace_argument
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@remote_options
def delete(namespace: str, keys: Sequence[str], server: Server) -> None:
    """Delete keys."""
    deleted = server.call("DELETE", f"/namespaces/{namespace}/kv", json={"keys": keys}).get("keys", [])
    for key in keys:
        click.echo(f"Deleted {key}" if key in deleted else f"There was no key {key}")


def _path(namespace: str, key: str) -> str:
    if "/" in key:  # No route would match, so the server could not say why.
        raise BadUse(f"{key!r} is not a key, which has only letters, digits, '.', '_' and '-'.")
    return f"/namespaces/{namespace}/kv/{key_in_path(key)}"
